"""The output of other benchmarks: a module for each tool, and one for CSV."""
