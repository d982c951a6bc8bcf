"""Sampling error, kept as the influence of a fixed number of random buckets of rows.

Whole clusters fall in one bucket, so the buckets are independent. The squared influences of any
linear query then sum to its sandwich variance, at a cost of one number per bucket and feature.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scalekc.arrays import Host, to_host
from scalekc.data.block import Block, Values
from scalekc.data.dataset import Dataset
from scalekc.data.hashing import Purpose, uniform
from scalekc.engines.engine import Engine
from scalekc.features.base import FeatureMap

RESERVED = 5
"""The first buckets hold no rows. Their influence stands for errors other than sampling."""

_BUCKETS, _BUCKETS_IN_MEMORY = 512, 1024


@dataclass(frozen=True)
class Buckets:
    """Assigns clusters, or independent rows, to buckets."""

    count: int
    seed: int

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Choose the number. It sets the precision of a standard error: 1 / √(2 · count)."""
        count = _BUCKETS
        if dataset.is_in_sample:
            count = min(_BUCKETS_IN_MEMORY, int(dataset.sample.groups.max()) + 1)
        return cls(RESERVED + count, dataset.table.session.seed)

    def at_most(self, count: int) -> Self:
        """Return fewer buckets, for a regression with many outputs."""
        return replace(self, count=min(self.count, RESERVED + count))

    def sort(self, block: Block) -> tuple[Block, Host]:
        """Sort rows by bucket, and return their buckets too."""
        # Each run of consecutive codes fills every bucket once, from a random start.
        count = self.count - RESERVED
        run, place = np.divmod(block.groups, count)
        start = (uniform(run, self.seed, Purpose.BUCKET) * count).astype(int)
        buckets = (RESERVED + (start + place) % count).astype(np.int16)
        order = np.argsort(buckets, kind="stable")
        return block[order], buckets[order]


def centred(sums: Host, weights: Host) -> Host:
    """Remove from each bucket's sums its share of the total."""
    return sums - np.multiply.outer(weights, sums.sum(axis=0))


def factor_sums(
    features: FeatureMap,
    values: Values,
    weights: Host,
    buckets: Host,
    count: int,
    engine: Engine,
    dtype: str,
    whole: Host | None = None,
) -> Host:
    """Return the bucket sums of the features' factor for the roles in ``values``.

    ``whole`` may hold the sums of the whole features, which serve for terms with no other role.
    """
    pieces = []
    for term, at in features.spans():
        alone = FeatureMap((term,))
        if whole is not None and term.roles <= values.keys():
            pieces.append(whole[:, at])
        elif term.roles.isdisjoint(values):
            constant = to_host(alone({role: matrix[:1, :] for role, matrix in values.items()}))
            pieces.append(np.bincount(buckets, to_host(weights), count)[:, None] * constant)
        else:
            sums, _ = alone.matrix(values, engine, dtype).bucket_sums(weights, buckets, count)
            pieces.append(to_host(sums)[:, 0])
    return np.hstack(pieces)


@dataclass(frozen=True)
class Estimate:
    """A vector, and each bucket's influence on it as the rows of a matrix."""

    value: Host
    influence: Host

    @classmethod
    def mean(cls, sums: Host, weights: Host) -> Self:
        """Return a weighted mean, given the sums and the total weight of each bucket."""
        return cls(sums.sum(axis=0), centred(sums, weights))
