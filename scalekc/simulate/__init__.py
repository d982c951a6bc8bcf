"""Designs with known truth, generated block by block."""

from scalekc.simulate import awkward, backdoor, chained
from scalekc.simulate.design import Design

DESIGNS = backdoor.DESIGNS | awkward.DESIGNS | chained.DESIGNS
"""Every design, by name."""

__all__ = ["DESIGNS", "Design"]
