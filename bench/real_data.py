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
    ihdp(folder)
