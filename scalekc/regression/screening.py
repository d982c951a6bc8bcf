"""Cheap tests of which columns matter, to start the kernel search near a good optimum."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scalekc.arrays import Cholesky, Host


@dataclass(frozen=True)
class Screen:
    """Linear and quadratic signals of each column.

    Attributes
    ----------
    strength
        Each column's largest chi-square statistic, over what chance would give.
    slopes, curvature
        The average gradient and Hessian of the strongest output, estimated by moments.
    """

    strength: Host
    slopes: Host
    curvature: Host

    @classmethod
    def of(cls, inputs: Host, targets: Host, weights: Host, count: float) -> Self:
        """Screen the columns, on rows that are worth ``count`` independent ones."""
        width = inputs.shape[1]
        inputs = inputs - weights @ inputs
        spread = np.sqrt(weights @ np.square(inputs)) + 1e-6
        inputs /= spread
        weighted = inputs * weights[:, None]
        inverse = Cholesky(weighted.T @ inputs, (width + 1) / count).inverse()
        targets = targets - weights @ targets
        slopes = inverse @ (weighted.T @ targets)
        residuals = targets - inputs @ slopes
        noise = weights @ np.square(residuals) + 1e-12
        linear = count * np.square(slopes) / noise / inverse.diagonal()[:, None]
        strength = linear.max(axis=1) / (2 * np.log(width * targets.shape[1] + 8))

        squares = np.square(inputs)
        leading = np.argsort(-linear.sum(axis=0))[:3]
        for output in leading[::-1]:
            residual = residuals[:, output]
            curvature = weighted.T @ (inputs * residual[:, None])
            variance = squares.T @ (squares * (weights * residual**2)[:, None]) + 1e-12
            quadratic = count * np.square(curvature) / variance
            strength = np.maximum(strength, quadratic.max(axis=1) / (2 * np.log(width**2 + 8)))
        return cls(strength, slopes[:, leading[0]] / spread, curvature / np.outer(spread, spread))
