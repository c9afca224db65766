"""Studies: what to run, running it, and the table that comes back."""
