"""What every simulated design provides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalekc.arrays import Host

_BLOCK_ROWS = 62_500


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
    grid : ndarray or dict of ndarray
        The doses, or the rows, at which errors are measured.
    truth : callable
        The true curve, given the `points`.
    estimator : str
        The name of that estimator.
    second_grid : ndarray, optional
        The second argument of its query, if that takes two.
    query : str
        The name of the method that the `points` are for.
    """

    summary: str
    draw: Callable[[np.random.Generator, int], dict[str, Any]]
    roles: dict[str, Any]
    grid: Any
    truth: Callable[..., Any]
    estimator: str = "DoseResponse"
    second_grid: Host | None = None
    query: str = "curve"

    @property
    def points(self) -> tuple[Any, ...]:
        """The arguments of the query and of ``truth`` at which errors are measured."""
        return (self.grid,) if self.second_grid is None else (self.grid, self.second_grid)

    def blocks(self, rows: int, seed: int = 0) -> Iterator[dict[str, Any]]:
        """Yield the rows a block at a time."""
        for number, start in enumerate(range(0, rows, _BLOCK_ROWS)):
            yield self.draw(np.random.default_rng([seed, number]), min(_BLOCK_ROWS, rows - start))

    def sample(self, rows: int, seed: int = 0) -> dict[str, Any]:
        """Return the rows of `blocks` as whole arrays."""
        blocks = list(self.blocks(rows, seed))
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
