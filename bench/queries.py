"""What is asked of each design's model, and the true answer."""

from collections.abc import Callable, Iterator
from operator import methodcaller

import numpy as np
from scipy.stats import norm

from scalekc.simulate import DESIGNS

RECEIVED, SHIFT = 0.8, 0.4
CDF_DOSES, CDF_VALUES = np.array([-0.5, 0, 0.5]), np.array([-1.5, -0.5, 0.5, 1.5])


def shifted_covariates(seed: int) -> np.ndarray:
    return np.random.default_rng([seed, 1]).normal(SHIFT, 0.8, 200_000)


def queries(name: str, seed: int) -> Iterator[tuple[str, Callable, np.ndarray]]:
    """Yield a label, a function from a fitted model to an effect, and the truth."""
    design = DESIGNS[name]
    if name != "treated":
        yield (
            name,
            methodcaller(design.query, *design.points, **design.keywords),
            design.truth(*design.points),
        )
        return
    grid, population = design.grid, {"x": shifted_covariates(seed)}
    law = norm(CDF_DOSES[:, None] ** 2, np.hypot(CDF_DOSES[:, None] + 1, 1))
    yield "received", lambda m: m.curve(grid, received=RECEIVED), design.truth(grid, RECEIVED / 2)
    yield "population", lambda m: m.curve(grid, population=population), design.truth(grid, SHIFT)
    yield "cdf", lambda m: m.cdf(CDF_DOSES, CDF_VALUES), law.cdf(CDF_VALUES)
