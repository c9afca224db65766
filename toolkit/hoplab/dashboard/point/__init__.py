"""One point in full: its samples, its counters and its timeline."""
