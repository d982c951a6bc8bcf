"""With every row a centre, each chained estimand equals its dense formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import scalekc as kc
from scalekc.simulate import DESIGNS
from tests import dense

ROWS, PENALTY, LENGTH = 150, 1e-3, 1.3
EXACT = {"kernel": kc.Gaussian(LENGTH), "features": kc.Nystrom(ROWS), "penalty": PENALTY}
FIRST, SECOND = np.array([-0.5, 0.1, 0.6]), np.array([0.3, -0.2])

# So few rows do not support every point, which is not what is tested here.
pytestmark = pytest.mark.filterwarnings("ignore::scalekc.OverlapWarning")


def fitted(name, **changed):
    design = DESIGNS[name]
    data = design.sample(ROWS) | changed
    return data, getattr(kc, design.estimator)(**design.roles, **EXACT, debias=False).fit(data)


def regression(inputs, targets):
    """Return ridge regression on centred targets, as a function of columns or single values."""

    def gram(points):
        points = [np.full(ROWS, point) if np.ndim(point) == 0 else point for point in points]
        return dense.gaussian(np.column_stack(points), np.column_stack(inputs), LENGTH)

    weights = dense.resolve(gram(inputs), PENALTY, targets - targets.mean())
    return lambda *points: targets.mean() + gram(points) @ weights


def test_received_and_population():
    data, model = fitted("treated")
    a, x = data["a"], data["x"]
    gamma = regression([a, x], data["y"])
    expected = [regression([a], gamma(dose, x))(0.4)[0] for dose in FIRST]
    assert_allclose(model.curve(FIRST, received=0.4).estimate, expected, atol=1e-6)
    other = 0.5 * x[::-1] + 0.2
    expected = [gamma(dose, other).mean() for dose in FIRST]
    assert_allclose(model.curve(FIRST, population={"x": other}).estimate, expected, atol=1e-6)


def test_cdf():
    data, model = fitted("treated", y=np.random.default_rng(0).integers(4, size=ROWS))
    fits = [regression([data["a"], data["x"]], 1.0 * (data["y"] <= value)) for value in (0, 1.5, 2)]
    expected = [[fit(dose, data["x"]).mean() for fit in fits] for dose in FIRST]
    assert_allclose(model.cdf(FIRST, [0, 1.5, 2]).estimate, expected, atol=1e-6)


def test_heterogeneous():
    data, model = fitted("subgroups")
    gamma = regression([data["a"], data["v"], data["x"]], data["y"])
    expected = [
        [regression([data["v"]], gamma(a, v, data["x"]))(v)[0] for v in SECOND] for a in FIRST
    ]
    assert_allclose(model.curve(FIRST, SECOND).estimate, expected, atol=1e-6)


def test_front_door():
    data, model = fitted("front-door")
    a, m = data["a"], data["m"]
    gamma = regression([a, m], data["y"])
    for received, outcomes in (
        (None, np.mean([gamma(own, m) for own in a], axis=0)),
        (0.7, gamma(0.7, m)),
    ):
        expected = [regression([a], outcomes)(dose)[0] for dose in FIRST]
        assert_allclose(model.curve(FIRST, received=received).estimate, expected, atol=1e-6)


def test_mediation():
    data, model = fitted("mediation")
    a, m, x = data["a"], data["m"], data["x"]
    gamma = regression([a, m, x], data["y"])
    expected = [
        [regression([a, x], gamma(own, m, x))(theirs, x).mean() for theirs in SECOND]
        for own in FIRST
    ]
    assert_allclose(model.curve(FIRST, SECOND).estimate, expected, atol=1e-6)


def test_dynamic_with_and_without_received_doses():
    data, model = fitted("two-periods")
    a1, a2, x1, x2 = (data[name] for name in ("a1", "a2", "x1", "x2"))
    last = regression([a1, a2, x1, x2], data["y"])(0.5, -0.3, x1, x2)
    first = regression([a1, x1], last)(0.5, x1)
    for options, expected in (
        ({}, first.mean()),
        ({"received": -0.4}, regression([a1], first)(-0.4)[0]),
        ({"received": [0.5, 0.2]}, regression([a1, a2], last)(0.5, 0.2)[0]),
        (
            {"received": [0, 0.2], "assume_uninformative": True},
            regression([a1, a2], first)(0, 0.2)[0],
        ),
    ):
        assert_allclose(model.curve([[0.5, -0.3]], **options).estimate, expected, atol=1e-6)
    with pytest.raises(kc.InputError, match="not identified"):
        model.curve([[0.5, -0.3]], received=[0, 0.2])


def test_embedding():
    data = DESIGNS["mediation"].sample(ROWS)
    x, y = data["x"], np.column_stack([data["m"], data["y"]])
    model = kc.ConditionalMeanEmbedding(**EXACT).fit(x, y)

    def f(values):
        return np.sin(values[:, 0]) * values[:, 1]

    assert_allclose(model.expect(f, x + 0.1), regression([x], f(y))(x + 0.1), atol=1e-6)
    assert_allclose(model.predict(x)[:, 1], regression([x], y[:, 1])(x), atol=1e-6)
