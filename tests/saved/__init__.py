"""Models of format version 1, with the answers that they gave when they were saved.

Never write them again: they prove that users' files still open. `MODELS` says how they were made.
"""

import numpy as np
import pandas as pd

import scalekc as kc
from scalekc.simulate import DESIGNS


def _design(name, query, **options):
    design = DESIGNS[name]

    def fit():
        return getattr(kc, design.estimator)(**design.roles | options).fit(design.sample(20))

    return fit, query


def _labelled():
    data = pd.DataFrame(DESIGNS["treated"].sample(20))
    data["a"], data["day"] = pd.qcut(data["a"], 2), pd.date_range("2024-01-01", periods=20)
    return kc.DoseResponse("a", "y", data.columns[[1, 3]], **_FEW).fit(data)


def _steered():
    state, action, noise = np.random.default_rng(0).normal(size=(3, 20))
    data = {"s": state, "a": action, "r": state, "n": noise, "then": -noise}
    return kc.PolicyValue("s", "a", "r", "n", None, "then", 0.5, **_FEW).fit(data)


def _pictured():
    data = DESIGNS["treated"].sample(200) | {"x": _PICTURES, "v": np.arange(200)}
    data["y"] = data["y"] > 1
    return kc.DoseResponse("a", "y", ["x", "v"], features=kc.Neural(None, 1, max_steps=1)).fit(data)


def _regression(kind):
    rows = pd.DataFrame(DESIGNS["treated"].sample(20))
    model = kind(
        kernel=kc.Matern(1.5, {"a": 1, "x": 2}), features=kc.Nystrom(centers=rows[:5][["a", "x"]])
    )
    return lambda: model.fit(rows[["a", "x"]], rows["y"])


_PICTURES = np.sin(np.arange(200 * 64) ** 1.5).reshape(200, 8, 8)
_FEW = {"features": kc.Nystrom(6)}
_POINT = pd.DataFrame({"a": [0.1], "x": [0.2]})
MODELS = {
    "labels": (_labelled, lambda m: m.cdf(values=[1.0])),
    "fourier": _design(
        "treated", lambda m: m.curve([0], received=0.5), features=kc.RandomFourier(8)
    ),
    "subgroups": _design("abrevaya", lambda m: m.curve([1], [0]), **_FEW),
    "front-door": _design("front-door", lambda m: m.curve([0]), **_FEW),
    "mediation": _design("mediation", lambda m: m.curve([0], [0.5]), **_FEW),
    "dynamic": _design("two-periods", lambda m: m.curve([[0, 0]], received=[0]), **_FEW),
    "instrument": _design(
        "iv-sine", lambda m: m.predict([0.0]), solver=kc.ConjugateGradient(), **_FEW
    ),
    "proxy": _design("proxy-noisy", lambda m: m.curve([0], received=0), kernel=kc.Linear()),
    "policy": (_steered, lambda m: m.value({"s": [0.0], "then": [0.0]})),
    "neural": (
        _pictured,
        lambda m: m.curve([0], population={"x": _PICTURES[:9], "v": np.arange(9)}),
    ),
    "ridge": (_regression(kc.KernelRidge), lambda m: m.predict(_POINT)),
    "embedding": (_regression(kc.ConditionalMeanEmbedding), lambda m: m.expect(np.abs, _POINT)),
}


def answers(name, model):
    found = MODELS[name][1](model)
    return np.ravel([found.estimate, found.stderr] if isinstance(found, kc.Effect) else found)
