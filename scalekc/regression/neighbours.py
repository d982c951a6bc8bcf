"""Structure that a fit has missed, seen as agreement between neighbouring rows' residuals."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from scalekc.arrays import Host
from scalekc.data.block import Block
from scalekc.kernels.factor import Factor

_MOST_DIMENSIONS = 8


def neighbour_covariance(
    block: Block, factors: Sequence[Factor], own: Host, theirs: Host
) -> tuple[Host, Host]:
    """Return, for each column, the mean of ``own`` times the nearest row's ``theirs``.

    Distance is measured in the factors' coordinates. The standard errors come second.
    """
    points = np.hstack([factor.coordinates(block.values) for factor in factors])
    points -= points.mean(axis=0)
    energy, directions = np.linalg.eigh(points.T @ points)
    points = points @ directions[:, energy > 1e-3 * energy[-1]][:, -_MOST_DIMENSIONS:]
    # A random last coordinate pairs equal points at random, and not all with the same one.
    ties = 1e-4 * (energy[-1] / len(points)) ** 0.5 * np.random.default_rng(0).random(len(points))
    points = np.column_stack([points, ties])
    nearest = KDTree(points).query(points, k=[2], eps=1)[1][:, 0]
    # Rows of one cluster agree for other reasons.
    weights = np.sqrt(block.weights * block.weights[nearest]) * (
        block.groups != block.groups[nearest]
    )
    terms = own * theirs[nearest] * (weights / (weights.sum() + 1e-300))[:, None]
    return terms.sum(axis=0), np.linalg.norm(terms, axis=0)
