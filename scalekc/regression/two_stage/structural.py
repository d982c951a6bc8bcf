"""A solved structural function h, and the linear queries that it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from scalekc.arrays import Host
from scalekc.data.block import Block, Values
from scalekc.data.dataset import Dataset
from scalekc.engines.engine import HOST
from scalekc.features.base import FeatureMap
from scalekc.regression.chain import Query, Support
from scalekc.regression.influence import Buckets, Estimate
from scalekc.regression.two_stage.equation import Arguments
from scalekc.regression.two_stage.reach import Reach, Shortfall

_CHECKED_ROWS = 8000


@dataclass(frozen=True)
class Embedding:
    """The regression of the background's factor on features of the dose.

    Attributes
    ----------
    inverse
        The inverse of those features' penalised Gram matrix.
    """

    features: FeatureMap
    inverse: Host
    coefficients: Host


@dataclass(frozen=True)
class Structural:
    """It takes the queries of a chain: the doses, and then any received dose.

    Attributes
    ----------
    coefficients
        Their influence has rows for doubts, and then for buckets.
    background
        The mean of the background's factor of the features.
    is_cautious
        Whether averages leave h where no rows are. A kernel that the user gave is taken on trust.
    flaw
        Why nothing is identified, if that is so.
    unseen
        The least share of any answer about which the data say nothing.
    """

    features: FeatureMap
    coefficients: Estimate
    background: Estimate
    embedding: Embedding | None
    reach: Reach
    noise: float
    buckets: int
    is_cautious: bool
    flaw: str = ""
    unseen: float = 0.0
    unresolved: float = 0.0

    @property
    def reserved(self) -> int:
        """The rows of an answer's influence that do not stand for sampling."""
        return 1 + len(self.coefficients.influence) - len(self.background.influence)

    def estimate(self, query: Query) -> Estimate:
        """Return the mean of h over the background, in the target's encoded units."""
        return self._average(query)[0]

    def support(self, query: Query) -> Support:
        """Return how well the data support each point."""
        return self._average(query)[1]

    def _average(self, query: Query) -> tuple[Estimate, Support]:
        point, received = query[0], query[1] if len(query) > 1 else None
        assert point is not None
        factor, mean = self.features(point), self.background.value
        sampling = self.background.influence @ self.features.fold(self.coefficients.value, factor).T
        extra = sampling[:0]
        if received is not None:
            assert self.embedding is not None
            basis = self.embedding.features(received)[0]
            mean = mean + basis @ self.embedding.coefficients
            extra = sampling * np.sqrt(basis @ self.embedding.inverse @ basis)
        shortfall = self.reach.of_averages(point, received)
        return self._linear(self.features.join(factor, mean), shortfall, sampling, extra)

    def at_rows(self, values: Values) -> tuple[Estimate, Support]:
        """Return h itself, however far from the data."""
        return self._linear(self.features(values), self.reach.of_rows(values), applies_change=False)

    def over(
        self, dataset: Dataset, arguments: Arguments, is_sample: bool
    ) -> tuple[Estimate, Support]:
        """Return the mean of h over a table, in one pass. Rows that are a sample add error."""
        buckets = Buckets.of(dataset)
        work = partial(_bucket_sums, self.features, arguments, buckets)
        mean = Estimate.mean(*dataset.table.sum(work, "averaging"))
        rows = dataset.sample.spaced(_CHECKED_ROWS)
        shortfall = mean_shortfall(self.reach.of_rows, arguments, rows)
        extra = is_sample * mean.influence @ self.coefficients.value[:, None]
        return self._linear(mean.value[None, :], shortfall, extra=extra)

    def _linear(
        self,
        functionals: Host,
        shortfall: Shortfall,
        sampling: Host | float = 0.0,
        extra: Host | None = None,
        applies_change: bool = True,
    ) -> tuple[Estimate, Support]:
        """Apply linear functionals, with any error from the fit's own buckets or from others."""
        change = shortfall.change * self.is_cautious
        influence = np.vstack([change, self.coefficients.influence @ functionals.T])
        influence[self.reserved :] += sampling
        variance = np.square(influence[self.reserved :]).sum(axis=0) + 1e-300
        influence = influence if extra is None else np.vstack([influence, extra])
        value = functionals @ self.coefficients.value + change * applies_change
        rows = (
            shortfall.rows
            if self.is_cautious
            else np.maximum(shortfall.rows, self.noise / variance)
        )
        share = np.maximum(shortfall.share * self.is_cautious, 1.0 if self.flaw else self.unseen)
        return Estimate(value, influence), Support(rows, share)


def mean_shortfall(
    of_rows: Callable[[Values], Shortfall], arguments: Arguments, block: Block
) -> Shortfall:
    """Average a shortfall over some rows and over h's arguments at each."""
    total = np.zeros(3)
    for chances, values in arguments(block.values):
        found = of_rows(values)
        weights = np.ravel(chances) * block.weights / block.weights.sum()
        total += np.array([found.change, found.share, found.rows]) @ weights
    return Shortfall(*total[:, None])


def _bucket_sums(
    features: FeatureMap, arguments: Arguments, buckets: Buckets, block: Block
) -> tuple[Host, Host]:
    block, members = buckets.sort(block)
    sums = sum(
        features.matrix(values, HOST).bucket_sums(
            block.weights * np.ravel(chances), members, buckets.count
        )[0]
        for chances, values in arguments(block.values)
    )
    return np.asarray(sums)[:, 0], np.bincount(members, block.weights, buckets.count)
