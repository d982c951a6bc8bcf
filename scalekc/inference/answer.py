"""From estimates and their influence to an `Effect`."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from scalekc.arrays import Host
from scalekc.errors import IdentificationWarning, OverlapWarning
from scalekc.inference.bands import critical_values
from scalekc.inference.effect import Effect
from scalekc.regression.chain import Support
from scalekc.regression.influence import RESERVED

FEWEST_ROWS = 8
MOST_UNCOVERED = 0.25


@dataclass(frozen=True)
class Answer:
    """A query's result in the outcome's own units, with the queries along one axis.

    Attributes
    ----------
    influence
        A (buckets, queries) matrix.
    ignorance
        The error to expect of an estimate about which the data say nothing at all.
    unresolved
        Any error known to remain from too few features, as a share of ``ignorance``.
    reserved
        How many of the first buckets stand for errors other than sampling.
    flaw
        Why no point at all is supported, if that is so.
    """

    estimate: Host
    influence: Host
    buckets: int
    support: Support
    ignorance: float
    unresolved: Any = 0.0
    reserved: int = RESERVED
    flaw: str = ""

    def __sub__(self, other: Self) -> Self:
        return replace(
            self,
            estimate=self.estimate - other.estimate,
            influence=self.influence - other.influence,
            support=self.support.weakest(other.support),
        )

    @property
    def supported(self) -> Host:
        """Where the data can answer."""
        support = self.support
        return (support.effective_rows >= FEWEST_ROWS) & (support.uncovered <= MOST_UNCOVERED)

    @property
    def stderr(self) -> Host:
        """The sampling error, widened where the data cannot answer."""
        support = self.support
        unknown = np.maximum(support.uncovered, (1 + support.effective_rows) ** -0.5)
        doubt = np.hypot(np.where(self.supported, 0, unknown), self.unresolved)
        return np.hypot(np.linalg.norm(self.influence, axis=0), doubt * self.ignorance)

    def overlap_report(self) -> dict[str, Any]:
        """Return the diagnostics of these queries' support."""
        return {
            "supported_share": float(self.supported.mean()),
            "fewest_effective_rows": float(self.support.effective_rows.min()),
        }

    def effect(
        self, axes: dict[str, pd.DataFrame], label: str, level: float, observed: Any = None
    ) -> Effect:
        """Add intervals, and warn of any point that the data cannot answer."""
        pointwise, simultaneous = critical_values(
            self.influence, self.buckets, self.reserved, level
        )
        estimate, stderr = self.estimate, self.stderr
        arrays = {
            "estimate": estimate,
            "stderr": stderr,
            "lower": estimate - pointwise * stderr,
            "upper": estimate + pointwise * stderr,
            "band_lower": estimate - simultaneous * stderr,
            "band_upper": estimate + simultaneous * stderr,
            "supported": self.supported,
            "effective_rows": self.support.effective_rows,
        }
        shaped = {name: array.reshape(*map(len, axes.values())) for name, array in arrays.items()}
        effect = Effect(**shaped, axes=axes, label=label, level=level, observed=observed)
        if self.flaw:
            message = f"{self.flaw} Every point has supported=False and a wide interval."
            warnings.warn(message, IdentificationWarning, stacklevel=4)
        else:
            warn_if_unsupported(effect)
        return effect


def describe_point(point: pd.Series) -> str:
    """Return a point's coordinates as text."""
    return ", ".join(f"{n} = {f'{v:.4g}' if isinstance(v, float) else v}" for n, v in point.items())


def warn_if_unsupported(effect: Effect) -> None:
    """Name the first point that the data cannot answer."""
    if effect.supported.all():
        return
    frame = effect.to_frame()
    first = frame[~frame["supported"]].iloc[0, : sum(p.shape[1] for p in effect.axes.values())]
    warnings.warn(
        f"The data cannot answer at {(~effect.supported).sum()} of {effect.supported.size} points, "
        f"the first being {describe_point(first)}: few rows lie near it, or only rows with certain "
        "covariates do. Those points have supported=False and wide intervals.",
        OverlapWarning,
        stacklevel=5,
    )
