"""Prior and posterior predictive draws, against closed forms."""

import pickle

import numpy as np
import pandas as pd
import polars
import pytest

import ppl
from tests.backend.checks import assert_moments

SITES = {
    "site": ["a", "a", "b", "c"],
    "height": [1.0, 1.0, 3.0, -2.0],
    "x": [0.0, 1.0, 2.0, 5.0],
    "y": [1.0, 2.0, 4.0, 3.0],
}


def sites(predictor=lambda d: d["x"]):
    m = ppl.Model()
    d = m.table(SITES)
    site = d.group("site")
    effect = m.prior("effect", ppl.Normal(10 * site.column("height"), 2), dims=site)
    mean = m.derive("mean", effect[site] + m.prior("b", ppl.Normal(0, 1)) * predictor(d))
    m.derive("residual", m.observe("y", ppl.Normal(mean, 0.5), d["y"]) - mean)
    return m


@pytest.fixture(scope="module")
def fit():
    return sites().fit(seed=1)


def test_the_fitted_rows_are_predicted_with_fresh_noise(fit):
    found = fit.predict(seed=2)
    assert list(found) == ["mean", "y", "residual"]
    np.testing.assert_allclose(found["mean"], fit["mean"])
    assert found["y"].dims == ("chain", "draw", "row")
    assert_moments(found["y"] - found["mean"], 0, 0.5)
    assert np.array_equal(fit.predict(seed=2)["y"], found["y"])
    assert not np.array_equal(fit.predict()["y"], fit.predict()["y"])


@pytest.mark.parametrize("held", [dict, pd.DataFrame, polars.DataFrame])
@pytest.mark.parametrize("labels", [["c"], ["c", "a"], ["b", "b", "c", "a"], []], ids=len)
def test_groups_are_matched_by_label_in_any_number_of_rows(fit, labels, held):
    x = np.arange(len(labels)) + 0.5
    found = pickle.loads(pickle.dumps(fit)).predict(held({"site": labels, "x": x}))
    expected = fit["effect"].sel(site=labels).values + fit["b"].values[..., None] * x
    np.testing.assert_allclose(found["mean"], expected)
    with pytest.raises(ppl.ModelError, match="no column 'y'"):
        found["residual"]


def test_new_levels_share_a_draw_about_their_own_predictors(fit):
    new = {"site": ["z", "b", "z", "A"], "height": [5, 3, 5, -1], "x": [0, 0, 0, 0]}
    with pytest.raises(ppl.ModelError, match="new level 'z' of 'site'"):
        fit.predict(new)
    found = fit.predict(new, new_levels="sample", seed=1)
    mean = found["mean"].values
    assert np.array_equal(mean[..., 0], mean[..., 2])
    np.testing.assert_allclose(mean[..., 1], fit["effect"].sel(site="b"))
    assert_moments(mean[..., 0] - mean[..., 3], 60, 8**0.5)
    assert_moments(found["y"] - mean, 0, 0.5)
    np.testing.assert_allclose(fit.predict(new, new_levels="mean")["mean"][0, 0, [0, 3]], [50, -10])
    with pytest.raises(ppl.ModelError, match="no column 'height'"):
        fit.predict({"site": ["z"], "x": [0]}, new_levels="sample")


def test_correlated_effects_of_a_new_level_are_drawn_together():
    m = ppl.Model()
    d = m.table(SITES)
    pair = m.prior("pair", ppl.MvNormal([1, 2], cov=[[1, 0.8], [0.8, 1]]), dims=(site := d.group("site"), None))
    m.observe("y", ppl.Normal(m.derive("mean", pair[site, 0] + pair[site, 1] * d["x"]), 1), d["y"])
    found = m.fit(seed=1).predict({"site": ["n", "n"], "x": [1, -1]}, new_levels="sample", seed=1)
    assert_moments(found["mean"], [3, -1], np.sqrt([3.6, 0.4]))


def test_an_unknown_of_each_row_is_drawn_afresh_and_may_be_an_index():
    m = ppl.Model()
    d = m.table(SITES)
    label = m.prior("label", ppl.Bernoulli(p=0.25), dims="row")
    m.observe("y", ppl.Poisson(m.data("rates", [1, 9])[label] * ppl.exp(0 * d["x"])), d["y"])
    y = m.fit(seed=1).predict({"x": [1, 2, 3, 4]}, seed=1)["y"]
    assert y.dtype == np.int64
    assert_moments(y, 3, 15**0.5)


def test_standardize_keeps_the_fitted_mean_and_sd():
    m = sites(lambda d: ppl.standardize(d["x"]))
    fit, later = m.fit(seed=1), m.fit(seed=1, data=SITES | {"x": [10, 20, 10, 20]})
    for each, score in ((fit, 5 / np.std(SITES["x"])), (later, -1.6)):
        found = each.predict({"site": ["a"], "x": [7]})["mean"][..., 0]
        np.testing.assert_allclose(found, each["effect"][..., 0] + each["b"] * score)


@pytest.mark.parametrize("rows", [1, 3, 4])
@pytest.mark.parametrize(
    ("predictor", "message"),
    [
        (lambda d: d["x"] + np.array(SITES["y"]), "written into the model"),
        (lambda d: np.array(SITES["x"]), "written into the model"),
        (lambda d: d["x"] - d["x"].mean(), "mean over the rows of 'x'.*standardize"),
        (lambda d: d["x"] * d["y"], "no column 'y'"),
    ],
)
def test_nothing_of_the_fitted_rows_is_reused(predictor, message, rows):
    fit = sites(predictor).fit(10, seed=1, check=False)
    with pytest.raises(ppl.ModelError, match=message):
        fit.predict({"site": ["a"] * rows, "x": [1.0] * rows})


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_an_input_that_is_left_out_is_not_reused(rows):
    m = ppl.Model()
    mean = m.prior("b", ppl.Normal(0, 1)) * m.data("x", [1, 2, 3]) + m.data("w", [0, 5, 1])
    m.observe("y", ppl.Normal(mean, m.data("sd", 1.0)), [1, 2, 3])
    fit = m.fit(seed=1)
    with pytest.raises(ppl.ModelError, match="leaves it out"):
        fit.predict({"x": np.ones(rows)})
    assert_moments(fit.predict({"x": np.zeros(rows), "w": np.ones(rows), "sd": 3}, seed=1)["y"], np.ones(rows), 3)


def test_bad_new_rows_are_named(fit):
    with pytest.raises(ppl.ModelError, match=r"'x' has a missing value.*row 1"):
        fit.predict({"site": ["a", "b"], "x": [1, np.nan]})
    with pytest.raises(ppl.ModelError, match=r"missing label.*row 0"):
        fit.predict({"site": [None, "b"], "x": [1, 2]})
    with pytest.raises(ppl.ModelError, match="new_levels must"):
        fit.predict(new_levels="drop")


def test_a_series_cannot_take_new_rows():
    m = ppl.Model()
    d = m.table(SITES)
    m.observe("y", ppl.Normal(m.prior("level", ppl.GaussianRandomWalk(1), dims="row") + d["x"], 1), d["y"])
    with pytest.raises(ppl.ModelError, match="'level' are tied together"):
        m.fit(seed=1).predict({"x": [1, 2]})


def censored_with_a_gap():
    m = ppl.Model()
    d = m.table({"x": [1, np.nan, 3], "low": [1, 2, 3], "high": [1, np.inf, 3]})
    x = m.observe("x", ppl.Normal(5, 2), d["x"], missing="impute")
    m.observe("y", ppl.Normal(x, 1), ppl.between(d["low"], d["high"]))
    return m


def test_gaps_in_a_predictor_are_drawn_and_censored_outcomes_are_not_censored():
    m = censored_with_a_gap()
    assert_moments(m.fit(seed=1).predict({"x": [np.nan, -7]}, seed=1)["y"], [5, -7], np.sqrt([5, 1]))
    assert_moments(m.prior_predict(4000, seed=1)["y"], [1, 5, 3], np.sqrt([1, 5, 1]))


def test_prior_draws_follow_the_hierarchy():
    m = ppl.Model()
    rate = m.prior("rate", ppl.Gamma(3, rate=2))
    counts = m.observe("counts", ppl.Poisson(rate * m.data("hours", [1, 2])), [0, 0])
    m.derive("wait", 1 / rate + 0 * counts)
    found = m.prior_predict(4000, seed=1)
    assert found["counts"].shape == (1, 4000, 2)
    assert_moments(found["counts"], [1.5, 3], np.sqrt([2.25, 6]))
    np.testing.assert_allclose(found["wait"][..., 0], 1 / found["rate"])
    m.prior("free", ppl.Flat())
    with pytest.raises(ppl.ModelError, match=r"'free'.*not normalised"):
        m.prior_predict()


def test_predictions_line_up_with_a_pandas_frame(fit):
    new = pd.DataFrame({"site": ["b", "a", "b"], "height": [3, 1, 3], "x": [0.0, 1, 2]}, index=[2, 0, 1])
    found = fit.predict(new, seed=1)
    draws, table = found["y"].values.reshape(-1, 3), found.summary("y", prob=0.5)
    np.testing.assert_allclose(new.assign(p=found["y"].mean(("chain", "draw")).to_pandas())["p"], draws.mean(axis=0))
    assert table.index.equals(new.index) and list(table) == ["mean", "sd", "eti50_lb", "eti50_ub"]
    expected = [draws.mean(axis=0), draws.std(axis=0, ddof=1), *np.quantile(draws, [0.25, 0.75], axis=0)]
    np.testing.assert_allclose(table.T, expected)


def test_a_family_without_draws_stops_only_its_own_prediction():
    class Plain(ppl.Distribution):
        def formula(self, x):
            return -0.5 * (x - self["mean"]) ** 2

    m = ppl.Model()
    m.observe("own", Plain(mean=(mu := m.prior("mu", ppl.Normal(0, 1)))), 0.0)
    with pytest.raises(ppl.ModelError, match=r"'own'.*cannot be drawn"):
        m.fit(seed=1).predict()
    m.observe("y", ppl.Normal(mu, 1), 0.0)
    found = m.fit(seed=1).predict(seed=1)
    assert list(found) == ["y"] and found["y"].std() == pytest.approx((4 / 3) ** 0.5, abs=0.06)
    with pytest.raises(ppl.ModelError, match=r"'own'.*cannot be drawn"):
        found["own"]
