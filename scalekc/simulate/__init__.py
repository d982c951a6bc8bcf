"""Designs with known truth, generated block by block."""

from scalekc.simulate import awkward, backdoor, chained, control, hidden, sprites
from scalekc.simulate.design import Design

DESIGNS = (
    backdoor.DESIGNS
    | awkward.DESIGNS
    | chained.DESIGNS
    | hidden.DESIGNS
    | control.DESIGNS
    | sprites.DESIGNS
)
"""Every design, by name."""

__all__ = ["DESIGNS", "Design"]
