"""Each part has a docstring for the help text, and `run(trial)`."""
