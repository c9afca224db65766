"""One reader or writer for each outside format. Readers return plain data."""
