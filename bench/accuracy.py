"""Error and coverage of default fits. All designs and sizes take half an hour on two cores."""

import argparse
import multiprocessing
import os
import warnings
from collections.abc import Iterator
from itertools import product

import numpy as np

import scalekc as kc
from bench.report import table
from scalekc.simulate import DESIGNS

RUNS = {10**3: 200, 10**4: 40, 10**5: 10, 10**6: 10}
FIRST_SEED = 1000
CURVES = ["colangelo-lee", "nonlinear", "rotated", "skewed", "categories", "binary-outcome", "kink"]


def run(name: str, rows: int, seed: int) -> tuple[float, ...]:
    design = DESIGNS[name]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", kc.ScalekcWarning)
        model = getattr(kc, design.estimator)(**design.roles).fit(design.sample(rows, seed))
        effect = model.curve(*design.points)
    truth = design.truth(*design.points)
    return (
        np.mean(np.square(effect.estimate - truth)),
        np.mean(effect.upper - effect.lower) / 2,
        np.mean((effect.lower <= truth) & (truth <= effect.upper)),
        np.all((effect.band_lower <= truth) & (truth <= effect.band_upper)),
        bool(caught),
    )


def cells(names: list[str], sizes: list[int], first_seed: int) -> Iterator[dict[str, object]]:
    os.environ["SLURM_CPUS_PER_TASK"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # one core each
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name, rows in product(names, sizes):
            cases = [(name, rows, first_seed + number) for number in range(RUNS[rows])]
            error, width, pointwise, band, warned = np.mean(pool.starmap(run, cases, 1), axis=0)
            yield {
                "Design": name,
                "Rows": f"{rows:,}",
                "Runs": len(cases),
                "RMSE": error**0.5,
                "Half-width / RMSE": f"{width / error**0.5:.1f}",
                "Intervals cover": f"{pointwise:.0%}",
                "Bands cover": f"{band:.0%}",
                "Warned": f"{warned:.0%}",
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=CURVES)
    parser.add_argument("--rows", nargs="+", type=int, choices=RUNS, default=list(RUNS))
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    table(cells(options.designs, options.rows, options.first_seed))
