"""The treatment index: the few numbers through which the covariates predict the treatment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scalekc.arrays import Array, Host, beside, to_host
from scalekc.data.block import Values
from scalekc.data.table import Table
from scalekc.engines.engine import Engine
from scalekc.kernels.formulas import Gaussian
from scalekc.kernels.metric import Warp
from scalekc.regression.prior import Prior
from scalekc.regression.ridge import Fitter, Regression, Task
from scalekc.regression.search import Family

TREATMENT, INDEX = "treatment", "index"

_MOST_INDICES = 4
_SMALLEST_SPREAD = 0.1


@dataclass(frozen=True)
class TreatmentTarget:
    """The treatment with its tails drawn in, centred and scaled."""

    warp: Warp | None
    mean: Host
    scale: Host

    def __call__(self, values: Values) -> Array:
        """Return the targets of a block."""
        doses = self.warp(values[TREATMENT]) if self.warp else values[TREATMENT]
        return (doses - beside(doses, self.mean)) / beside(doses, self.scale)


def treatment_task(fitter: Fitter, background: Sequence[str]) -> Task:
    """Return the regression of the treatment on the background roles."""
    mean, variance = fitter.dataset.variables[TREATMENT].moments
    target = TreatmentTarget(fitter.pilot.warps[TREATMENT], mean, np.sqrt(variance))
    return Task(Family({role: Gaussian() for role in background}, [background], {}), target)


@dataclass(frozen=True)
class Propensity:
    """Predicts the treatment, in coordinates in which one unit is a notable change in its law.

    Attributes
    ----------
    spread
        For each encoded treatment column, the deviation that the background leaves unexplained.
    """

    regression: Regression | None
    spread: Host
    dtype: str = "float64"

    @classmethod
    def fit(cls, fitter: Fitter, task: Task, prior: Prior, count: int) -> Self:
        """Fit on a sample. Its noise does not bias the estimate; only missed structure does."""
        rows = fitter.inner_block(count)
        table = Table.of(rows, fitter.session)
        regression = fitter.fit(task, prior, count, table=table, tolerance=0.2)
        block, engine = fitter.pilot.block.head(4000), fitter.engine
        predicted = to_host(regression.predict(engine.put_values(block.values), engine))
        spread = np.sqrt(block.weights @ np.square(task.target(block.values) - predicted))
        spread = np.maximum(spread, _SMALLEST_SPREAD)
        # Odds matter in ratio, so a level's probability is measured against its own variation.
        variation = np.sqrt(block.weights @ np.square(predicted - block.weights @ predicted))
        is_level = fitter.dataset.variables[TREATMENT].is_indicator
        unit = np.where(is_level, np.clip(1.5 * variation, 0.15, None), spread)
        scaled = (predicted - block.weights @ predicted) / unit
        energy, directions = np.linalg.eigh(scaled.T @ (scaled * block.weights[:, None]))
        kept = directions[:, energy >= 1e-6 * energy[-1]][:, -_MOST_INDICES:]
        solution = replace(regression.solution, coefficients=regression.coefficients / unit @ kept)
        return cls(
            replace(regression, solution=solution),
            spread,
            fitter.precision(regression, task.target, 0.003),
        )

    def extend(self, values: Values, engine: Engine) -> Values:
        """Add the index to rows on the engine's device."""
        if self.regression is None:
            return values | {INDEX: next(iter(values.values()))[:, :0]}
        return values | {INDEX: self.regression.predict(values, engine, self.dtype)}
