"""Kernel formulas, each written once for dense and lazy arrays alike."""
