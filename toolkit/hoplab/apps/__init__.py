"""Whole applications that run on a Lab."""
