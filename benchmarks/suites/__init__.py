"""One file a suite. Each has a docstring and `run(options, report)`, and is found by its name."""
