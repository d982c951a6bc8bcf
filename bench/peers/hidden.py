"""Baselines for the designs with instruments, proxies and logged transitions."""

from functools import partial

import numpy as np
from sklearn.tree import DecisionTreeRegressor

import scalekc as kc
from scalekc.simulate import DESIGNS
from scalekc.simulate.sprites import SIDE

Data = dict[str, np.ndarray]
LEAVES = 4000
SWEEPS_PER_TREE, TREES = 150, 4


def plain_regression(name: str, data: Data, seed: int) -> list[np.ndarray]:
    """Adjust for the observed covariates, and ignore the hidden confounder."""
    design = DESIGNS[name]
    if design.query == "curve":
        model = kc.DoseResponse("a", "y", design.roles.get("covariates")).fit(data)
        return [model.curve(design.grid).estimate]
    inputs, grid = (np.column_stack([t[key] for key in design.grid]) for t in (data, design.grid))
    return [kc.KernelRidge().fit(inputs, data["y"]).predict(grid)]


def plain_network(name: str, data: Data, seed: int) -> list[np.ndarray]:
    """Regress the outcome on the picture alone, with the default network."""
    model = kc.DoseResponse("a", "y", None, features=kc.Neural(n_fits=1), debias=False).fit(data)
    return [model.curve(*DESIGNS[name].points).estimate]


def kernels(name: str, data: Data, seed: int, side: int = SIDE) -> list[np.ndarray]:
    """Fit the default kernels to the pictures, averaged down to some size."""

    def shrunk(array: np.ndarray) -> np.ndarray:
        shape = len(array), side, SIDE // side, side, SIDE // side
        return array.reshape(shape).mean(axis=(2, 4)) if array.ndim == 3 else array

    design = DESIGNS[name]
    model = getattr(kc, design.estimator)(**design.roles)
    model.fit({key: shrunk(array) for key, array in data.items()})
    keywords = {key: shrunk(array) for key, array in design.keywords.items()}
    return [model.curve(shrunk(*design.points), **keywords).estimate]


coarse_kernels = partial(kernels, side=16)


def fitted_q(name: str, data: Data, seed: int) -> list[np.ndarray]:
    """Fitted Q evaluation with a regression tree, whose leaves are refitted between regrowths."""
    design = DESIGNS[name]
    policy, carried = design.roles["policy"], design.roles["discount"] * ~data["end"]
    inputs = np.column_stack([data["state"], data["action"]])

    def leaves_of(tree: DecisionTreeRegressor, states: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [tree.apply(np.c_[states, np.full(len(states), a)]) for a in range(3)]
        )

    chances = policy({"state": data["next"]})
    # Any uneven target splits the first tree finely enough for values to spread.
    targets = data["reward"] + np.sin(inputs / (inputs.std(axis=0) + 1e-9)).sum(axis=1)
    for _ in range(TREES):
        tree = DecisionTreeRegressor(max_leaf_nodes=LEAVES, min_samples_leaf=5, random_state=0)
        own = tree.fit(inputs[:200_000], targets[:200_000]).apply(inputs)
        following, counts = leaves_of(tree, data["next"]), np.maximum(np.bincount(own), 1)
        for _ in range(SWEEPS_PER_TREE):
            values = np.bincount(own, targets) / counts
            targets = data["reward"] + carried * np.einsum("ij,ij->i", chances, values[following])
    starts = values[leaves_of(tree, design.grid["state"])]
    return [np.sum(policy(design.grid) * starts, axis=1).mean(keepdims=True)]
