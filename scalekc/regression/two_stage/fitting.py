"""Solve an equation on a table: one pass for the moments, and one for the errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalekc.arrays import Array, Host, to_host
from scalekc.data.block import Block, Values
from scalekc.engines.engine import HOST, Engine
from scalekc.features.base import FeatureMap, only
from scalekc.kernels.factor import Factor
from scalekc.regression.influence import Buckets, Estimate, centred, factor_sums
from scalekc.regression.propensity import Propensity
from scalekc.regression.ridge import Fitter
from scalekc.regression.two_stage.equation import Equation
from scalekc.regression.two_stage.moments import JointGram, Terms
from scalekc.regression.two_stage.reach import Reach
from scalekc.regression.two_stage.solving import Settings, solve_stages
from scalekc.regression.two_stage.strength import FirstStage, underfit
from scalekc.regression.two_stage.structural import Embedding, Structural
from scalekc.solvers.normal import factorise

_CHECKED_ROWS = 8000


def residuals(
    equation: Equation, features: FeatureMap, coefficients: Host, values: Values, engine: Engine
) -> Array:
    """Return the equation's residuals, as a column."""
    left, column = equation.target(values), engine.put(coefficients[:, None])
    for multiplier, arguments in equation.arguments(values):
        left = left - multiplier * features.matrix(arguments, engine).times(column)
    return left


class TwoStage:
    """Both stages, solved. `structural` then adds what queries need."""

    def __init__(
        self, fitter: Fitter, equation: Equation, terms: Terms, settings: Settings
    ) -> None:
        self.fitter, self.equation, self.settings = fitter, equation, settings
        self.moments = JointGram.measure(fitter.dataset.table, equation, terms, fitter.engine)
        self.stages = solve_stages(self.moments, settings)
        self.features = terms.structural
        self.coefficients = self.moments.structural_basis() @ self.stages.coefficients

    def residuals(self, values: Values) -> Host:
        """Return the residuals of rows on the host."""
        return residuals(self.equation, self.features, self.coefficients, values, HOST)

    def first_stage(self, with_instruments: bool = True) -> FirstStage:
        """Regress the endogenous columns, with no undersmoothing."""
        penalty = self.settings.penalty or self.settings.first_noise / self.settings.count
        return FirstStage.fit(self.moments, penalty, with_instruments)

    def underfit(self, first: FirstStage, factors: Sequence[Factor]) -> float:
        """Check the first stage on pilot rows, with neighbours judged in the factors' terms."""
        block = self.fitter.pilot.block.head(_CHECKED_ROWS)
        fitted = (
            self.moments.whitened(block.values, len(self.moments.terms.own)) @ first.coefficients
        )
        return underfit(block, factors, self.equation.endogenous(block.values) - fitted)

    def misfit(self, factors: Sequence[Factor], horizon: float) -> float:
        """Check instead the equation's own residuals, which add up over so many steps."""
        block = self.fitter.pilot.block.head(_CHECKED_ROWS)
        return underfit(block, factors, self.residuals(block.values) * horizon**0.5)

    def structural(
        self,
        propensity: Propensity,
        factors: Sequence[Factor],
        on_dose: FeatureMap | None,
        inflation: float,
        **verdicts: Any,
    ) -> Structural:
        """Measure the errors, the background's mean and, given features, its mean at each dose."""
        fitter, moments, stages = self.fitter, self.moments, self.stages
        reach = Reach.measure(fitter, propensity, self.features, self.coefficients, factors)
        roles = reach.scores.roles
        measure = _Measure(
            self.equation,
            moments.terms,
            self.coefficients,
            roles,
            on_dose,
            fitter.engine,
            fitter.buckets,
        )
        size = 16 * fitter.buckets.count * moments.target
        found = fitter.engine.resident(fitter.dataset.table).sum(measure, "measuring errors", size)
        weights, basis = found["weights"], moments.structural_basis()
        filled = int(np.count_nonzero(weights))
        sampling = centred(found["scores"], weights) @ moments.instrument_basis() @ stages.gain.T
        sampling *= inflation * (filled / max(filled - 1, 1)) ** 0.5
        background, embedding = Estimate.mean(found["background"], weights), None
        if on_dose is not None:
            inverse = factorise(found["gram"] + on_dose.norm() / self.settings.count)[0].inverse()
            cross = found["cross"].T - np.outer(found["mean"], background.value)
            embedding = Embedding(on_dose, inverse, inverse @ cross)
        coefficients = Estimate(self.coefficients, np.vstack([stages.doubts, sampling]) @ basis.T)
        return Structural(
            self.features,
            coefficients,
            background,
            embedding,
            reach,
            stages.noise,
            filled,
            **verdicts,
        )


@dataclass(frozen=True)
class _Measure:
    """One block's share of the second pass."""

    equation: Equation
    terms: Terms
    coefficients: Host
    roles: tuple[str, ...]
    on_dose: FeatureMap | None
    engine: Engine
    buckets: Buckets

    def __call__(self, block: Block) -> dict[str, Host]:
        engine, features, count = self.engine, self.terms.structural, self.buckets.count
        block, buckets = self.buckets.sort(block)
        weights, values = block.weights, block.values
        left = residuals(self.equation, features, self.coefficients, values, engine)[:, 0]
        scores, _ = self.terms.instruments.matrix(values, engine).bucket_sums(
            weights * left, buckets, count
        )
        background = only(values, self.roles) or {"": weights[:, None]}
        found = {
            "weights": np.bincount(buckets, to_host(weights), count),
            "scores": to_host(scores)[:, 0],
            "background": factor_sums(
                features, background, weights, buckets, count, engine, "float64"
            ),
        }
        if self.on_dose is not None:
            basis = self.on_dose(values)
            zeros = engine.put(np.zeros((features.size, basis.shape[1])))
            cross, _ = features.matrix(background, engine).residual_product(zeros, weights, basis)
            weighted = basis * weights[:, None]
            found |= {
                "cross": to_host(cross),
                "gram": to_host(weighted.T @ basis),
                "mean": to_host(weights @ basis),
            }
        return found
