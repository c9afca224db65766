"""The workbench: controls, a run, and tabs that show its results."""
