"""Long, seeded trials of what hoplab promises under load and under faults."""
