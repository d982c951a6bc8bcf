"""Small tables and models that several test files share."""

import numpy as np
import pandas as pd

import scalekc as kc

DOSES = np.linspace(-1, 1, 5)
ROLES = {"treatment": "a", "outcome": "y", "covariates": ["u", "v"]}


def truth(doses):
    return np.sin(doses) + 0.5 * doses


def confounded(rows, seed=0):
    generator = np.random.default_rng(seed)
    u, v = generator.normal(size=(2, rows))
    a = 0.7 * np.tanh(2 * u) + 0.3 * v + generator.normal(size=rows)
    y = truth(a) + 2 * np.tanh(2 * u) + 0.5 * a * v + 0.5 * generator.normal(size=rows)
    return pd.DataFrame({"a": a, "u": u, "v": v, "y": y})


def default_model(**options):
    return kc.DoseResponse(**ROLES | options)


def fixed_model(**options):
    """Return a model with nothing to learn but its correction."""
    fixed = {"kernel": kc.Gaussian(1.5), "penalty": 1e-5, "features": kc.Nystrom(60)}
    return default_model(**fixed | options)


def assert_recovers(effect, expected, widest):
    """Check that a band holds the truth, and is narrow enough for that to mean something."""
    assert np.all(np.abs(effect.estimate - expected) < 3.5 * effect.stderr), effect
    assert effect.stderr.max() < widest, effect
