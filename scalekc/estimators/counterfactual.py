"""The whole law of the outcome under each dose."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from scalekc.arrays import Host
from scalekc.data.encoding import Numbers
from scalekc.data.points import MAX_POINTS
from scalekc.errors import InputError
from scalekc.estimators.points import Axis
from scalekc.inference.answer import Answer
from scalekc.inference.distribution import Thresholds
from scalekc.inference.effect import LIMITS, Effect
from scalekc.regression.chain import Chain, Support

_IGNORANCE = 0.5
# This scales the correction's prior deviation to that ignorance, however small the noise is.
_THIN_ERROR = 0.7
_QUARTILES = (0.1, 0.25, 0.5, 0.75, 0.9)


@dataclass(frozen=True)
class Counterfactual:
    """A dose-response curve for each of the indicators 1{Y ≤ threshold}."""

    chain: Chain
    thresholds: Thresholds
    outcome: Numbers
    unresolved: float

    def cdf(self, doses: Axis, values: Any, level: float) -> Effect:
        """Return the probability of an outcome at most each value."""
        outcome = self.outcome
        values = _vector(
            self.thresholds.values * outcome.scale + outcome.mean if values is None else values,
            doses,
            "values",
        )
        points = np.tile((values - outcome.mean) / outcome.scale, (len(doses.frame), 1))
        axes = {doses.name: doses.frame, "value": pd.DataFrame({outcome.name: values})}
        label = f"chance of at most this {outcome.name}"
        return self._answer(doses, points).effect(axes, label, level)

    def quantiles(self, doses: Axis, probabilities: Any, level: float) -> Effect:
        """Invert the distribution function, and its intervals with it."""
        chances = _vector(
            _QUARTILES if probabilities is None else probabilities, doses, "probabilities"
        )
        if not ((chances > 0) & (chances < 1)).all():
            raise InputError("probabilities must lie strictly between 0 and 1.")
        estimates, wanted = self._estimates(doses)[0], np.tile(chances, (len(doses.frame), 1))
        axes = {doses.name: doses.frame, "probability": pd.DataFrame({"probability": chances})}
        points = self.thresholds.quantiles(estimates, wanted)
        effect = self._answer(doses, points).effect(axes, f"quantile of {self.outcome.name}", level)

        def inverted(bound: Host) -> Host:
            encoded = self.thresholds.quantiles(estimates, wanted + bound - effect.estimate)
            return encoded * self.outcome.scale + self.outcome.mean

        names = ("estimate", *LIMITS)
        bounds: dict[str, Any] = {name: inverted(getattr(effect, name)) for name in names}
        spread = inverted(effect.estimate + effect.stderr) - inverted(
            effect.estimate - effect.stderr
        )
        return replace(effect, stderr=spread / 2, **bounds)

    def _estimates(self, doses: Axis) -> tuple[Host, Host]:
        """Return the (doses, thresholds) estimates, and each bucket's influence on them."""
        each = [
            self.chain.estimate([doses.values], at) for at in range(len(self.thresholds.values))
        ]
        values, influence = (
            np.stack([getattr(e, name) for e in each], -1) for name in ("value", "influence")
        )
        return values + self.thresholds.shares, influence

    def _answer(self, doses: Axis, points: Host) -> Answer:
        """Read each dose's distribution function at its own row of encoded points."""
        thresholds, (estimates, influence) = self.thresholds, self._estimates(doses)
        mixings = [thresholds.mixing(own) for own in points]
        smooth = np.concatenate(
            [thresholds.cdf(e[None], own)[0] for e, own in zip(estimates, points, strict=True)]
        )
        straight = np.concatenate(
            [e @ mixing for e, mixing in zip(estimates, mixings, strict=True)]
        )
        support, (link,) = self.chain.support([doses.values]), self.chain.links
        # Indicators do not extrapolate as a mean does, so thinly covered rows leave a bias.
        thin = _THIN_ERROR * np.repeat(link.uncorrected(doses.values), points.shape[1])
        # Where the two readings between thresholds differ, neither is sure.
        doubt = np.hypot(thin, (smooth - straight) / 2)
        return Answer(
            smooth,
            np.hstack([influence[:, at] @ mixing for at, mixing in enumerate(mixings)]),
            link.buckets,
            Support(*(np.repeat(part, points.shape[1]) for part in vars(support).values())),
            _IGNORANCE,
            np.hypot(self.unresolved, doubt / _IGNORANCE),
        )


def as_chances(effect: Effect) -> Effect:
    """Keep the intervals between 0 and 1."""
    return replace(effect, **{name: np.clip(getattr(effect, name), 0, 1) for name in LIMITS})


def _vector(given: Any, doses: Axis, name: str) -> Host:
    try:
        vector = np.atleast_1d(np.asarray(given, float))
    except (TypeError, ValueError):
        vector = np.array([np.nan])
    if (
        vector.ndim > 1
        or not np.isfinite(vector).all()
        or not 0 < len(vector) * len(doses.frame) <= MAX_POINTS
    ):
        raise InputError(
            f"{name} must be a list of finite numbers, with at most {MAX_POINTS:,} points in all."
        )
    return vector
