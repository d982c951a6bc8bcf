import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import scalekc as kc
from scalekc.features.base import FeatureMap
from scalekc.kernels.factor import Component, Factor
from scalekc.kernels.metric import Metric
from tests import dense
from tests.common import DOSES, confounded, default_model

DATA = confounded(150)
A, X, Y = DATA["a"].to_numpy(), DATA[["u", "v"]].to_numpy(), DATA["y"].to_numpy()
EXACT = {"features": kc.Nystrom(150), "penalty": 1e-3}
KERNELS = [
    (kc.Gaussian, dense.gaussian),
    *(
        (
            lambda length, nu=nu: kc.Matern(nu, length),
            lambda u, v, length, nu=nu: dense.matern(u, v, length, nu),
        )
        for nu in (0.5, 1.5, 2.5)
    ),
]


@pytest.mark.parametrize(("ours", "theirs"), KERNELS)
def test_kernel_ridge(ours, theirs):
    lengths, new = np.array([0.8, 2.0]), X[:20] + 0.1
    targets = np.column_stack([Y, A])
    predicted = kc.KernelRidge(kernel=ours(lengths), **EXACT).fit(X, targets).predict(new)
    weights = dense.resolve(theirs(X, X, lengths), 1e-3, targets - targets.mean(axis=0))
    assert_allclose(predicted, targets.mean(axis=0) + theirs(new, X, lengths) @ weights, atol=1e-6)


@pytest.mark.parametrize(("ours", "theirs"), KERNELS)
def test_curve_and_contrast(ours, theirs):
    kernel = {"treatment": ours(0.9), "covariates": ours({"v": 2.0, "u": 0.7})}
    model = default_model(kernel=kernel, debias=False, **EXACT).fit(DATA)
    grams = theirs(A, A, 0.9), theirs(X, X, np.array([0.7, 2.0]))
    expected = dense.dose_response(*grams, Y, 1e-3, theirs(A, DOSES, 0.9))
    assert_allclose(model.curve(DOSES).estimate, Y.mean() + expected, atol=1e-6)
    assert_allclose(model.contrast(DOSES, DOSES[1]).estimate, expected - expected[1], atol=1e-6)


def test_slope():
    model = default_model(kernel=kc.Gaussian(0.9), debias=False, **EXACT).fit(DATA)
    derivative = dense.gaussian(A, DOSES, 0.9) * (A[:, None] - DOSES) / 0.9**2
    grams = dense.gaussian(A, A, 0.9), dense.gaussian(X, X, 0.9)
    assert_allclose(
        model.slope(DOSES).estimate, dense.dose_response(*grams, Y, 1e-3, derivative), atol=1e-6
    )


@pytest.mark.parametrize("labels", [["low", "mid", "high"], [0, 1]])
def test_discrete_treatment(labels):
    a = np.array(labels)[np.arange(150) % len(labels)]
    model = default_model(kernel=kc.Gaussian(1.2), debias=False, **EXACT).fit(DATA.assign(a=a))
    grams = dense.indicator(a, a), dense.gaussian(X, X, 1.2)
    expected = dense.dose_response(*grams, Y, 1e-3, dense.indicator(a, labels))
    assert_allclose(model.curve(labels).estimate, Y.mean() + expected, atol=1e-6)


def test_two_treatment_columns_and_a_linear_kernel():
    kernel = {"treatment": kc.Gaussian([0.9, 1.4]), "covariates": kc.Linear()}
    model = kc.DoseResponse(["a", "v"], "y", "u", kernel=kernel, debias=False, **EXACT).fit(DATA)
    a, lengths, doses = DATA[["a", "v"]], np.array([0.9, 1.4]), [[0.2, -0.3], [-0.3, 0.2]]
    u = (X[:, 0] - X[:, 0].mean()) / X[:, 0].std()
    grams = dense.gaussian(a, a, lengths), 1 + np.outer(u, u)
    expected = dense.dose_response(*grams, Y, 1e-3, dense.gaussian(a, doses, lengths))
    assert_allclose(model.curve(doses).estimate, Y.mean() + expected, atol=1e-6)


def two_role_features(spec, kernel, count, seed=0):
    factors = (
        Factor("a", kernel, Metric.isotropic(1, 1.2)),
        Factor("x", kernel, Metric.isotropic(2, 0.5)),
    )
    values = {"a": A[:, None], "x": X}
    return FeatureMap(spec.terms([Component(factors)], values, count, 0.0, seed)), values


@pytest.mark.parametrize(("ours", "theirs"), KERNELS)
def test_fourier_features_converge_to_their_kernel(ours, theirs):
    exact = theirs(A, A, 1 / 1.2) * theirs(X, X, 2.0)
    errors = []
    for count in (400, 40_000):
        features, values = two_role_features(kc.RandomFourier(), ours(None), count)
        errors.append(
            np.sqrt(np.mean((features(values) @ features(values).T * 2 / count - exact) ** 2))
        )
    assert errors[1] < 0.006
    assert errors[1] < errors[0] / 5


def test_fourier_curve_approaches_the_dense_one():
    options = {"kernel": kc.Gaussian(1.5), "penalty": 1e-2, "debias": False}
    exact = default_model(features=kc.Nystrom(150), **options).fit(DATA).curve(DOSES)
    fourier = default_model(features=kc.RandomFourier(2000), **options).fit(DATA).curve(DOSES)
    assert_allclose(fourier.estimate, exact.estimate, atol=0.04)


@given(st.sampled_from([kc.Nystrom(), kc.RandomFourier()]), st.floats(-3, 3), st.integers(0, 99))
def test_partial_averages_equal_averages_of_whole_features(spec, dose, seed):
    features, values = two_role_features(spec, kc.Matern(1.5), 30, seed)
    whole = features(values | {"a": np.full((150, 1), dose)}).mean(axis=0)
    at_dose, mean = features({"a": np.array([[dose]])})[0], features({"x": X}).mean(axis=0)
    assert_allclose(features.join(at_dose, mean), whole, atol=1e-9)
    coefficients = np.random.default_rng(seed).normal(size=features.size)
    assert_allclose(features.fold(coefficients, at_dose) @ mean, coefficients @ whole, atol=1e-9)
