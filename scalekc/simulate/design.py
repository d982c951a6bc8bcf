"""What every simulated design provides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scalekc.arrays import Host


@dataclass(frozen=True)
class Design:
    """A data-generating process with a known causal answer.

    Attributes
    ----------
    summary : str
        One line on what the design tests.
    draw : callable
        Maps a NumPy generator and a row count to named arrays.
    roles : dict
        The role arguments of the estimator that the design is for.
    grid : ndarray, dict of ndarray or callable
        The doses, or the rows, at which errors are measured. Large ones are made when asked for.
    truth : callable
        The true curve, given the `points`.
    estimator : str
        The name of that estimator.
    second_grid : ndarray, optional
        The second argument of its query, if that takes two.
    query, keywords : str, dict
        The name of the method that the `points` are for, and its further arguments.
    block_rows : int
        The rows to draw at a time.
    """

    summary: str
    draw: Callable[[np.random.Generator, int], dict[str, Any]]
    roles: dict[str, Any]
    grid: Any
    truth: Callable[..., Any]
    estimator: str = "DoseResponse"
    second_grid: Host | None = None
    query: str = "curve"
    keywords: dict[str, Any] = field(default_factory=dict)
    block_rows: int = 62_500

    @property
    def points(self) -> tuple[Any, ...]:
        """The arguments of the query and of ``truth`` at which errors are measured."""
        grid = self.grid() if callable(self.grid) else self.grid
        return (grid,) if self.second_grid is None else (grid, self.second_grid)

    def blocks(self, rows: int, seed: int = 0) -> Iterator[dict[str, Any]]:
        """Yield the rows a block at a time."""
        for number, start in enumerate(range(0, rows, self.block_rows)):
            yield self.draw(
                np.random.default_rng([seed, number]), min(self.block_rows, rows - start)
            )

    def sample(self, rows: int, seed: int = 0) -> dict[str, Any]:
        """Return the rows of `blocks` as whole arrays."""
        blocks = list(self.blocks(rows, seed))
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
