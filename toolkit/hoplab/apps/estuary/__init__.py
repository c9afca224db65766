"""Shallow water and a pollutant in it, solved on many ranks: collectives, judged by an application."""
