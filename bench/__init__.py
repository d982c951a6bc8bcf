"""Benchmarks, which ``python -m bench`` runs."""
