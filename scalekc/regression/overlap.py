"""Whether the data hold rows near each dose, for every kind of covariates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from scalekc.arrays import Host, to_host
from scalekc.kernels.metric import Warp
from scalekc.regression.propensity import INDEX, TREATMENT, Propensity
from scalekc.regression.ridge import Fitter

_KEPT_ROWS = 6000
_POPULATION_ROWS = 400
_DOSE_REACH = 0.25
_INDEX_REACH = 0.5


@dataclass(frozen=True)
class Overlap:
    """A sample of (dose, index) pairs that favours rare rows, and one of the population's index."""

    doses: Host
    indices: Host
    weights: Host
    population: Host
    warp: Warp | None
    is_level: Host

    @classmethod
    def measure(cls, fitter: Fitter, propensity: Propensity) -> Self:
        """Keep a few thousand rows' doses and indices."""
        engine = fitter.engine
        block = fitter.sample().cut(_KEPT_ROWS)
        indices = to_host(propensity.extend(engine.put_values(block.values), engine)[INDEX])
        weights = block.weights / block.weights.sum()
        order = np.argsort(indices[:, -1]) if indices.size else np.arange(len(block))
        quantiles = (np.arange(_POPULATION_ROWS) + 0.5) / _POPULATION_ROWS
        population = indices[order[np.searchsorted(np.cumsum(weights[order]), quantiles)]]
        is_level = fitter.dataset.variables[TREATMENT].is_indicator
        doses, warp = block.values[TREATMENT], fitter.pilot.warps[TREATMENT]
        return cls(doses, indices, weights, population, warp, is_level)

    def _coordinates(self, doses: Host) -> Host:
        return (self.warp(doses) if self.warp else doses) * np.where(self.is_level, 100, 1)

    def uncovered(self, doses: Host, population: Host | None = None) -> Host:
        """Return the share of the population that no row near each dose resembles."""
        population = self.population if population is None else population
        known = self._coordinates(self.doses)
        count = len(known)
        # The reach grows where rows are sparse by design: in small tables and many dimensions.
        spacing = 2.5 * (10 / count) ** (1 / max(1, (~self.is_level).sum()))
        unique, position = np.unique(doses, axis=0, return_inverse=True)
        shares = np.ones(len(unique))
        for at, dose in enumerate(self._coordinates(unique)):
            distances = np.linalg.norm(known - dose, axis=1)
            near = self.indices[distances <= max(_DOSE_REACH, spacing)]
            if len(near) and not near.size:
                shares[at] = 0
            elif len(near):
                gaps, _ = KDTree(near).query(population)
                shares[at] = np.mean(gaps > (_INDEX_REACH + 3 / len(near) ** 0.5) * near.shape[1])
        return shares[position.ravel()]
