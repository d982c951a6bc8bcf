"""The encoded columns themselves, as features."""

from dataclasses import dataclass

import numpy as np

from scalekc.data.block import Values
from scalekc.features.base import Term
from scalekc.kernels.factor import Inner, Panel, constant_panel


@dataclass(frozen=True)
class ColumnTerm(Term):
    """A linear effect of every column of one role."""

    role: str
    width: int
    variance: float

    @property
    def size(self) -> int:
        """The number of features."""
        return self.width

    @property
    def roles(self) -> frozenset[str]:
        """The roles on which the features depend."""
        return frozenset([self.role])

    def panel(self, values: Values) -> Panel:
        """Describe the factor of the features that belongs to the roles in ``values``."""
        if self.role in values:
            return (Inner(values[self.role]),)
        return constant_panel(values, np.ones(self.width))
