"""What the chained estimators cost, beside the dense recipe and a DoseResponse fit."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist

import scalekc as kc
from bench.report import in_fresh_process, table, timed
from scalekc.data.zarr_writer import write_store
from scalekc.simulate import DESIGNS

NAMES = ["nonlinear", "subgroups", "front-door", "mediation", "two-periods"]


def dense_outcome_regression(rows: int) -> None:
    """Tune the recipe's first regression, which is only part of each dense estimator's work."""
    data = DESIGNS["mediation"].sample(rows)
    points = np.column_stack([data["a"], data["m"], data["x"]])
    gram = np.exp(-cdist(points, points, "sqeuclidean") / 8)
    for penalty in np.geomspace(5e-5, 1e-2, 6):
        shifted = gram.copy()
        shifted.flat[:: rows + 1] += rows * penalty
        lower, _ = scipy.linalg.lapack.dpotrf(shifted.T, lower=1, overwrite_a=1)
        inverse, _ = scipy.linalg.lapack.dtrtri(lower, lower=1, overwrite_c=1)
        np.mean(
            np.square(inverse.T @ (inverse @ data["y"]) / np.einsum("ij,ij->j", inverse, inverse))
        )


def fit(name: str, data: object) -> object:
    return getattr(kc, DESIGNS[name].estimator)(**DESIGNS[name].roles).fit(data)


def surface(name: str, model: object) -> float:
    """Time a query of 50 × 50 points."""
    axis = np.linspace(-1, 1, 50)
    if name == "two-periods":
        return timed(lambda: model.curve(np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2)))[0]
    points = (axis, axis) if DESIGNS[name].second_grid is not None else (np.linspace(-1, 1, 2500),)
    return timed(lambda: model.curve(*points))[0]


def costs() -> Iterator[dict[str, object]]:
    dense, plain = timed(lambda: dense_outcome_regression(10**4))[0], None
    for name in NAMES:
        small, large = (DESIGNS[name].sample(rows, seed=100) for rows in (10**4, 10**6))
        short = timed(lambda n=name, data=small: fit(n, data))[0]
        long, model = timed(lambda n=name, data=large: fit(n, data))
        plain = plain or long
        yield {
            "Estimator": DESIGNS[name].estimator,
            "10⁴ rows, s": short,
            "Dense / that": dense / short,
            "10⁶ rows, s": long,
            "Per regression / DoseResponse": long / len(model.chain_.links) / plain,
            "2,500 points, s": surface(name, model),
        }


def _fit_store(name: str, path: Path) -> None:
    fit(name, path)


if __name__ == "__main__":
    table(costs())
    with tempfile.TemporaryDirectory() as folder:
        write_store(Path(folder, "rows"), DESIGNS["two-periods"].blocks(10**7, seed=100))
        seconds, peak = in_fresh_process(_fit_store, "two-periods", Path(folder, "rows"))
        print(f"DynamicResponse at 10⁷ rows from Zarr: {seconds:.0f} s, {peak:.2f} GB")
