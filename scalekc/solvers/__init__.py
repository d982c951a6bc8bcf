"""Solvers of the ridge problem over a table."""
