"""Default fits on Job Corps and IHDP, beside published figures and known effects."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import scalekc as kc
from bench.report import table


def job_corps(folder: Path) -> None:
    data = pd.read_csv(folder / "jobcorps.csv").query("hours_y1 >= 40")
    model = kc.DoseResponse("hours_y1", "employment_y2", list(data.columns[3:])).fit(data)
    print(model.summary(), model.curve([40, 160, 500, 1000, 1500, 2000]), sep="\n\n")

    published = pd.read_csv(folder / "colangelo_lee_estimates.csv")
    learner, hours, estimate, stderr = published.columns[:4]
    rows = []
    for name, theirs in published.groupby(learner):
        ours = model.curve(theirs[hours].to_numpy()).estimate
        distance = np.abs(ours - theirs[estimate]) / theirs[stderr]
        inside = f"{(distance <= 1.96).sum()} of {len(theirs)}"
        rows.append(
            {"Their learner": name, "Inside their interval": inside, "Largest z": distance.max()}
        )
    table(rows)


def job_corps_mechanisms(folder: Path) -> None:
    data = pd.read_csv(folder / "jobcorps.csv").query("hours_y1 >= 40")
    covariates = list(data.columns[3:])
    others = [name for name in covariates if name != "age"]
    by_age = kc.HeterogeneousResponse("hours_y1", "employment_y2", others, "age").fit(data)
    print(by_age.curve([40, 520], [16, 22]), by_age.contrast([520], 40, [16, 22]), sep="\n\n")

    mediation = kc.Mediation("hours_y1", "arrests_y4", "employment_y2", covariates)
    print(*mediation.fit(data.query("employment_y2 > 0")).decompose([1600], 480), sep="\n\n")

    data = pd.read_csv(folder / "jobcorps_two_period.csv")
    data = data.query("hours_1 + hours_2 > 40 and employment_y3 > 0")
    periods = [[name for name in data if name.startswith(prefix)] for prefix in ("x1_", "x2_")]
    dynamic = kc.DynamicResponse(["hours_1", "hours_2"], "employment_y3", periods).fit(data)
    print(dynamic.summary(), dynamic.curve([[200, 0], [1000, 0], [1000, 300]]), sep="\n\n")


def ihdp(folder: Path) -> None:
    rows = []
    for number, file in enumerate(sorted(folder.glob("ihdp/ihdp_*.csv")), 1):
        data = pd.read_csv(file)
        model = kc.DoseResponse("treatment", "y_factual", [f"x{j}" for j in range(1, 26)]).fit(data)
        with warnings.catch_warnings(category=kc.OverlapWarning, action="ignore"):
            effect = model.contrast([1], 0)
        error = abs(effect.estimate[0] - (data["mu1"] - data["mu0"]).mean())
        rows.append(
            {
                "Replication": number,
                "Error": error,
                "Standard error": effect.stderr[0],
                "Supported": effect.supported[0],
            }
        )
    table(rows)
    print(f"Mean absolute ATE error: {np.mean([row['Error'] for row in rows]):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder described in docs/benchmarks.md")
    folder = parser.parse_args().folder
    job_corps(folder)
    job_corps_mechanisms(folder)
    ihdp(folder)
