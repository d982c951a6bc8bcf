"""Where blocks live, and what evaluates them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalekc.arrays import Array
from scalekc.data.block import Block, Values
from scalekc.engines.tiles import TiledMatrix
from scalekc.kernels.factor import Panel


@dataclass(frozen=True)
class Engine:
    """Evaluates feature matrices with NumPy tiles. Subclasses choose another device."""

    def put(self, array: Any) -> Array:
        """Return a float64 array on this engine's device."""
        return np.asarray(array, dtype=float)

    def put_values(self, values: Values) -> Values:
        """Move encoded rows to the device."""
        return {role: self.put(matrix) for role, matrix in values.items()}

    def place(self, block: Block) -> Block:
        """Move a block to the device."""
        return replace(block, values=self.put_values(block.values), weights=self.put(block.weights))

    def matrix(self, panels: Sequence[Panel], dtype: str = "float64") -> TiledMatrix:
        """Return the feature matrix that the panels describe."""
        return TiledMatrix(panels, dtype)
