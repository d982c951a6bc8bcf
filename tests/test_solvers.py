import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import scalekc as kc
from tests import dense


def problem(rows, outputs=1, noise=0.5):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, 5))
    signal = np.sin(x[:, :outputs] * 2) + x[:, 2:3] * x[:, 3:4]
    return x, signal + noise * generator.normal(size=(rows, outputs))


def ridge(x, lengthscale=2.0, penalty=1e-7, **options):
    features = kc.Nystrom(centers=x[:300])
    return kc.KernelRidge(
        kernel=kc.Gaussian(lengthscale), features=features, penalty=penalty, **options
    )


def excess(model, x, y, lengthscale=2.0, penalty=1e-7):
    exact = dense.nystrom_ridge(x, y, x[:300], lengthscale, penalty)
    return (
        np.mean((model.predict(x) - exact) ** 2, axis=0) / np.var(y - exact, axis=0) * len(x) / 300
    )


@pytest.mark.parametrize(("rows", "passes"), [(5_000, 12), (200_000, 4)])
def test_cg_meets_its_tolerance_for_each_right_hand_side(rows, passes):
    x, y = problem(rows, outputs=2)
    y[:, 1] *= 1e-8
    model = ridge(x, solver="cg").fit(x, y)
    assert excess(model, x, y).max() < 0.01
    assert model.diagnostics_["precision"] == "float32"
    assert model.diagnostics_["solver_passes"] <= passes


def test_long_lengthscales_and_small_penalties_move_to_float64():
    x, y = problem(40_000, noise=0.01)
    model = ridge(x, 6.0, 1e-9, solver=kc.ConjugateGradient(1e-5)).fit(x, y)
    assert model.diagnostics_["precision"] == "float64"
    assert excess(model, x, y, 6.0, 1e-9) < 0.01


@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_nearly_dependent_centres_keep_every_direction(solver):
    x, y = problem(40_000)
    x = x[:, :3]
    assert excess(ridge(x, 1.0, 1e-5, solver=solver).fit(x, y), x, y, 1.0, 1e-5) < 0.01


def test_a_solve_that_does_not_converge_raises_with_a_remedy():
    x, y = problem(40_000)
    with pytest.raises(kc.NotConvergedError, match="Raise the penalty"):
        ridge(x, solver=kc.ConjugateGradient(1e-9, max_passes=2)).fit(x, y)


def test_the_direct_solver_makes_one_pass_after_the_scan():
    x, y = problem(40_000)
    model = ridge(x, solver="direct").fit(x, y)
    assert model.diagnostics_["passes"] == 2
    assert excess(model, x, y) < 1e-6


@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_repeated_centres_are_harmless(solver):
    x = np.random.default_rng(0).integers(2, size=(3000, 1)).astype(float)
    model = ridge(x, solver=solver).fit(x, 3 * x[:, 0] + 1)
    np.testing.assert_allclose(model.predict([[0], [1]]), [1, 4], atol=1e-3)


def test_learned_kernel_ridge_is_near_the_noise_floor():
    x, y = problem(6000)
    model = kc.KernelRidge().fit(x[:5000], y[:5000, 0])
    assert np.mean((model.predict(x[5000:]) - y[5000:, 0]) ** 2) < 1.15 * 0.25
    assert list(model.diagnostics_["relevance"])[:3] in (
        ["X[0]", "X[2]", "X[3]"],
        ["X[2]", "X[3]", "X[0]"],
        ["X[3]", "X[2]", "X[0]"],
    )


def test_a_frame_lends_its_column_names():
    x, y = problem(300)
    frame = pd.DataFrame(x[:, :2], columns=["y", "age"])
    named = kc.KernelRidge(kernel=kc.Gaussian({"age": 3, "y": 1})).fit(frame, y)
    ordered = kc.KernelRidge(kernel=kc.Gaussian([1, 3])).fit(x[:, :2], y)
    np.testing.assert_allclose(named.predict(frame), ordered.predict(x[:, :2]), atol=1e-6)
    assert named.diagnostics_["lengthscales"] == pytest.approx({"y": 1, "age": 3})


@parametrize_with_checks([kc.KernelRidge()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("size", "is_repaired"), [(200, True), (600, False)])
def test_directions_that_the_jitter_hides_are_put_back(monkeypatch, size, is_repaired):
    from scalekc.solvers import normal

    used, solve = [], normal.Repaired.solve
    monkeypatch.setattr(normal.Repaired, "solve", lambda *given: used.append(1) or solve(*given))
    x = np.random.default_rng(0).normal(size=(20_000, 4))
    y = np.sin(2 * x[:, 0]) * x[:, 1] + np.random.default_rng(1).normal(size=len(x))
    options = {
        "kernel": kc.Gaussian(2.5),
        "features": kc.Nystrom(centers=x[:size]),
        "penalty": 1e-7,
    }
    found = kc.KernelRidge(solver="cg", **options).fit(x, y).predict(x)
    assert bool(used) == is_repaired
    assert (
        np.mean(np.square(found - dense.nystrom_ridge(x, y, x[:size], 2.5, 1e-7))) * len(x) / size
        < 0.01
    )
