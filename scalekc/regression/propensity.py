"""The treatment index: the few numbers through which the covariates predict the treatment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scalekc.arrays import Host, to_host
from scalekc.data.block import Values
from scalekc.data.table import Table
from scalekc.engines.engine import Engine
from scalekc.kernels.formulas import Gaussian
from scalekc.regression.focus import FOCUS, Focus
from scalekc.regression.prior import Prior
from scalekc.regression.ridge import Fitter, Regression, Task
from scalekc.regression.search import Family

INDEX = "index"

_MOST_INDICES = 4
_SMALLEST_SPREAD = 0.1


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
    """

    focus: Focus
    regression: Regression | None
    spread: Host
    dtype: str = "float64"

    @classmethod
    def fit(cls, fitter: Fitter, focus: Focus, task: Task, prior: Prior, count: int) -> Self:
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
        is_level = focus.is_level[: len(spread)]
        unit = np.where(is_level, np.clip(1.5 * variation, 0.15, None), spread)
        scaled = (predicted - block.weights @ predicted) / unit
        energy, directions = np.linalg.eigh(scaled.T @ (scaled * block.weights[:, None]))
        kept = directions[:, energy >= 1e-6 * energy[-1]][:, -_MOST_INDICES:]
        solution = replace(regression.solution, coefficients=regression.coefficients / unit @ kept)
        return cls(
            focus,
            replace(regression, solution=solution),
            np.pad(spread, (0, len(focus.is_level) - len(spread)), constant_values=1),
            fitter.precision(regression, task.target, 0.003),
        )

    def extend(self, values: Values, engine: Engine) -> Values:
        """Add the focus and the index to rows on the engine's device."""
        values = values | {FOCUS: self.focus(values)}
        if self.regression is None:
            return values | {INDEX: next(iter(values.values()))[:, :0]}
        return values | {INDEX: self.regression.predict(values, engine, self.dtype)}
