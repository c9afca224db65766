"""Lower bounds on collectives, schedules that meet them, and embeddings."""
