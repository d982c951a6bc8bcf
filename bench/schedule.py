"""Deep feature IV on the demand design: the published full-batch schedule, against ours."""

import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

import scalekc as kc
from bench.runner import Choice, Job, Rows
from bench.timing import timed
from scalekc.simulate import DESIGNS

DESIGN = DESIGNS["iv-demand"]
EPOCHS, INNER_STEPS, PENALTY = 100, 20, 0.1
FEATURES = {
    "default": kc.Neural(),
    "`n_fits=1`": kc.Neural(n_fits=1),
    "`n_fits=1, max_steps=120`": kc.Neural(n_fits=1, max_steps=120),
}


def _published(data: dict[str, np.ndarray]) -> np.ndarray:
    """Alternate as Xu et al. do, with networks of their sizes, and predict on the grid."""
    import torch

    def network(*sizes: int) -> Any:
        layers = [
            own for size in pairwise(sizes) for own in (torch.nn.Linear(*size), torch.nn.ReLU())
        ]
        module = torch.nn.Sequential(*layers[:-1], torch.nn.BatchNorm1d(sizes[-1]))
        return module, torch.optim.Adam(module.parameters(), 1e-3)

    def columns(table: dict[str, np.ndarray], *names: str) -> Any:
        stacked = [(table[name] - data[name].mean()) / data[name].std() for name in names]
        return torch.tensor(np.column_stack(stacked), dtype=torch.float32)

    def constant(features: Any) -> Any:
        return torch.cat([features, torch.ones(len(features), 1)], dim=1)

    def ridge(design: Any, targets: Any) -> tuple[Any, Any]:
        gram = design.T @ design / len(design) + PENALTY * torch.eye(design.shape[1])
        weights = torch.linalg.solve(gram, design.T @ targets / len(design))
        return weights, (targets - design @ weights).square().sum(
            1
        ).mean() + PENALTY * weights.square().sum()

    def product(left: Any, right: Any) -> Any:
        return (constant(left)[:, :, None] * constant(right)[:, None, :]).flatten(1)

    def descend(optimiser: Any, loss: Any) -> None:
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    torch.manual_seed(0)
    (on_a, for_a), (on_z, for_z), (on_x, for_x) = (
        network(1, 16, 1),
        network(3, 128, 64, 32),
        network(2, 128, 32),
    )
    half, y = (
        len(data["y"]) // 2,
        torch.tensor(data["y"][:, None] - data["y"].mean(), dtype=torch.float32),
    )
    a, z, x = (
        columns(data, "a"),
        columns(data, "z", "time", "customer"),
        columns(data, "time", "customer"),
    )

    def predicted() -> Any:
        with torch.no_grad():
            first, second = (constant(on_z(own)) for own in (z[:half], z[half:]))
        return second @ ridge(first, on_a(a[:half]))[0]

    for _ in range(EPOCHS):
        targets = on_a(a[:half]).detach()
        for _ in range(INNER_STEPS):
            descend(for_z, ridge(constant(on_z(z[:half])), targets)[1])
        expected = predicted().detach()
        for _ in range(INNER_STEPS):
            descend(for_x, ridge(product(expected, on_x(x[half:])), y[half:])[1])
        descend(for_a, ridge(product(predicted(), on_x(x[half:]).detach()), y[half:])[1])
    with torch.no_grad():
        for module in (on_a, on_z, on_x):
            module.eval()
        weights, _ = ridge(product(predicted(), on_x(x[half:])), y[half:])
        at_grid = product(
            on_a(columns(DESIGN.grid, "a")), on_x(columns(DESIGN.grid, "time", "customer"))
        )
        return data["y"].mean() + (at_grid @ weights).numpy()[:, 0]


def schedule(seed: int) -> Rows:
    data, truth = DESIGN.sample(10**4, seed), DESIGN.truth(DESIGN.grid)

    def ours(features: kc.Neural) -> np.ndarray:
        model = kc.InstrumentalResponse(**DESIGN.roles, features=features)
        with warnings.catch_warnings(category=kc.OverlapWarning, action="ignore"):
            return model.fit(data).predict(DESIGN.grid).estimate

    runs = {"published": timed(lambda: _published(data))}
    runs |= {name: timed(partial(ours, features)) for name, features in FEATURES.items()}
    return [
        {
            "Training": name,
            "Seconds": seconds,
            "Published / that": runs["published"][0] / seconds,
            "MSE": np.mean(np.square(estimate - truth)),
        }
        for name, (seconds, estimate) in runs.items()
    ]


def jobs(choice: Choice) -> Iterator[Job]:
    for seed in range(3000, 3000 + (choice.seeds or 5)) if find_spec("torch") else ():
        yield Job(schedule, {"seed": seed})


def tables(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    runs = frame.groupby("Training", sort=False)
    medians = runs[["Seconds", "Published / that", "MSE"]].median()
    yield medians.assign(**{"Worst MSE": runs["MSE"].max()}).reset_index()
