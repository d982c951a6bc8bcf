"""Whether the data hold rows near each dose, for every kind of background."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from scalekc.arrays import Host, to_host
from scalekc.data.block import Values
from scalekc.regression.focus import FOCUS, Focus
from scalekc.regression.propensity import INDEX, Propensity
from scalekc.regression.ridge import Fitter

KEPT_ROWS = 6000
_POPULATION_ROWS = 500
_NEAREST_SHARE = 0.1
_DOSE_REACH = 0.25
_INDEX_REACH = 0.5
_LEVEL_DISTANCE = 100


@dataclass(frozen=True)
class Overlap:
    """A sample of (dose, index) pairs that favours rare rows.

    Attributes
    ----------
    population, received
        The indices and the doses of rows that stand for the population with equal weights.
    outside
        The share of the population whose background is unlike any fitted row's.
    """

    focus: Focus
    doses: Host
    indices: Host
    population: Host
    received: Host
    outside: float = 0.0

    @classmethod
    def measure(cls, fitter: Fitter, propensity: Propensity) -> Self:
        """Keep a few thousand rows' doses and indices, in the order of the main index."""
        engine, block = fitter.engine, fitter.sample().cut(KEPT_ROWS)
        values = propensity.extend(engine.put_values(block.values), engine)
        doses, indices = to_host(values[FOCUS]), to_host(values[INDEX])
        order = np.argsort(indices[:, -1]) if indices.size else np.arange(len(block))
        quantiles = (np.arange(_POPULATION_ROWS) + 0.5) / _POPULATION_ROWS * block.weights.sum()
        typical = order[np.searchsorted(np.cumsum(block.weights[order]), quantiles)]
        return cls(propensity.focus, doses[order], indices[order], indices[typical], doses[typical])

    def uncovered(self, point: Values, like: Values) -> Host:
        """Return, for each query, the share of its population that no row near its dose resembles.

        The population is everyone or, if ``like`` sets some roles, those nearest to it in them.
        """
        stretch = np.where(self.focus.is_level, _LEVEL_DISTANCE, 1)
        known = self.doses * stretch
        # The reach grows where rows are sparse by design: in small tables and many dimensions.
        spacing = 2.5 * (10 / len(known)) ** (1 / max(1, (~self.focus.is_level).sum()))
        doses, position = np.unique(self.focus(point) * stretch, axis=0, return_inverse=True)
        reach = max(_DOSE_REACH, spacing) ** 2
        near = (np.flatnonzero(cdist([dose], known, "sqeuclidean") <= reach) for dose in doses)
        apart = cache(lambda: cdist(self.indices, self.population).astype(np.float32))
        is_alone = np.array([self._unlike(rows, apart) for rows in near])[position.ravel()]
        columns = np.isin(self.focus.owners, list(like))
        if not columns.any():
            return np.maximum(is_alone.mean(axis=1), self.outside)
        anchors = (self.focus(point | like) * stretch)[:, columns]
        tree = KDTree((self.received * stretch)[:, columns])
        radii = tree.query(anchors, [int(_NEAREST_SHARE * _POPULATION_ROWS)])[0][:, 0]
        members = tree.query_ball_point(anchors, np.minimum(radii, _LEVEL_DISTANCE / 2) + 1e-9)
        return np.array(
            [row[at or slice(None)].mean() for row, at in zip(is_alone, members, strict=True)]
        )

    def _unlike(self, rows: Host, apart: Callable[[], Host]) -> Host:
        """Mark the population's rows whose index is far from that of each of these."""
        near, population = self.indices[rows], self.population
        if not near.size:
            return np.full(len(population), not len(near))
        reach = (_INDEX_REACH + 3 / len(near) ** 0.5) * near.shape[1]
        if near.shape[1] > 1:
            return apart()[rows].min(axis=0) > reach
        below, above = (
            np.searchsorted(near[:, 0], population[:, 0] + side) for side in (-reach, reach)
        )
        return below == above
