"""The treatment index: the few numbers through which the covariates predict the treatment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scalekc.arrays import Array, Host, beside, main_directions, to_host
from scalekc.data.block import Values
from scalekc.engines.engine import Engine
from scalekc.kernels.formulas import Gaussian
from scalekc.regression.focus import FOCUS, Focus
from scalekc.regression.influence import RESERVED
from scalekc.regression.prior import Prior
from scalekc.regression.ridge import Fitter, Regression, Task
from scalekc.regression.search import Family

INDEX = "index"

_SMALLEST_SPREAD = 0.1
_MOST_INDICES = RESERVED - 1  # each has a bucket for its bias, and smoothing has the last


def treatment_task(treatments: Focus, inputs: Sequence[str]) -> Task:
    """Return the regression of the treatments on other roles."""
    return Task(
        Family({role: Gaussian() for role in inputs}, [inputs], {}), treatments.standardised
    )


@dataclass(frozen=True)
class Propensity:
    """Predicts the treatment, in coordinates in which one unit is a notable change in its law.

    Attributes
    ----------
    spread
        For each column of the focus, the deviation that the background leaves unexplained.
    directions
        The combinations of those columns that the index predicts.
    """

    focus: Focus
    regression: Regression | None
    spread: Host
    directions: Host
    dtype: str = "float64"

    @classmethod
    def fit(cls, fitter: Fitter, focus: Focus, task: Task, prior: Prior, count: int) -> Self:
        """Fit on a sample. Its noise does not bias the estimate; only missed structure does."""
        regression = fitter.fit(task, prior, count, table=fitter.sample_table(count), tolerance=0.2)
        block, engine = fitter.pilot.block.head(4000), fitter.engine
        predicted = to_host(regression.predict(engine.put_values(block.values), engine))
        spread = np.sqrt(block.weights @ np.square(task.target(block.values) - predicted))
        spread = np.maximum(spread, _SMALLEST_SPREAD)
        # Odds matter in ratio, so a level's probability is measured against its own variation.
        variation = np.sqrt(block.weights @ np.square(predicted - block.weights @ predicted))
        is_level = focus.is_level[: len(spread)]
        unit = np.where(is_level, np.clip(1.5 * variation, 0.15, None), spread)
        scaled = (predicted - block.weights @ predicted) / unit
        energy, directions = main_directions(scaled * block.weights[:, None] ** 0.5, _MOST_INDICES)
        kept = directions[:, energy >= 1e-6 * energy[-1]]
        solution = replace(regression.solution, coefficients=regression.coefficients / unit @ kept)
        return cls(
            focus,
            replace(regression, solution=solution),
            np.pad(spread, (0, len(focus.is_level) - len(spread)), constant_values=1),
            np.pad(kept, ((0, len(focus.is_level) - len(kept)), (0, 0))),
            fitter.precision(regression, task.target, 0.003),
        )

    @classmethod
    def constant(cls, focus: Focus) -> Self:
        """Stand for a treatment with no background."""
        return cls(focus, None, np.ones(len(focus.is_level)), np.zeros((len(focus.is_level), 0)))

    def surprises(self, values: Values) -> Array:
        """Return the treatment along each direction, in units of its unexplained deviation."""
        standardised = self.focus.standardised(values)
        return standardised @ beside(standardised, self.directions / self.spread[:, None])

    def index(self, values: Values, engine: Engine) -> Array:
        """Return the index of rows on the engine's device."""
        if self.regression is None:
            return next(iter(values.values()))[:, :0]
        return self.regression.predict(values, engine, self.dtype)

    def extend(self, values: Values, engine: Engine) -> Values:
        """Add the focus and the index to rows on the engine's device."""
        return values | {FOCUS: self.focus(values), INDEX: self.index(values, engine)}
