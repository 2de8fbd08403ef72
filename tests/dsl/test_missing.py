"""`missing="skip"` and `"impute"`, against the same models on complete rows and against closed forms."""

import numpy as np
import pandas as pd
import polars
import pytest
from scipy import special, stats

import ppl
from tests.backend.checks import assert_moments
from tests.dsl.test_built_families import MEANS, START, A, hmm

NAN = np.nan
ROWS = {
    "x": [1.0, 2.0, NAN, 4.0, 5.0, NAN],
    "n": [3, 4, 9, 2, NAN, 1],
    "y": [1, NAN, 8, 2, 4, NAN],
    "g": list("abbaab"),
}


def trials(frame, missing):
    m = ppl.Model()
    d = m.table(frame)
    effect = m.prior("effect", ppl.Normal(0, 1), dims=(g := d.group("g", levels=["a", "b"])))
    logit = effect[g] + m.prior("b", ppl.Normal(0, 1)) * ppl.log(d["x"])
    m.observe("y", ppl.Binomial(d["n"], logit=logit), d["y"], missing=missing)
    return m


@pytest.mark.parametrize(
    "held",
    [
        dict,
        pd.DataFrame,
        lambda d: pd.DataFrame(d).convert_dtypes(),
        lambda d: polars.DataFrame(d, strict=False).fill_nan(None),
    ],
)
def test_skipping_is_dropping_the_rows_with_a_missing_value_or_predictor(held):
    point, complete = {"effect": [0.3, -1], "b": 0.5}, trials(pd.DataFrame(ROWS).dropna(), "error")
    m = trials(held(ROWS | {"n": np.array(ROWS["n"], float), "y": np.array(ROWS["y"], float)}), "skip")
    assert m.log_density(point) == pytest.approx(complete.log_density(point))
    assert m.gradient(point)["b"] == pytest.approx(complete.gradient(point)["b"])


def test_a_skipped_row_is_not_checked_but_the_others_are_and_keep_their_numbers():
    trials(ROWS | {"y": [1, NAN, -5, 2, 4, NAN]}, "skip")
    with pytest.raises(ppl.ModelError, match="at most 2, but is 3 at row 3"):
        trials(ROWS | {"y": [1, NAN, 8, 3, 4, NAN]}, "skip")
    with pytest.raises(ppl.ModelError, match="row 3"):
        trials(ROWS | {"x": [1, 2, NAN, -4, 5, NAN]}, "skip")


def regression(y, missing="impute", x=(1.0, 2.0, 3.0)):
    m = ppl.Model()
    d = m.table({"x": x, "y": y})
    filled = m.observe("y", ppl.Normal(m.prior("b", ppl.Normal(0, 10)) * d["x"], 1), d["y"], missing=missing)
    if missing == "impute":
        m.derive("filled", filled)
    return m


@pytest.mark.parametrize("missing", ["skip", "impute"])
def test_gaps_leave_a_conjugate_model_exact_and_follow_new_data(missing):
    m = regression([2, 4, 6], missing)
    fit = m.fit(seed=1, data={"x": [1, 2, 3, 4], "y": [NAN, 4, NAN, 8]})
    assert fit.warmup == 0
    assert_moments(fit["b"], 40 / 20.01, 20.01**-0.5)
    assert fit.evidence().log == pytest.approx(
        stats.multivariate_normal(cov=100 * np.outer([2, 4], [2, 4]) + np.eye(2)).logpdf([4, 8])
    )
    np.testing.assert_array_equal(fit.to_datatree().observed_data["y"], [NAN, 4, NAN, 8])
    if missing == "impute":
        assert m.fit(seed=1)["y_missing"].shape == (4, 1000, 0)
        assert fit.summary("y_missing").index.tolist() == ["y_missing[0]", "y_missing[2]"]
        assert_moments(fit["y_missing"], np.array([1, 3]) * 40 / 20.01, np.sqrt(1 + np.array([1, 9]) / 20.01))
        np.testing.assert_array_equal(fit["filled"][..., ::2], fit["y_missing"])
        assert (fit["filled"][..., 1::2] == [4, 8]).all()


def test_a_missing_category_is_summed_out_and_can_be_an_index():
    m = ppl.Model()
    kind = m.observe("kind", ppl.Categorical(p=START), [2, NAN, 0, NAN], missing="impute")
    m.observe("y", ppl.Normal(m.data("means", MEANS)[kind], 1), [0.0, 1.0, 0.0, -1.0])
    fit, chances = m.fit(seed=1), special.softmax(np.log(START) + stats.norm.logpdf([[1], [-1]], MEANS), axis=1)[:, 0]
    assert fit["kind_missing"].dtype == np.int64
    assert_moments(fit["kind_missing"] == 0, chances, np.sqrt(chances * (1 - chances)))


def test_a_missing_positive_predictor_stays_positive():
    m = ppl.Model()
    dose = m.observe(
        "dose", ppl.Gamma(2, rate=[[1, 1], [3, 3]]), np.ma.masked_equal([[1, 0], [0, 2]], 0), missing="impute"
    )
    m.observe("count", ppl.Poisson(dose), [[0, 4], [1, 0]])
    fit = m.fit(seed=1)
    assert fit.summary().index.tolist() == ["dose_missing[0, 1]", "dose_missing[1, 0]"]
    assert_moments(fit["dose_missing"], [3, 0.75], [6**0.5 / 2, 3**0.5 / 4])


def test_whole_vectors_may_be_missing():
    m = ppl.Model()
    p = m.prior("p", ppl.Dirichlet([1, 1]))
    m.observe("y", ppl.Multinomial([3, 5], p=p), [[3, 0], [NAN, NAN]], missing="impute")
    fit = m.fit(seed=1)
    assert (fit["y_missing"].sum(axis=-1) == 5).all()
    assert_moments(fit["y_missing"][..., 0, 0], *(stats.betabinom(5, 4, 1).mean(), stats.betabinom(5, 4, 1).std()))


@pytest.mark.parametrize("missing", ["skip", "impute"])
def test_a_gap_within_a_series_is_bridged(missing):
    m = ppl.Model()
    m.observe("y", ppl.GaussianRandomWalk(1), [1, NAN, NAN, 7, NAN], missing=missing)
    fit = m.fit(seed=1)
    assert_moments(fit["y_missing"], [3, 5, 7], np.sqrt([2 / 3, 2 / 3, 1]))
    assert fit.evidence().log == pytest.approx(stats.norm.logpdf(1) + stats.norm.logpdf(6, 0, 3**0.5))


def test_a_hidden_chain_runs_on_through_a_skipped_time():
    m, y = ppl.Model(), np.array([0.3, NAN, 2.5, NAN])
    m.observe("y", ppl.HiddenMarkov(START, A, ppl.Normal(MEANS, m.prior("sd", ppl.Flat(lower=0)))), y, missing="skip")
    assert m.log_density({"sd": 0.7}) == pytest.approx(
        hmm(START, A, np.nan_to_num(stats.norm.logpdf(y[:, None], MEANS, 0.7)))
    )


def test_a_skipped_predictor_spoils_what_reads_it_unless_that_skips_too():
    m = ppl.Model()
    x = m.observe("x", ppl.Normal(m.prior("mean", ppl.Normal(0, 1)), 1), [1, NAN], missing="skip")
    with pytest.raises(ppl.ModelError, match=r"missing value.*row 1"):
        m.observe("y", ppl.Normal(x, 1), [1, 2])
    m.observe("y", ppl.Normal(x, 1), [1, 2], missing="skip")
    assert m.log_density({"mean": 0}) == pytest.approx(stats.norm.logpdf([0, 1, 0]).sum())


@pytest.mark.parametrize("missing", ["skip", "impute"])
def test_gaps_among_censored_and_truncated_rows(missing):
    m = ppl.Model()
    dist = ppl.Truncated(ppl.Exponential(rate=m.prior("rate", ppl.Gamma(2, rate=1))), lower=[0, 1, 2, 1, 0])
    m.observe("y", dist, ppl.between([3, NAN, 4, 2, 1], [3, NAN, np.inf, 2, NAN]), missing=missing)
    fit = m.fit(seed=1)
    assert_moments(fit["rate"], 4 / 7, 2 / 7)
    if missing == "impute":
        assert_moments((fit["y_missing"] - [1, 0]) * fit["rate"], 1, 1)


REFUSED = [
    (lambda: regression([1, NAN, 3], "error"), "'y' has a missing value.*row 1.*missing="),
    (lambda: regression([1, NAN, 3], "drop"), "missing must be"),
    (lambda: regression([1, NAN, np.inf], "skip"), "infinite.*row 2"),
    (lambda: regression([1, NAN, 3], x=[1, 2, NAN]), "'x' has a missing value.*row 2"),
    (lambda: regression([NAN, NAN, 3], "skip", x=[1, 2, NAN]), "leave nothing"),
    (lambda: ppl.Model().observe("y", ppl.Dirichlet([1, 1, 1]), [0.2, NAN, NAN], missing="skip"), "missing whole"),
]


@pytest.mark.parametrize(("declare", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_bad_input_is_named(declare, message):
    with pytest.raises(ppl.ModelError, match=message):
        declare()


def test_the_name_of_the_imputed_values_must_be_free():
    m = ppl.Model()
    m.prior("y_missing", ppl.Normal(0, 1))
    with pytest.raises(ppl.ModelError, match="'y_missing', which is already used"):
        m.observe("y", ppl.Normal(0, 1), [NAN, 1], missing="impute")
    m.observe("y", ppl.Normal(0, 1), [NAN, 1], missing="skip")


def test_a_masked_boolean_is_still_missing_in_a_saved_model(tmp_path):
    m = ppl.Model()
    p = m.prior("p", ppl.Beta(1, 1))
    m.observe("y", ppl.Bernoulli(p=p), np.ma.array([True, False, False], mask=[0, 0, 1]), missing="skip")
    m.fit(seed=1).save(tmp_path / "fit")
    assert ppl.load(tmp_path / "fit").model.log_density({"p": 0.2}) == pytest.approx(np.log(0.2 * 0.8))
