"""Debias an outcome regression by regressing its residuals on the treatment and its index.

The inverse-propensity weight p(a) / p(a | x) depends on x through the index, so it lies near the
span of these features. Once the residuals are orthogonal to that span, a plug-in average is
doubly robust, and no estimated density is ever divided by.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from scalekc.arrays import Host, to_host
from scalekc.data.block import Block, Values
from scalekc.data.table import Table
from scalekc.engines.engine import Engine
from scalekc.features.base import FeatureMap, only
from scalekc.features.nystrom import NystromTerm, pivots
from scalekc.kernels.factor import Component, Factor
from scalekc.kernels.formulas import Gaussian, Matern
from scalekc.kernels.metric import Metric
from scalekc.regression.given import INDICATOR_SCALE
from scalekc.regression.influence import BUCKETS, Estimate, by_bucket, centred, factor_sums
from scalekc.regression.propensity import INDEX, TREATMENT, Propensity
from scalekc.regression.ridge import Fitter, Regression
from scalekc.solvers.problem import Problem, Target, factorise

_LENGTHSCALE = 1.5
_SMOOTH_VARIANCE = 0.025
_MOST_SMOOTH = 200
_ROUGH_UNDERSMOOTHING = 16
_EXTRA_BANDWIDTH = 2.0
_CANDIDATES = 1200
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
    noise
        The mean squared residual of each output.
    """

    features: FeatureMap
    propensity: Propensity
    coefficients: Estimate
    background: Estimate
    weight_sum: Host
    weight_norm: Host
    buckets: int
    noise: Host

    @classmethod
    def fit(
        cls,
        fitter: Fitter,
        first: Regression,
        target: Target,
        propensity: Propensity,
        background: Sequence[str],
        debias: bool,
    ) -> Self:
        """Correct ``first`` in one pass."""
        engine, table, prior = fitter.engine, fitter.dataset.table, first.prior
        count = prior.information * table.rows
        second = _correction_features(fitter, propensity, count)
        noise = fitter.residual_variance(first, target)
        measure = _Measure(
            first,
            second,
            propensity,
            target,
            (*background, INDEX),
            engine,
            fitter.session.seed,
            first.precision((noise / count) ** 0.5),
        )
        found = engine.resident(table).sum(
            measure, "correcting bias", 32 * BUCKETS * first.features.size
        )
        weights, gram, moment = (
            found["weights"],
            found["gram"],
            found["second"][:, 1:].sum(axis=0).T,
        )
        second = _with_rough_variance(
            second,
            gram,
            moment,
            found["noise"].sum(),
            count,
            prior.bandwidth(TREATMENT, table.rows),
        )
        ridge = second.norm() / count
        factor, _ = factorise(gram + ridge)
        inverse = factor.inverse()

        first_influence, transfer, freedom = _first_stage(
            fitter, first, second, propensity, ridge, centred(found["first"], weights)
        )
        second_influence = (
            centred(found["second"][:, 1:], weights) @ inverse - first_influence @ transfer
        )
        change = factor.solve(moment).T
        if not debias:
            change, second_influence = 0 * change, 0 * second_influence
        # Fitting shrinks residuals, and centring costs one bucket.
        filled = int(np.count_nonzero(weights))
        distinct = table.rows * fitter.pilot.merged_share
        inflation = (filled / max(filled - 1, 1) / max(1 - freedom / distinct, 0.2)) ** 0.5
        coefficients = Estimate(
            np.hstack([first.coefficients.T, change]),
            inflation * np.concatenate([first_influence, second_influence], axis=-1),
        )
        weight_norm = inverse @ gram @ inverse / count
        mean = Estimate.mean(found["background"], weights)
        return cls(
            first.features + second,
            propensity,
            coefficients,
            mean,
            inverse @ found["second"][:, 0].sum(axis=0),
            weight_norm,
            filled,
            found["noise"],
        )


@dataclass(frozen=True)
class _Measure:
    """One block's share of everything that the correction and its variance need."""

    first: Regression
    second: FeatureMap
    propensity: Propensity
    target: Target
    background: tuple[str, ...]
    engine: Engine
    seed: int
    dtype: str

    def __call__(self, block: Block) -> dict[str, Any]:
        engine, first = self.engine, self.first.features
        block, buckets = by_bucket(block, self.seed)
        totals = np.bincount(buckets, to_host(block.weights), BUCKETS)
        weights, values = block.weights, self.propensity.extend(block.values, engine)
        fitted = engine.put(self.first.coefficients), self.target(values)
        sums, residuals = first.matrix(values, engine, self.dtype).bucket_sums(
            weights, buckets, BUCKETS, fitted
        )
        sums = to_host(sums)
        gram, second_sums = self.second.matrix(values, engine).bucket_gram(
            weights, buckets, BUCKETS, residuals
        )
        average = partial(
            factor_sums,
            values=only(values, self.background),
            weights=weights,
            buckets=buckets,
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


def _correction_features(fitter: Fitter, propensity: Propensity, count: float) -> FeatureMap:
    """Return a smooth term in treatment and index, and a rough one in a numeric treatment."""
    engine, warp = fitter.engine, fitter.pilot.warps[TREATMENT]
    is_level = fitter.dataset.variables[TREATMENT].is_indicator
    rows = fitter.spread_rows(_CANDIDATES)
    rows = {
        role: to_host(v) for role, v in propensity.extend(engine.put_values(rows), engine).items()
    }
    everything = np.arange(len(is_level))

    def on_treatment(kernel: Gaussian | Matern, scales: Any) -> Factor:
        return Factor(
            TREATMENT, kernel, Metric(everything, np.where(is_level, INDICATOR_SCALE, scales), warp)
        )

    on_index = Factor(INDEX, Gaussian(), Metric.isotropic(rows[INDEX].shape[1], 1 / _LENGTHSCALE))
    smooth = on_treatment(Gaussian(), 1 / (_LENGTHSCALE * propensity.spread)), on_index
    most = _MOST_SMOOTH + 6 * int(is_level.sum())
    terms = [
        _pivoted(Component(smooth, _SMOOTH_VARIANCE), rows, most, 0.1 / (_SMOOTH_VARIANCE * count))
    ]
    if not is_level.all():
        rough = Component((on_treatment(Matern(1.5), 1.0),))
        # Centres at quantiles resolve detail where the rows are. A few more cover the rest.
        order = np.argsort(rows[TREATMENT][:, np.argmin(is_level)], kind="stable")
        evenly = order[np.linspace(0, len(order) - 1, int(2 * count**0.25)).astype(int)]
        candidates = NystromTerm.at(rough, rows)
        spread = pivots(candidates.norm(), 0.05)[0][: _MOST_SMOOTH // 2]
        terms.append(_pivoted(rough, candidates.select(np.r_[spread, evenly]).centres, most, 1e-6))
    return FeatureMap(tuple(terms))


def _pivoted(component: Component, rows: Values, most: int, floor: float) -> NystromTerm:
    term = NystromTerm.at(component, rows)
    return term.select(pivots(term.norm(), min(floor, 0.01))[0][:most])


def _with_rough_variance(
    features: FeatureMap, gram: Host, moment: Host, noise: float, count: float, bandwidth: float
) -> FeatureMap:
    """Give the rough term a little more variance than the residuals' likelihood asks for."""
    if len(features.terms) == 1:
        return features
    smooth, rough = features.terms
    split = smooth.size
    norm = features.norm() / count

    def loss(variance: float) -> float:
        ridge = norm.copy()
        ridge[split:, split:] /= variance
        factor, _ = factorise(gram + ridge)
        misfit = max(noise - np.vdot(moment, factor.solve(moment)), 1e-9 * noise + 1e-300)
        return count * np.log(misfit) + factor.log_determinant + rough.size * np.log(variance)

    # A Matérn-3/2 term of unit lengthscale resolves frequencies up to (6 · variance · rows)^¼.
    floor = (_EXTRA_BANDWIDTH * bandwidth) ** 4 / (6 * count)
    variance = min(np.logspace(-1, 7, 17) / count, key=loss)
    assert isinstance(rough, NystromTerm)
    return FeatureMap(
        (smooth, replace(rough, variance=max(_ROUGH_UNDERSMOOTHING * variance, floor)))
    )


def _first_stage(
    fitter: Fitter,
    first: Regression,
    second: FeatureMap,
    propensity: Propensity,
    ridge: Host,
    scores: Host,
) -> tuple[Host, Host, float]:
    """Return the first stage's influence, how the correction offsets it, and their joint size.

    The Gram matrices come from a sample: what the correction leaves of this influence is small.
    """
    engine, size = fitter.engine, first.features.size
    wanted = _VARIANCE_ROWS_PER_FEATURE * size + 4000
    rows = Table.of(fitter.sample(size).cut(wanted), fitter.session)
    problem = Problem(first.features + second, _no_target, 0.0, engine, propensity.extend)
    gram = to_host(problem.normal_equations(rows)[0])
    own, cross = gram[:size, :size], gram[:size, size:]
    # A learned penalty is raised to suit the sample, which cannot pin down as many directions.
    penalty = first.penalty * (fitter.dataset.table.rows / rows.rows if first.damping else 1)
    penalised = engine.put(own + penalty * first.features.norm())
    inverse = to_host(factorise(penalised, first.damping)[0].inverse())
    factor, _ = factorise(gram[size:, size:] + ridge)
    transfer = factor.solve(cross.T).T
    freedom = (
        np.vdot(inverse, own)
        + np.vdot(factor.inverse(), gram[size:, size:])
        - np.vdot(inverse @ cross, transfer)
    )
    return scores @ inverse, transfer, float(freedom)


def _no_target(values: Values) -> Any:
    return next(iter(values.values()))[:, :0]
