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
        return getattr(kc, design.estimator)(**design.roles | options).fit(design.sample(40))

    return fit, query


def _labelled():
    data = pd.DataFrame(DESIGNS["treated"].sample(40))
    data["a"], data["day"] = pd.qcut(data["a"], 2), pd.date_range("2024-01-01", periods=40)
    return kc.DoseResponse("a", "y", data.columns[[1, 3]], **_FEW).fit(data)


def _steered():
    state, action, noise = np.random.default_rng(0).normal(size=(3, 40))
    data = {"s": state, "a": action, "r": state, "n": noise, "then": -noise}
    return kc.PolicyValue("s", "a", "r", "n", None, "then", 0.5, **_FEW).fit(data)


def _regression(kind):
    rows = pd.DataFrame(DESIGNS["treated"].sample(40))
    model = kind(
        kernel=kc.Matern(1.5, {"a": 1, "x": 2}), features=kc.Nystrom(centers=rows[:5][["a", "x"]])
    )
    return lambda: model.fit(rows[["a", "x"]], rows["y"])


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
    "ridge": (_regression(kc.KernelRidge), lambda m: m.predict(_POINT)),
    "embedding": (_regression(kc.ConditionalMeanEmbedding), lambda m: m.expect(np.abs, _POINT)),
}


def answers(name, model):
    found = MODELS[name][1](model)
    return np.ravel([found.estimate, found.stderr] if isinstance(found, kc.Effect) else found)
