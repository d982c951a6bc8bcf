"""Back-door designs with the features that make real tables hard. No default was set on them."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from scalekc.arrays import Host
from scalekc.simulate.design import Design

_ROLES = {"treatment": "a", "outcome": "y", "covariates": "x"}
_GRID = np.linspace(-1.5, 1.5, 21)

_ROTATION = np.linalg.qr(np.random.default_rng(12).normal(size=(12, 12)))[0]
_SHARES = 1 / np.arange(3, 53) / np.sum(1 / np.arange(3, 53))
_EFFECTS = np.random.default_rng(50).normal(size=(3, 50))
_EFFECTS -= (_EFFECTS @ _SHARES)[:, None]
_LABELS = np.array([f"region {number}" for number in range(50)], dtype=np.dtypes.StringDType())


def _rotated(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    z = generator.normal(size=(rows, 12))
    confounder = (
        np.cos(1.5 * z[:, 0]) - np.exp(-1.125) + 0.4 * z[:, 1] * z[:, 2] + 0.6 * np.tanh(z[:, 3])
    )
    a = 0.8 * confounder + 0.9 * generator.normal(size=rows)
    y = a - 0.3 * a**2 + 1.5 * confounder + 0.4 * a * z[:, 3] + generator.normal(size=rows)
    return {"a": a, "x": z @ _ROTATION, "y": y}


def _skewed(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    income, shock = generator.lognormal(0, 1.2, rows), generator.standard_t(3, rows)
    visits, unused = generator.gamma(2, size=rows), generator.pareto(2.5, (rows, 3))
    a = income**0.25 * np.exp(0.2 * np.tanh(shock)) * generator.gamma(3, 1 / 3, rows)
    y = 2 * np.log1p(a) + 0.8 * np.log(income) + 0.4 * shock + 0.3 * (visits - 2) * a / (1 + a)
    y += (0.5 + 0.4 * np.log1p(a)) * generator.standard_t(4, rows)
    return {"a": a, "x": np.column_stack([income, shock, visits, unused]), "y": y}


def _categories(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    level, x = generator.choice(50, rows, p=_SHARES), generator.normal(size=(rows, 4))
    shared, own, slope = _EFFECTS[:, level]
    a = 0.5 * shared + 0.5 * np.tanh(x[:, 0]) + generator.normal(size=rows)
    y = np.tanh(1.5 * a) + shared + 0.5 * own + 0.2 * a * slope + x[:, 0] + 0.3 * own * x[:, 1]
    return {"a": a, "x": x, "region": _LABELS[level], "y": y + generator.normal(size=rows)}


def _binary_outcome(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    x = generator.normal(size=(rows, 6))
    confounder = 0.6 * x[:, 0] + 0.4 * (x[:, 1] ** 2 - 1)
    a = 0.7 * np.tanh(confounder) + generator.normal(size=rows)
    return {"a": a, "x": x, "y": generator.random(rows) < ndtr(np.sin(1.3 * a) - 0.3 + confounder)}


def _binary_outcome_truth(a: Host) -> Host:
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    index = np.sin(1.3 * np.asarray(a))[..., None] - 0.3 + 0.4 * (nodes**2 - 1)
    return ndtr(index / np.hypot(1, 0.6)) @ weights / weights.sum()


def _kink_truth(a: Host) -> Host:
    return 1.5 * np.maximum(a - 0.45, 0) - 0.3 * a


def _kink(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    x = generator.normal(size=(rows, 5))
    confounder = 0.7 * x[:, 0] + np.sin(x[:, 1] - x[:, 2])
    a = 0.6 * confounder + generator.normal(size=rows)
    y = _kink_truth(a) + confounder + 0.3 * a * x[:, 3] + generator.normal(size=rows)
    return {"a": a, "x": x, "y": y}


DESIGNS = {
    "rotated": Design(
        "confounders that act through random combinations of 12 columns",
        _rotated,
        _ROLES,
        _GRID,
        lambda a: a - 0.3 * a**2,
    ),
    "skewed": Design(
        "skewed, heavy-tailed covariates, doses and noise",
        _skewed,
        _ROLES,
        np.linspace(0.25, 2.5, 21),
        lambda a: 2 * np.log1p(a),
    ),
    "categories": Design(
        "a text confounder with 50 levels of unequal size",
        _categories,
        _ROLES | {"covariates": ["x", "region"]},
        _GRID,
        lambda a: np.tanh(1.5 * a),
    ),
    "binary-outcome": Design(
        "a yes-or-no outcome", _binary_outcome, _ROLES, _GRID, _binary_outcome_truth
    ),
    "kink": Design("a curve with a corner on the grid", _kink, _ROLES, _GRID, _kink_truth),
}
