"""A default fit and curve against gradient-boosted trees averaged over the covariates."""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

import scalekc as kc
from bench.report import table, timed
from scalekc.simulate import DESIGNS

DESIGN = DESIGNS["nonlinear"]
AVERAGED_ROWS = 20_000


def trees(data: dict[str, np.ndarray]) -> tuple[np.ndarray, float]:
    """Return the curve, and the time of the fit alone."""
    inputs = np.column_stack([data["a"], data["x"]])
    model = HistGradientBoostingRegressor(max_iter=500, early_stopping=True, random_state=0)
    seconds, _ = timed(lambda: model.fit(inputs, data["y"]))
    x = data["x"][:AVERAGED_ROWS]
    return np.array(
        [model.predict(np.c_[np.full(len(x), a), x]).mean() for a in DESIGN.grid]
    ), seconds


def compare() -> Iterator[dict[str, object]]:
    for seed in range(100, 103):
        data, truth = DESIGN.sample(10**6, seed), DESIGN.truth(DESIGN.grid)
        ours, effect = timed(
            lambda d=data: kc.DoseResponse(**DESIGN.roles).fit(d).curve(DESIGN.grid)
        )
        theirs, (curve, fitting) = timed(lambda d=data: trees(d))
        yield {
            "Seed": seed,
            "scalekc, s": ours,
            "Trees, s": theirs,
            "Of which fitting": fitting,
            "Ratio": theirs / ours,
            "scalekc RMSE": float(np.sqrt(np.mean(np.square(effect.estimate - truth)))),
            "Trees RMSE": float(np.sqrt(np.mean(np.square(curve - truth)))),
        }


if __name__ == "__main__":
    table(compare())
