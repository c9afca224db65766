"""What `sisci`, `smi` and `yasmin` are made of: memory of one rank that others map."""
