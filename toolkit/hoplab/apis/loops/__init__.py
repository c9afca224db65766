"""Each API's own way of doing the workloads of `tasks.py`. Apart, so that only a study compiles them."""
