"""The published recipe: median lengthscales, leave-one-out penalties and a centred outcome.

Kernel matrices are factorised at their first 1,200 rows. That is exact at 1,000 rows, and close at
10,000 for kernels this wide. The ``costs`` suite times the dense form.
"""

from math import prod

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import euclidean_distances

from bench.queries import CDF_DOSES, CDF_VALUES, RECEIVED, shifted_covariates
from scalekc.simulate import DESIGNS

RANK = 1200
PENALTIES = np.logspace(-7, -1, 13)


class Block:
    """The kernel of one variable."""

    def __init__(self, values: np.ndarray) -> None:
        is_discrete = values.dtype.kind in "ibT"
        values = np.unique(values, return_inverse=True)[1] if values.dtype.kind == "T" else values
        self.values = values.reshape(len(values), -1).astype(float)
        first = self.values[:1000]
        self.scale = 1e-3 if is_discrete else np.median(euclidean_distances(first, squared=True))
        self.own = self(self.values)

    def __call__(self, points: object) -> np.ndarray:
        """Return the kernel between points and the first rows."""
        points = np.reshape(points, (-1, self.values.shape[1]))
        return np.exp(-euclidean_distances(points, self.values[:RANK], squared=True) / self.scale)


def features(*blocks: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return whitened features of a product kernel, and the map to them from kernel columns."""
    columns = prod(block.own for block in blocks)
    values, vectors = np.linalg.eigh(columns[:RANK])
    basis = vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9])
    return columns @ basis, basis


def smoother(blocks: list[Block], tuned_on: np.ndarray) -> np.ndarray:
    """Return the matrix that maps targets to coefficients, at the best leave-one-out penalty."""
    design, basis = features(*blocks)
    energy, rotation = np.linalg.eigh(design.T @ design)
    design, rows = design @ rotation, len(design)
    moment, squares = design.T @ tuned_on, np.square(design)

    def loss(penalty: float) -> float:
        shrink = 1 / (energy + rows * penalty)
        residuals = tuned_on - design @ (shrink[:, None] * moment)
        return np.mean(np.square(residuals / (1 - squares @ shrink)[:, None]))

    return basis @ rotation / (energy + rows * min(PENALTIES, key=loss)) @ design.T


def _two_stages(k: dict[str, Block], centred: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return kernel IV or, given an outcome proxy, KPV, with the rows split in two."""
    half, own = len(centred) // 2, k.get("w", k["a"])
    sources = features(k["z"], *[k["a"]] * ("w" in k))[0]
    targets, basis = features(own)
    first = RidgeCV(half * PENALTIES, fit_intercept=False).fit(sources[:half], targets[:half])
    predicted = first.predict(sources[half:])
    if "w" not in k:
        second = RidgeCV(half * PENALTIES, fit_intercept=False).fit(predicted, centred[half:])
        return second.predict(own(grid) @ basis)
    doses, basis = features(k["a"])
    values, vectors = np.linalg.eigh(predicted @ predicted.T * (doses[half:] @ doses[half:].T))
    inverses = (vectors / (values + half * penalty) for penalty in PENALTIES)
    duals = [
        (own @ (vectors.T @ centred[half:]), np.sum(own * vectors, axis=1)) for own in inverses
    ]
    dual, _ = min(duals, key=lambda pair: np.mean(np.square(pair[0] / pair[1])))
    return k["a"](grid) @ basis @ doses[half:].T @ (dual * (predicted @ targets.mean(axis=0)))


def estimates(name: str, data: dict[str, np.ndarray], seed: int) -> list[np.ndarray]:
    """Answer the design's queries, in the order of `bench.queries`."""
    design, mean = DESIGNS[name], data["y"].mean()
    grid = design.points[0]
    k = {key: Block(values) for key, values in data.items() if key != "y"}
    if "z" in k:
        return [mean + _two_stages(k, data["y"] - mean, grid)]
    outcome = smoother(list(k.values()), (data["y"] - mean)[:, None])
    alpha = outcome @ (data["y"] - mean)

    def embedding(of: str, *given: str) -> np.ndarray:
        return smoother([k[key] for key in given], features(k[of])[0][:, -100:])

    if name == "treated":
        doses, x = k["a"](grid) * alpha, k["x"].own
        treated = k["a"](RECEIVED)[0] @ embedding("x", "a") @ x
        below = data["y"][:, None] <= CDF_VALUES
        cdf = k["a"](CDF_DOSES) * x.mean(axis=0) @ outcome @ (below - below.mean(axis=0))
        others = k["x"](shifted_covariates(seed)[:20_000]).mean(axis=0)
        return [mean + doses @ treated, mean + doses @ others, below.mean(axis=0) + cdf]
    if design.estimator == "DoseResponse":
        others = prod(block.own for key, block in k.items() if key != "a")
        return [mean + k["a"](grid) @ (alpha * others.mean(axis=0))]
    if "v" in k:
        at = k["v"](design.second_grid)
        return [mean + k["a"](grid) * alpha @ (at * (at @ embedding("x", "v") @ k["x"].own)).T]
    if design.estimator == "FrontDoor":
        mediator = k["a"](grid) @ embedding("m", "a") @ k["m"].own
        theirs = k["a"](design.keywords["received"]) if design.keywords else k["a"].own
        return [mean + mediator @ (alpha * theirs.mean(axis=0))]
    dose, between, background = ("a", "m", "x") if name == "mediation" else ("a1", "x2", "x1")
    paired = k[background].own.T @ k[background].own / len(data["y"])
    passage = embedding(between, dose, background) @ k[between].own * paired
    if name == "mediation":
        return [mean + k["a"](grid) * alpha @ (k["a"](design.second_grid) @ passage).T]
    first, second = k["a1"](grid[:, 0]), k["a2"](grid[:, 1])
    return [mean + (first * second * (first @ passage)) @ alpha]
