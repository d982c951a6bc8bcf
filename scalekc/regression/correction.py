"""Debias an outcome regression by regressing its residuals on the treatment and its index.

The inverse-propensity weight p(a) / p(a | x) depends on x through the index, so it lies near the
span of these features. Once the residuals are orthogonal to that span, a plug-in average is
doubly robust, and no estimated density is ever divided by.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from scalekc.arrays import Host, to_host
from scalekc.data.block import Block
from scalekc.data.table import Table
from scalekc.engines.engine import Engine
from scalekc.features.base import FeatureMap, only
from scalekc.regression.correction_features import (
    correction_features,
    with_rough_variance,
    without_rough_term,
)
from scalekc.regression.influence import Buckets, Estimate, centred, factor_sums
from scalekc.regression.propensity import INDEX, TREATMENT, Propensity
from scalekc.regression.ridge import Fitter, Regression, Task
from scalekc.solvers.normal import factorise
from scalekc.solvers.problem import Problem, Target

_VARIANCE_ROWS_PER_FEATURE = 16


@dataclass(frozen=True)
class Corrected:
    """A debiased regression, and the mean of its features over the background roles.

    Attributes
    ----------
    features
        The outcome regression's features, then the correction's.
    weight_sum, weight_norm
        The linear and quadratic forms, on the correction's features of a query, that give the sum
        and the sum of squares of the weights which the query puts on the rows.
    buckets
        The number of buckets that hold rows.
    """

    features: FeatureMap
    propensity: Propensity
    coefficients: Estimate
    background: Estimate
    weight_sum: Host
    weight_norm: Host
    buckets: int

    @classmethod
    def fit(
        cls,
        fitter: Fitter,
        first: Regression,
        task: Task,
        propensity: Propensity,
        background: Sequence[str],
        debias: bool,
    ) -> Self:
        """Correct ``first`` in one pass."""
        engine, table, buckets = fitter.engine, fitter.dataset.table, Buckets.of(fitter.dataset)
        count = fitter.independent_rows(task, table.rows)
        second = correction_features(fitter, propensity, count)
        sampled = _Sampled(fitter, first, second, propensity, task.target)
        # Residuals from a first guess at the correction leave its own size out of the variance.
        guess = sampled.correction(count) * debias
        # Most of the rounding averages out, so it may be a few times the estimate's own error.
        dtype = fitter.precision(first, task.target, 4 / count**0.5)
        roles = (*background, INDEX)
        measure = _Measure(
            first, second, guess, propensity, task.target, roles, engine, buckets, dtype
        )
        size = 32 * buckets.count * first.features.size
        found = engine.resident(table).sum(measure, "correcting bias", size)
        weights, gram, scores = found["weights"], found["gram"], found["second"][:, 1:]
        moment = scores.sum(axis=0).T + gram @ guess

        bandwidth = first.prior.bandwidth(TREATMENT, count)
        second = with_rough_variance(second, gram, moment, found["noise"].sum(), count, bandwidth)
        ridge = second.norm() / count
        factor, _ = factorise(gram + ridge)
        inverse, change = factor.inverse(), factor.solve(moment).T

        first_inverse, transfer, freedom = sampled.first_stage(ridge)
        on_first = _times(centred(found["first"], weights), first_inverse)
        on_second = _times(centred(scores, weights), inverse) - _times(on_first, transfer)
        if not debias:
            change, on_second = 0 * change, 0 * on_second
        # Fitting shrinks residuals, and centring costs one bucket.
        filled = int(np.count_nonzero(weights))
        unfitted = max(1 - freedom / (table.rows * fitter.pilot.merged_share), 0.2)
        inflation = (filled / max(filled - 1, 1) / unfitted) ** 0.5
        influence = inflation * np.concatenate([on_first, on_second], axis=-1)
        return cls(
            features=first.features + second,
            propensity=propensity,
            coefficients=Estimate(np.hstack([first.coefficients.T, change]), influence),
            background=Estimate.mean(found["background"], weights),
            weight_sum=inverse @ found["second"][:, 0].sum(axis=0),
            weight_norm=inverse @ gram @ inverse / count,
            buckets=filled,
        )


def _times(stack: Host, matrix: Host) -> Host:
    """Multiply along the last axis, as one product rather than one for each bucket."""
    return np.tensordot(stack, matrix, 1)


@dataclass(frozen=True)
class _Measure:
    """One block's share of everything that the correction and its variance need."""

    first: Regression
    second: FeatureMap
    guess: Host
    propensity: Propensity
    target: Target
    background: tuple[str, ...]
    engine: Engine
    buckets: Buckets
    dtype: str

    def __call__(self, block: Block) -> dict[str, Any]:
        engine, first, count = self.engine, self.first.features, self.buckets.count
        block, buckets = self.buckets.sort(block)
        totals = np.bincount(buckets, to_host(block.weights), count)
        weights, values = block.weights, self.propensity.extend(block.values, engine)
        fitted = engine.put(self.first.coefficients), self.target(values)
        sums, residuals = first.matrix(values, engine, self.dtype).bucket_sums(
            weights, buckets, count, fitted
        )
        sums = to_host(sums)
        gram, second_sums = self.second.matrix(values, engine).bucket_gram(
            weights, buckets, count, (engine.put(self.guess), residuals)
        )
        average = partial(
            factor_sums,
            values=only(values, self.background),
            weights=weights,
            buckets=buckets,
            count=count,
            engine=engine,
        )
        return {
            "weights": totals,
            "first": sums[:, 1:],
            "second": to_host(second_sums),
            "gram": to_host(gram),
            "noise": to_host(weights @ (residuals * residuals)),
            "background": np.hstack(
                [
                    average(first, dtype=self.dtype, whole=sums[:, 0]),
                    average(self.second, dtype="float64"),
                ]
            ),
        }


class _Sampled:
    """The joint Gram matrix of both stages, on a sample.

    A sample is enough, because the correction leaves little of the first stage's noise.
    """

    def __init__(
        self,
        fitter: Fitter,
        first: Regression,
        second: FeatureMap,
        propensity: Propensity,
        target: Target,
    ) -> None:
        self._engine, self._first, self._second = fitter.engine, first, second
        size = first.features.size
        block = fitter.sample(size).cut(_VARIANCE_ROWS_PER_FEATURE * size + 4000)
        self._share = len(block) / fitter.dataset.table.rows
        problem = Problem(first.features + second, target, 0.0, fitter.engine, propensity.extend)
        gram, moment = problem.gram(Table.of(block, fitter.session))
        gram = to_host(gram)
        self._own, self._cross, self._other = (
            gram[:size, :size],
            gram[:size, size:],
            gram[size:, size:],
        )
        self._moment = moment[size:] - self._cross.T @ first.coefficients

    def correction(self, count: float) -> Host:
        """Fit the correction with no rough part, given the whole table's independent rows."""
        smooth = without_rough_term(self._second)
        factor, _ = factorise(
            self._other[: smooth.size, : smooth.size] + smooth.norm() / (count * self._share)
        )
        coefficients = factor.solve(self._moment[: smooth.size])
        return np.pad(coefficients, ((0, self._second.size - smooth.size), (0, 0)))

    def first_stage(self, ridge: Host) -> tuple[Host, Host, float]:
        """Return its inverse, how the correction offsets it, and the degrees of freedom of both."""
        first = self._first
        # A learned penalty is raised to suit the sample, which cannot pin down as many directions.
        penalty = first.penalty / (self._share if first.damping else 1)
        penalised = self._engine.put(self._own + penalty * first.features.norm())
        inverse = to_host(factorise(penalised, first.damping)[0].inverse())
        factor, _ = factorise(self._other + ridge)
        transfer = factor.solve(self._cross.T).T
        separate = np.vdot(inverse, self._own) + np.vdot(factor.inverse(), self._other)
        return inverse, transfer, float(separate - np.vdot(inverse @ self._cross, transfer))
