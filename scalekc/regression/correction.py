"""Debias an outcome regression by regressing its residuals on the treatment and its index.

The inverse-propensity weight p(a) / p(a | x) depends on x through the index, so it lies near the
span of these features. Once the residuals are orthogonal to that span, a plug-in average is
doubly robust, and no estimated density is ever divided by.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from scalekc.arrays import Host, to_host
from scalekc.data.block import Block, Values
from scalekc.engines.engine import Engine
from scalekc.features.base import FeatureMap, only
from scalekc.regression.correction_features import (
    correction_features,
    rough_variances,
)
from scalekc.regression.focus import FOCUS
from scalekc.regression.influence import RESERVED, Buckets, Estimate, centred, factor_sums
from scalekc.regression.propensity import INDEX, Propensity
from scalekc.regression.ridge import Fitter, Regression, Task
from scalekc.regression.sampled import Sampled
from scalekc.solvers.normal import factorise
from scalekc.solvers.problem import Target

_ERROR_CORRELATION = 0.5


@dataclass(frozen=True)
class Options:
    """How a regression is corrected.

    Attributes
    ----------
    debias
        If false, the correction is measured, for the overlap checks, but not applied.
    averages_focus
        Whether the mean of the focus's factor is needed too.
    undersmooths
        If false, the fit is the likeliest one.
    distrust
        A multiple of the usual prior variance of the correction.
    """

    buckets: Buckets
    debias: bool
    averages_focus: bool
    undersmooths: bool
    distrust: float = 1.0


@dataclass(frozen=True)
class Corrected:
    """A debiased regression, and the mean of its features over the background roles.

    Attributes
    ----------
    features
        The outcome regression's features, then the correction's.
    roles
        The background roles, and the index.
    background, observed
        The mean of the features' factor for those roles and, if it was asked for, for the focus.
    embedding
        The coefficients of the same regression on the earlier link's background features, from a
        sample. They serve only to carry that link's error through this one.
    weight_sum, weight_norm
        The linear and quadratic forms, on the correction's features of a query, that give the sum
        and the sum of squares of the weights which the query puts on the rows.
    imbalance
        The quadratic form that gives the prior variance which those weights leave uncorrected.
    buckets
        The number of buckets that hold rows.
    """

    features: FeatureMap
    propensity: Propensity
    roles: tuple[str, ...]
    dtype: str
    coefficients: Estimate
    background: Estimate
    observed: Estimate | None
    embedding: Host
    weight_sum: Host
    weight_norm: Host
    imbalance: Host
    buckets: int

    @classmethod
    def fit(
        cls,
        fitter: Fitter,
        first: Regression,
        task: Task,
        propensity: Propensity,
        background: Sequence[str],
        options: Options,
        earlier: "Corrected | None",
    ) -> Self:
        """Correct ``first`` in one pass."""
        engine, table = fitter.engine, fitter.dataset.table
        buckets, debias, averages_focus = options.buckets, options.debias, options.averages_focus
        count = fitter.independent_rows(task, table.rows)
        second = correction_features(fitter, propensity, count, options.distrust)
        sampled = Sampled(fitter, first, second, propensity, task.target)
        # Residuals from a first guess at the correction leave its own size out of the variance.
        guess = sampled.correction(count) * debias
        # Most of the rounding averages out, so it may be a few times the estimate's own error.
        dtype = fitter.precision(first, task.target, 4 / count**0.5)
        roles = (*background, INDEX)
        averaged = {"background": roles}
        if averages_focus:
            averaged["observed"] = (*propensity.focus.warps, FOCUS)
        measure = _Measure(
            first, second, guess, propensity, task.target, averaged, engine, buckets, dtype
        )
        size = 8 * buckets.count * first.features.size * (3 + guess.shape[1])
        found = engine.resident(table).sum(measure, "correcting bias", size)
        weights, gram, scores = found["weights"], found["gram"], found["second"][:, 1:]
        moment = scores.sum(axis=0).T + gram @ guess

        bandwidth = max(first.prior.bandwidth(role, count) for role in propensity.focus.warps)
        ladder = rough_variances(second, gram, moment, found["noise"].sum(), count, bandwidth)
        second, rougher = ladder[1:] if options.undersmooths else ladder[:2]
        ridge = second.norm() / count
        factor, jitter = factorise(gram + ridge)
        inverse, change = factor.inverse(), factor.solve(moment).T

        first_inverse, transfer, freedom = sampled.first_stage(ridge)
        on_first = _times(centred(found["first"], weights), first_inverse)
        on_second = _times(centred(scores, weights), inverse) - _times(on_first, transfer)
        if not debias:
            change, on_second = 0 * change, 0 * on_second
        # Fitting shrinks residuals, and centring costs one bucket.
        filled = int(np.count_nonzero(weights))
        fitted = (freedom + first.prior.parameters) / (table.rows * fitter.pilot.merged_share)
        inflation = (filled / max(filled - 1, 1) / max(1 - fitted, 0.2)) ** 0.5
        # The bias left is a product of the two regressions' errors, each near √fitted of its noise.
        slopes = sampled.confounded_slopes(ridge)[:, None] * found["noise"][:, None] ** 0.5
        on_second[: len(slopes)] = _ERROR_CORRELATION * fitted * slopes * debias
        if debias:  # what a rougher fit would change shows the bias at a corner of the curve
            on_second[RESERVED - 1] = (
                factorise(gram + rougher.norm() / count)[0].solve(moment).T - change
            )
        influence = inflation * np.concatenate([on_first, on_second], axis=-1)
        # By subtraction: from 10⁸ rows on, inverse @ gram @ inverse would be all rounding.
        imbalance = inverse @ ridge @ inverse
        weight_norm = inverse - imbalance - jitter * inverse @ inverse
        return cls(
            features=first.features + second,
            propensity=propensity,
            roles=roles,
            dtype=dtype,
            coefficients=Estimate(np.hstack([first.coefficients.T, change]), influence),
            background=Estimate.mean(found["background"], weights),
            observed=Estimate.mean(found["observed"], weights) if averages_focus else None,
            embedding=sampled.embedding(earlier.background_features, first_inverse, ridge, debias)
            if earlier
            else np.zeros((0, 0)),
            weight_sum=inverse @ found["second"][:, 0].sum(axis=0),
            weight_norm=weight_norm / count,
            imbalance=imbalance / count,
            buckets=filled,
        )

    def background_features(self, values: Values, engine: Engine) -> Host:
        """Return the dense factor of the features for the background of a few rows."""
        extended = self.propensity.extend(engine.put_values(values), engine)
        return to_host(self.features(only(extended, self.roles)))

    def uncorrected(self, point: Values) -> Host:
        """Return the bias that the correction's prior allows at each point, in units of noise."""
        factor = self.features(self.propensity.focus.point(point))
        queries = self.features.join(factor, self.background.value)[:, -len(self.imbalance) :]
        return np.sqrt(np.abs(np.einsum("ij,ij->i", queries @ self.imbalance, queries)))

    def effective_rows(self, queries: Host) -> Host:
        """Return Kish's effective sample size of the weights that each query puts on the rows."""
        queries = queries[:, -len(self.weight_norm) :]
        squares = np.abs(np.einsum("ij,ij->i", queries @ self.weight_norm, queries))
        return np.square(np.clip(queries @ self.weight_sum, 0, 1)) / np.maximum(squares, 1e-12)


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
    averaged: dict[str, tuple[str, ...]]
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
        found = {
            "weights": totals,
            "first": sums[:, 1:],
            "second": to_host(second_sums),
            "gram": to_host(gram),
            "noise": to_host(weights @ (residuals * residuals)),
        }
        for name, roles in self.averaged.items():
            rows = only(values, roles), weights, buckets, count, engine
            of_first = factor_sums(first, *rows, self.dtype, whole=sums[:, 0])
            found[name] = np.hstack([of_first, factor_sums(self.second, *rows, "float64")])
        return found
