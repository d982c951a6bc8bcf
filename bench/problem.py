"""The solver benchmark's ridge problem, and an independent measure of a solution's accuracy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

import scalekc as kc
from scalekc.simulate import DESIGNS

PENALTY = 1e-7
_TILE = 4000


def rows_of(rows: int, columns: int, seed: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """Return the treatment beside the covariates, and the outcome."""
    data = DESIGNS["nonlinear" if columns <= 11 else "colangelo-lee"].sample(rows, seed)
    return np.column_stack([data["a"], data["x"][:, : columns - 1]]), data["y"]


@dataclass
class Problem:
    """Rows, with the first few as centres. The lengthscale is 4 at 11 columns."""

    x: np.ndarray
    y: np.ndarray
    size: int

    @property
    def centres(self) -> np.ndarray:
        """The centres."""
        return self.x[: self.size]

    @property
    def lengthscale(self) -> float:
        """A lengthscale that keeps the typical kernel value the same at any width."""
        return 4 * (self.x.shape[1] / 11) ** 0.5

    def model(self, **options: object) -> kc.KernelRidge:
        """Return scalekc's estimator for this problem."""
        kernel, features = kc.Gaussian(self.lengthscale), kc.Nystrom(centers=self.centres)
        return kc.KernelRidge(kernel=kernel, features=features, penalty=PENALTY, **options)

    def _kernel(self, rows: np.ndarray) -> np.ndarray:
        left, right = rows / self.lengthscale, self.centres / self.lengthscale
        exponent = left @ right.T
        exponent -= np.square(left).sum(axis=1)[:, None] / 2
        exponent -= np.square(right).sum(axis=1) / 2
        return np.exp(exponent, out=exponent)

    @cached_property
    def _exact(self) -> np.ndarray:
        """Solve the whole normal equations in float64, in whitened coordinates."""
        gram, moment, centred = (
            np.zeros((self.size, self.size)),
            np.zeros(self.size),
            self.y - self.y.mean(),
        )
        for at in range(0, len(self.y), _TILE):
            tile = self._kernel(self.x[at : at + _TILE])
            gram += tile.T @ tile
            moment += centred[at : at + _TILE] @ tile
        lower = np.linalg.cholesky(self._kernel(self.centres))
        basis = scipy.linalg.solve_triangular(lower, np.eye(self.size), lower=True).T
        whitened = basis.T @ gram @ basis + len(self.y) * PENALTY * np.eye(self.size)
        return basis @ np.linalg.solve(whitened, basis.T @ moment)

    def excess(self, predict: object) -> float:
        """Return the squared distance from the exact predictions, over σ²m/n with σ = 1."""
        rows = self.x[:: len(self.y) // 50_000 + 1]
        tiles = (self._kernel(rows[at : at + _TILE]) for at in range(0, len(rows), _TILE))
        exact = self.y.mean() + np.concatenate([tile @ self._exact for tile in tiles])
        return float(np.mean(np.square(predict(rows) - exact)) * len(self.y) / self.size)
