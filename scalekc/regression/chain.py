"""An estimand as a chain of debiased regressions, each fitted to the one before."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from scalekc.arrays import Host
from scalekc.data.block import Values
from scalekc.regression.correction import Corrected
from scalekc.regression.handover import Handover
from scalekc.regression.influence import RESERVED, Estimate
from scalekc.regression.overlap import Overlap

Query = Sequence[Values | None]
"""For each link, the values of its focus at each point. None averages over the observed ones."""


@dataclass(frozen=True)
class Support:
    """How well the data support each query.

    Attributes
    ----------
    effective_rows
        The number of equally weighted rows that the estimate is worth.
    uncovered
        The share of the population about which the data say nothing.
    """

    effective_rows: Host
    uncovered: Host

    def weakest(self, other: Self) -> Self:
        """Return the support of a query that needs both."""
        rows = np.minimum(self.effective_rows, other.effective_rows)
        return type(self)(rows, np.maximum(self.uncovered, other.uncovered))


@dataclass(frozen=True)
class Chain:
    """The links, from the outcome's regression on, and the handover between each and the next.

    The last link's function is averaged over its background.
    """

    links: tuple[Corrected, ...] = ()
    handovers: tuple[Handover, ...] = ()
    overlaps: tuple[Overlap, ...] = ()

    reserved: ClassVar[int] = RESERVED
    flaw: ClassVar[str] = ""

    @property
    def buckets(self) -> int:
        """The number of buckets that hold rows."""
        return self.links[0].buckets

    @property
    def unresolved(self) -> float:
        """The error from what handovers drop, and from a population's outlying share."""
        return math.hypot(self.overlaps[-1].outside, *(step.lost for step in self.handovers))

    def head(self, depth: int) -> Self:
        """Return the first links."""
        return type(self)(self.links[:depth], self.handovers[: depth - 1], self.overlaps[:depth])

    def estimate(self, query: Query, output: int = 0) -> Estimate:
        """Return the estimand for one of the first link's outputs, in its encoded units."""
        query = query[: len(self.links)]
        factors = self._factors(query)
        # Forwards: which combination of its outputs each link contributes.
        chosen = np.eye(len(self.links[0].coefficients.value))[output]
        mixtures, value = [np.tile(chosen, (len(factors[0]), 1))], np.zeros(len(factors[0]))
        for link, factor, handover in zip(
            self.links, factors, (*self.handovers, None), strict=True
        ):
            function = link.features.fold(mixtures[-1] @ link.coefficients.value, factor)
            value += function @ (handover.mean if handover else link.background.value)
            mixtures += [function @ handover.weights] if handover else []

        influence = self.links[-1].background.influence @ function.T
        for link, factor, mixture, mean, point in zip(
            self.links, factors, mixtures, self._means(factors), query, strict=True
        ):
            joined = link.features.join(factor, mean)
            for at in np.flatnonzero(mixture.any(axis=0)):
                influence += link.coefficients.influence[:, at] @ joined.T * mixture[:, at]
            if point is None:
                assert link.observed is not None
                by_focus = link.features.fold(mixture @ link.coefficients.value, mean)
                influence += link.observed.influence @ by_focus.T
        return Estimate(value, influence)

    def support(self, query: Query) -> Support:
        """Return the weakest support that any link gives each point."""
        query = query[: len(self.links)]
        factors = self._factors(query)
        weakest = Support(np.full(len(factors[0]), np.inf), np.zeros(len(factors[0])))
        for link, overlap, factor, mean, point, like in zip(
            self.links,
            self.overlaps,
            factors,
            self._means(factors),
            query,
            (*query[1:], None),
            strict=True,
        ):
            rows = link.effective_rows(link.features.join(factor, mean))
            uncovered = (
                np.zeros(len(rows)) if point is None else overlap.uncovered(point, like or {})
            )
            weakest = weakest.weakest(Support(rows * (uncovered < 1), uncovered))
        return weakest

    def _factors(self, query: Query) -> list[Host]:
        """Return the focus's factor of each link's features."""
        count = max(len(values) for point in query if point for values in point.values())
        return [
            link.features(link.propensity.focus.point(point))
            if point is not None
            else np.tile(link.observed.value, (count, 1))  # type: ignore[union-attr]
            for link, point in zip(self.links, query, strict=True)
        ]

    def _means(self, factors: list[Host]) -> list[Host]:
        """Backwards: the mean of each link's background features under the links that follow."""
        means = [self.links[-1].background.value]
        for link, factor, handover in zip(
            self.links[:0:-1], factors[:0:-1], self.handovers[::-1], strict=True
        ):
            means.insert(0, handover.mean + link.features.join(factor, means[0]) @ link.embedding)
        return means
