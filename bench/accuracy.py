"""Error and coverage of default fits. Each suite takes about 10 minutes on two cores."""

import argparse
import multiprocessing
import os
import warnings
from collections.abc import Iterator

import numpy as np

import scalekc as kc
from bench.queries import queries
from bench.report import table
from scalekc.simulate import DESIGNS

FIRST_SEED = 2000
SUITES = {
    "main": (["colangelo-lee", "nonlinear"], {10**3: 150, 10**4: 40, 10**6: 10}),
    "awkward": (
        ["categories", "binary-outcome", "kink", "rotated", "skewed"],
        {10**3: 100, 10**4: 25, 10**5: 5, 10**6: 5},
    ),
    "chained": (
        ["treated", "abrevaya", "subgroups", "front-door", "mediation", "two-periods"],
        {10**4: 10, 10**6: 2},
    ),
}


def run(case: tuple[str, int, int]) -> dict[str, tuple[float, ...]]:
    name, rows, seed = case
    design, scores = DESIGNS[name], {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", kc.ScalekcWarning)
        model = getattr(kc, design.estimator)(**design.roles).fit(design.sample(rows, seed))
        for label, query, truth in queries(name, seed):
            effect = query(model)
            scores[label] = (
                np.mean(np.square(effect.estimate - truth)),
                np.mean(effect.upper - effect.lower) / 2,
                np.mean((effect.lower <= truth) & (truth <= effect.upper)),
                np.all((effect.band_lower <= truth) & (truth <= effect.band_upper)),
                bool(caught),
            )
    return scores


def cells(names: list[str], runs: dict[int, int], first_seed: int) -> Iterator[dict[str, object]]:
    os.environ["SLURM_CPUS_PER_TASK"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # one core each
    sizes = [(name, rows) for name in names for rows in runs]
    cases = [(name, rows, first_seed + at) for name, rows in sizes for at in range(runs[rows])]
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = pool.imap(run, cases)
        for _, rows in sizes:
            scores = [next(results) for _ in range(runs[rows])]
            for label in scores[0]:
                error, width, pointwise, band, warned = np.mean([s[label] for s in scores], axis=0)
                yield {
                    "Design": label,
                    "Rows": f"{rows:,}",
                    "Runs": len(scores),
                    "RMSE": error**0.5,
                    "Half-width / RMSE": f"{width / error**0.5:.1f}",
                    "Intervals cover": f"{pointwise:.0%}",
                    "Bands cover": f"{band:.0%}",
                    "Warned": f"{warned:.0%}",
                }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, help="in place of the suite's")
    parser.add_argument("--times", type=int, default=1, help="multiply the numbers of runs")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    names, runs = SUITES[options.suite]
    runs = {rows: count * options.times for rows, count in runs.items()}
    table(cells(options.designs or names, runs, options.first_seed))
