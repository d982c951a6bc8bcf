"""Average a fitted link over the covariates of another population."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from scalekc.arrays import Host
from scalekc.data.block import Block, Values
from scalekc.data.dataset import Dataset
from scalekc.engines.engine import HOST
from scalekc.features.base import FeatureMap, only
from scalekc.kernels.factor import Factor
from scalekc.regression.chain import Chain
from scalekc.regression.influence import Buckets, Estimate, factor_sums
from scalekc.regression.propensity import INDEX, Propensity
from scalekc.regression.ridge import Fitter

_LANDMARKS = 1000
_CHANCE_OUTSIDE = 0.02


@dataclass(frozen=True)
class Extent:
    """The region that the fitted rows' background fills, in the coordinates that matter."""

    factors: tuple[Factor, ...]
    landmarks: Host
    reach: float

    @classmethod
    def measure(cls, fitter: Fitter, factors: tuple[Factor, ...]) -> Self:
        """Keep some rows, and the distance within which nearly all others lie from one of them."""
        extent = cls(factors, np.zeros(0), 0.0)
        landmarks = extent._coordinates(fitter.sample().cut(_LANDMARKS).values)
        others = extent._coordinates(fitter.pilot.block[:_LANDMARKS].values)
        typical = np.quantile(KDTree(landmarks).query(others, [2])[0], 1 - _CHANCE_OUTSIDE)
        return cls(
            factors,
            landmarks,
            max(float(typical), 0.25 * float(np.linalg.norm(others.std(axis=0)))),
        )

    def _coordinates(self, values: Values) -> Host:
        constant = np.zeros((len(next(iter(values.values()))), 1))
        return np.hstack([constant, *(factor.coordinates(values) for factor in self.factors)])

    def distances(self, values: Values) -> Host:
        """Return each row's distance from the region, in units of the reach."""
        return KDTree(self.landmarks).query(self._coordinates(values))[0] / (self.reach + 1e-300)

    def outside(self, values: Values) -> float:
        """Return the share of rows that lie outside, beyond what chance would put there."""
        return max(0.0, float(np.mean(self.distances(values) > 1)) - _CHANCE_OUTSIDE) / (
            1 - _CHANCE_OUTSIDE
        )


def shifted(chain: Chain, extent: Extent, population: Dataset) -> Chain:
    """Return a chain of one link whose average is over another population, in one pass."""
    (link,), (overlap,) = chain.links, chain.overlaps
    work = partial(_sums, link.features, link.propensity, link.roles, Buckets.of(population))
    mean = Estimate.mean(*population.table.sum(work, "averaging over the population"))
    rows = population.sample[
        np.random.default_rng(0).permutation(len(population.sample))[:_LANDMARKS]
    ]
    overlap = replace(
        overlap,
        population=link.propensity.index(rows.values, HOST),
        outside=extent.outside(rows.values),
    )
    # The two tables' buckets are independent, so each gets rows of its own.
    own, theirs = link.coefficients.influence, mean.influence
    link = replace(
        link,
        coefficients=replace(
            link.coefficients, influence=np.pad(own, ((0, len(theirs)), (0, 0), (0, 0)))
        ),
        background=replace(mean, influence=np.pad(theirs, ((len(own), 0), (0, 0)))),
    )
    return Chain((link,), (), (overlap,))


def _sums(
    features: FeatureMap,
    propensity: Propensity,
    roles: tuple[str, ...],
    buckets: Buckets,
    block: Block,
) -> tuple[Host, Host]:
    block, members = buckets.sort(block)
    values = only(block.values | {INDEX: propensity.index(block.values, HOST)}, roles)
    sums = factor_sums(features, values, block.weights, members, buckets.count, HOST, "float64")
    return sums, np.bincount(members, block.weights, buckets.count)
