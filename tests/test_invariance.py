import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import scalekc as kc
from scalekc.data.scan import Moments
from tests.common import DOSES, assert_recovers, confounded, default_model, fixed_model, truth

DATA = confounded(600)


@pytest.fixture(scope="module")
def reference():
    return default_model().fit(DATA).curve(DOSES)


def assert_same(estimate, stderr, reference):
    assert_allclose(estimate, reference.estimate, atol=0.02 * reference.stderr.min())
    assert_allclose(stderr, reference.stderr, rtol=0.02)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_outcome_scale(scale, reference):
    effect = default_model().fit(DATA.assign(y=(DATA["y"] + 5) * scale)).curve(DOSES)
    assert_same(effect.estimate / scale - 5, effect.stderr / scale, reference)


def test_units_and_epoch_offsets(reference):
    data = DATA.assign(a=1.7e9 + 3600 * DATA["a"], u=2020 + 1e-3 * DATA["u"], v=1e12 * DATA["v"])
    effect = default_model().fit(data).curve(1.7e9 + 3600 * DOSES)
    assert_same(effect.estimate, effect.stderr, reference)


def test_dates_are_numbers(reference):
    def dates(days):
        return pd.Timestamp("2024-03-01") + pd.to_timedelta(days, unit="D")

    model = default_model().fit(DATA.assign(a=dates(DATA["a"]), u=dates(DATA["u"])))
    effect = model.curve(dates(DOSES))
    assert_same(effect.estimate, effect.stderr, reference)
    assert model.curve().to_frame()["a"].dtype.kind == "M"


@pytest.mark.parametrize("features", [None, kc.RandomFourier(200)])
def test_column_order_and_constant_columns(features):
    reference = default_model(features=features).fit(DATA).curve(DOSES)
    model = default_model(covariates=["one", "v", "text", "u"], features=features)
    effect = model.fit(DATA.assign(one=0.1, text="same")).curve(DOSES)
    assert_same(effect.estimate, effect.stderr, reference)


def test_rows_sorted_by_treatment():
    data = confounded(80_000).sort_values("a")
    assert_recovers(default_model().fit(data).curve(DOSES), truth(DOSES), 0.012)


def test_duplicated_rows(reference):
    effect = default_model().fit(pd.concat([DATA] * 5)).curve(DOSES)
    assert_allclose(effect.estimate, reference.estimate, atol=0.1 * reference.stderr.min())


def test_a_rare_binary_confounder():
    data = confounded(60_000)
    rare = np.arange(len(data)) % 500 == 0
    shifted = data["a"] + 1.0 * rare
    data = data.assign(rare=1.0 * rare, a=shifted, y=truth(shifted) + data["u"] + 50 * rare)
    effect = default_model(covariates=["u", "v", "rare"]).fit(data).curve(DOSES)
    assert_allclose(effect.estimate, truth(DOSES) + data["u"].mean() + 0.1, atol=0.005)


@pytest.mark.parametrize("model", [fixed_model, default_model])
def test_integer_weights_give_the_estimate_of_repeated_rows(model):
    data = DATA.assign(w=np.random.default_rng(0).integers(0, 4, len(DATA)))
    weighted = model().fit(data, weights="w").curve(DOSES)
    repeated = model().fit(data.loc[data.index.repeat(data["w"])]).curve(DOSES)
    assert_allclose(weighted.estimate, repeated.estimate, atol=0.02 * weighted.stderr.min())


def test_only_the_ratios_of_weights_matter(reference):
    effect = default_model().fit(DATA.assign(w=1e-6), weights="w").curve(DOSES)
    assert_same(effect.estimate, effect.stderr, reference)


def test_duplicating_rows_within_groups_leaves_clustered_errors_unchanged():
    data = DATA.assign(site=[f"s{row // 5}" for row in range(len(DATA))])
    once = default_model().fit(data, groups="site").curve(DOSES)
    twice = default_model().fit(pd.concat([data, data]), groups="site").curve(DOSES)
    assert_same(twice.estimate, twice.stderr, once)


@given(st.lists(st.integers(1, 99), max_size=5, unique=True), st.floats(-1e9, 1e9))
def test_moments_merge_as_if_taken_at_once(cuts, offset):
    values, weights = offset + DATA[["u", "v"]].to_numpy()[:100], np.arange(1.0, 101)
    pieces = zip(np.split(values, sorted(cuts)), np.split(weights, sorted(cuts)), strict=True)
    first, *others = (Moments.of("x", *piece) for piece in pieces)
    codec, mean = sum(others, first).codec(False), np.average(values, 0, weights)
    assert_allclose(codec.mean, mean, atol=1e-6, rtol=0)
    assert_allclose(codec.scale**2, np.average((values - mean) ** 2, 0, weights), rtol=1e-6)
