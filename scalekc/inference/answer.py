"""From estimates and their influence to an `Effect`."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scalekc.arrays import Host
from scalekc.errors import OverlapWarning
from scalekc.inference.bands import critical_values
from scalekc.inference.effect import Effect

FEWEST_ROWS = 8
MOST_UNCOVERED = 0.25


@dataclass(frozen=True)
class Answer:
    """A query's result in the outcome's own units, with the queries along one axis.

    Attributes
    ----------
    influence
        A (buckets, queries) matrix.
    uncovered
        The share of the population about which the data say nothing.
    ignorance
        The error to expect of an estimate about which the data say nothing at all.
    unresolved
        Any error known to remain from too few features.
    """

    estimate: Host
    influence: Host
    buckets: int
    effective_rows: Host
    uncovered: Host
    ignorance: Any
    unresolved: float = 0.0

    @property
    def supported(self) -> Host:
        """Where the data can answer."""
        return (self.effective_rows >= FEWEST_ROWS) & (self.uncovered <= MOST_UNCOVERED)

    @property
    def stderr(self) -> Host:
        """The sampling error, widened where the data cannot answer."""
        unknown = np.maximum(self.uncovered, (1 + self.effective_rows) ** -0.5) * self.ignorance
        variance = np.square(self.influence).sum(axis=0) + self.unresolved**2
        return np.sqrt(variance + np.where(self.supported, 0, unknown**2))

    def effect(
        self, axes: dict[str, pd.DataFrame], label: str, level: float, observed: Any = None
    ) -> Effect:
        """Add intervals, and warn of any point that the data cannot answer."""
        pointwise, simultaneous = critical_values(self.influence, self.buckets, level)
        estimate, stderr = self.estimate, self.stderr
        arrays = (
            estimate,
            stderr,
            estimate - pointwise * stderr,
            estimate + pointwise * stderr,
            estimate - simultaneous * stderr,
            estimate + simultaneous * stderr,
            self.supported,
            self.effective_rows,
        )
        shape = tuple(map(len, axes.values()))
        effect = Effect(*(a.reshape(shape) for a in arrays), axes, label, level, observed)  # type: ignore[call-arg]
        if not self.supported.all():
            _warn(effect)
        return effect


def _warn(effect: Effect) -> None:
    frame = effect.to_frame()
    first = frame[~frame["supported"]].iloc[0, : sum(p.shape[1] for p in effect.axes.values())]
    place = ", ".join(f"{n} = {f'{v:.4g}' if isinstance(v, float) else v}" for n, v in first.items())
    warnings.warn(
        f"The data cannot answer at {(~effect.supported).sum()} of {effect.supported.size} points, "
        f"the first being {place}: few rows lie near it, or only rows with certain covariates do. "
        "Those points have supported=False and wide intervals.",
        OverlapWarning,
        stacklevel=5,
    )
