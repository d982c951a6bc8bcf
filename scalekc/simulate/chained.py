"""Designs for subgroups, mechanisms and treatments over time."""

from typing import Any

import numpy as np
from scipy.special import expit

from scalekc.arrays import Host
from scalekc.simulate.design import Design


def _abrevaya(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    v, *noise = generator.uniform(-0.5, 0.5, (4, rows))
    x = np.column_stack([1 + 2 * v + noise[0], 1 + 2 * v + noise[1], (v - 1) ** 2 + noise[2]])
    a = (generator.random(rows) < expit((v + x.sum(axis=1)) / 2)).astype(np.int8)
    return {
        "a": a,
        "v": v,
        "x": x,
        "y": a * (v * x.prod(axis=1) + 0.25 * generator.normal(size=rows)),
    }


def _subgroups(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    v, x = generator.normal(size=rows), generator.normal(size=(rows, 4))
    x[:, 0] += 0.6 * v
    a = 0.8 * np.sin(x[:, 0]) + 0.3 * x[:, 1] + generator.normal(size=rows)
    y = np.sin(a) * (1 + 0.5 * v) + 2 * np.sin(x[:, 0]) + 0.4 * a * x[:, 0] + x[:, 1]
    return {"a": a, "v": v, "x": x, "y": y + generator.normal(size=rows)}


def _subgroups_truth(a: Host, v: Host) -> Host:
    a = a[:, None]
    return np.sin(a) * (1 + 0.5 * v) + 2 * np.exp(-0.5) * np.sin(0.6 * v) + 0.24 * a * v


def _front_door(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    hidden, *noise = generator.normal(size=(4, rows))
    a = hidden + noise[0]
    m = a + noise[1]
    return {"a": a, "m": m, "y": np.sin(m) + hidden + 0.5 * noise[2]}


def _mediation(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    x = generator.normal(size=(rows, 3))
    a = 0.6 * np.tanh(x[:, 0]) + generator.normal(size=rows)
    m = 0.6 * a + 0.5 * x[:, 1] + generator.normal(size=rows)
    y = 0.5 * a + np.sin(m) + 0.3 * a * m + 1.5 * np.tanh(x[:, 0]) + generator.normal(size=rows)
    return {"a": a, "m": m, "x": x, "y": y}


def _mediation_truth(a: Host, theirs: Host) -> Host:
    return 0.5 * a[:, None] + np.exp(-0.625) * np.sin(0.6 * theirs) + 0.18 * np.outer(a, theirs)


def _two_periods(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    x1 = generator.normal(size=(rows, 2))
    a1 = 0.6 * np.tanh(x1[:, 0]) + generator.normal(size=rows)
    x2 = 0.7 * a1 + 0.5 * x1[:, 0] + generator.normal(size=rows)
    a2 = 0.7 * np.tanh(x2) - 0.2 * a1 + generator.normal(size=rows)
    y = (
        0.3 * a1
        + np.sin(a2)
        + 2 * np.sin(x2)
        + 0.3 * a2 * x2
        + x1[:, 0]
        + generator.normal(size=rows)
    )
    return {"x1": x1, "a1": a1, "x2": x2, "a2": a2, "y": y}


def _two_periods_truth(plans: Host) -> Host:
    a1, a2 = plans.T
    return 0.3 * a1 + np.sin(a2) + 2 * np.exp(-0.625) * np.sin(0.7 * a1) + 0.21 * a1 * a2


_BACKDOOR = {"treatment": "a", "outcome": "y", "covariates": "x"}
_GRID = np.linspace(-1, 1, 5)

DESIGNS = {
    "abrevaya": Design(
        "Abrevaya's binary treatment, whose effect varies with v",
        _abrevaya,
        _BACKDOOR | {"modifiers": "v"},
        np.array([1]),
        lambda a, v: np.outer(a, v * (1 + 2 * v) ** 2 * (v - 1) ** 2),
        "HeterogeneousResponse",
        np.linspace(-0.4, 0.4, 5),
    ),
    "subgroups": Design(
        "a continuous dose whose curve and confounders vary with v",
        _subgroups,
        _BACKDOOR | {"modifiers": "v"},
        _GRID,
        _subgroups_truth,
        "HeterogeneousResponse",
        _GRID,
    ),
    "front-door": Design(
        "a hidden confounder, and a mediator that carries the whole effect",
        _front_door,
        {"treatment": "a", "outcome": "y", "mediators": "m"},
        np.linspace(-1.5, 1.5, 13),
        lambda a: np.exp(-0.5) * np.sin(a),
        "FrontDoor",
    ),
    "mediation": Design(
        "an effect that passes in part, and nonlinearly, through a mediator",
        _mediation,
        _BACKDOOR | {"mediators": "m"},
        _GRID,
        _mediation_truth,
        "Mediation",
        _GRID,
    ),
    "two-periods": Design(
        "a first dose that moves, nonlinearly, the confounder of a second",
        _two_periods,
        {"treatments": ["a1", "a2"], "outcome": "y", "covariates": ["x1", "x2"]},
        np.array([[a1, a2] for a1 in _GRID for a2 in _GRID]),
        _two_periods_truth,
        "DynamicResponse",
    ),
}
