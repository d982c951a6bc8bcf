import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import scalekc as kc
from tests.common import confounded, fixed_model

DATA = confounded(2000)


@pytest.fixture(scope="module")
def model():
    return fixed_model().fit(DATA)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_levels_and_bands_nest(model):
    effect, narrow = model.curve(), model.curve(level=0.5)
    assert np.all(effect.band_lower < effect.lower)
    assert np.all(effect.lower < narrow.lower)
    assert_allclose((effect.upper - effect.estimate) / effect.stderr, 1.96, atol=0.1)
    single = model.curve(0.3)
    assert_allclose(single.band_upper, single.upper, atol=0.1 * single.stderr[0])


def test_a_contrast_with_itself_is_zero(model):
    effect = model.contrast([0.5, 1], 0.5)
    assert_allclose([effect.estimate[0], effect.lower[0], effect.band_upper[0]], 0, atol=1e-12)


def test_tables(model):
    effect = model.curve([0.1, 0.7])
    assert effect.to_frame()["a"].tolist() == [0.1, 0.7]
    assert (
        effect.to_xarray().sel(a=0.7)["upper"] == effect.to_frame()["upper"][1] == effect.upper[1]
    )
    assert repr(effect).startswith("mean y, with 95% intervals")


def test_a_column_named_like_a_result_keeps_both():
    model = fixed_model(treatment="lower").fit(DATA.rename(columns={"a": "lower"}))
    frame = model.curve([0.25]).to_frame()
    assert frame["dose lower"][0] == 0.25 != frame["lower"][0]


def test_plot_has_bands_histogram_and_grey(model):
    with pytest.warns(kc.OverlapWarning):
        ax = model.curve(range(-1, 8)).plot()
    labels = {text.get_text() for text in ax.get_legend().get_texts()}
    assert {"95% simultaneous band", "observed doses", "not supported by the data"} <= labels
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "mean y")


def test_users_text_is_not_read_as_mathematics():
    data = DATA.assign(a=["$x^$", "a_b"] * 1000).rename(columns={"y": r"$\bad$"})
    ax = fixed_model(outcome=r"$\bad$").fit(data).curve().plot()
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"\$x^\$", "a_b"]


def test_ordered_levels_keep_their_order_and_the_first_is_the_baseline():
    data = DATA.assign(a=pd.qcut(DATA["a"], 3, labels=["low", "mid", "high"]))
    effect = fixed_model().fit(data).contrast()
    assert effect.to_frame()["a"].tolist() == ["low", "mid", "high"]
    assert effect.label == "change in mean y from a = low"


def test_columns_may_be_numbered():
    model = fixed_model(treatment=0, covariates=[1, 2], outcome=3).fit(
        pd.DataFrame(DATA.to_numpy())
    )
    assert model.curve().plot().get_xlabel() == "0"
    assert model.summary().startswith("Effect of 0 on 3")


def test_clone_gives_an_unfitted_copy(model):
    assert clone(model).get_params() == model.get_params()
    assert not hasattr(clone(model), "diagnostics_")
