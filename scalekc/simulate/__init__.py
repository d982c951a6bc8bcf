"""Designs with known truth, generated block by block."""

from scalekc.simulate.backdoor import DESIGNS
from scalekc.simulate.design import Design

__all__ = ["DESIGNS", "Design"]
