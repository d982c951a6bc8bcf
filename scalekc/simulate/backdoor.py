"""Designs in which every confounder is observed."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from scalekc.simulate.design import Design

_ROLES = {"treatment": "a", "outcome": "y", "covariates": "x"}


def _nonlinear(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    x = generator.normal(size=(rows, 10))
    confounder = np.sin(1.5 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2] + np.tanh(x[:, 3] + x[:, 4])
    a = 0.7 * confounder + generator.normal(size=rows)
    y = np.sin(2 * a) + 0.5 * a + 2 * confounder + 0.5 * a * x[:, 0]
    y += np.cos(x[:, 5]) - np.exp(-0.5) + generator.normal(size=rows)
    return {"a": a, "x": x, "y": y}


def _colangelo_lee(
    generator: np.random.Generator, rows: int, binary: bool = False
) -> dict[str, Any]:
    innovations = generator.normal(size=(rows, 101))
    x = (innovations[:, :-1] + innovations[:, 1:]) / np.sqrt(2)
    index = x @ np.arange(1, 101) ** -2.0
    a = ndtr(3 * index) + 0.75 * generator.normal(size=rows)
    a = (a > 0).astype(np.int8) if binary else a
    y = 1.2 * a + 1.2 * index + a**2 + a * x[:, 0] + generator.normal(size=rows)
    return {"a": a, "x": x, "y": y}


def _treated(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    x, *noise = generator.normal(size=(3, rows))
    a = x + noise[0]
    return {"a": a, "x": x, "y": a**2 + a * x + x + noise[1]}


DESIGNS = {
    "nonlinear": Design(
        "a wavy curve, confounded nonlinearly by five of ten covariates",
        _nonlinear,
        _ROLES,
        np.linspace(-1.5, 1.5, 21),
        lambda a: np.sin(2 * a) + 0.5 * a,
    ),
    "colangelo-lee": Design(
        "Colangelo and Lee's quadratic curve, with 100 correlated covariates",
        _colangelo_lee,
        _ROLES,
        np.linspace(0, 1, 11),
        lambda a: 1.2 * a + a**2,
    ),
    "treated": Design(
        "an effect that depends on the dose received, for received=, population= and cdf",
        _treated,
        _ROLES,
        np.linspace(-1, 1, 9),
        lambda a, mean_covariate=0: a**2 + (a + 1) * mean_covariate,
    ),
    "colangelo-lee-binary": Design(
        "the same with a binary treatment",
        lambda generator, rows: _colangelo_lee(generator, rows, binary=True),
        _ROLES,
        np.array([0, 1]),
        lambda a: 2.2 * a,
    ),
}
