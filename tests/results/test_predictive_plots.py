"""What the pictures of predictive checks hold."""

import io

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import ppl
from ppl.results.fit import Fit
from ppl.results.survival import survival_curve

RNG = np.random.default_rng(1)
X = RNG.normal(size=400)
COUNTS, ONES = RNG.poisson(3, 400), RNG.random(400) < special.expit(2 * X)
TIMES, LIMITS = RNG.exponential(2, 400).round(1) + 0.1, RNG.uniform(0.1, 5, 400).round(1)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def fit():
    m = ppl.Model()
    zero = m.prior("zero", ppl.Normal(0, 0.001))
    # Row 0 has no predictor and row 1 no value, so neither counts.
    x, y = m.data("x", np.r_[np.nan, np.zeros(399)]), np.r_[5.0, np.nan, X[2:]]
    m.observe("$\\bad{$", ppl.Normal(zero + x, 1), y, missing="skip")
    m.observe("count", ppl.Poisson(3 + zero), COUNTS)
    m.observe("one", ppl.Bernoulli(logit=2 * X + zero), ONES)
    seen = np.minimum(TIMES, LIMITS)
    m.observe("time", ppl.Exponential(scale=2 + zero), ppl.between(seen, np.where(TIMES <= LIMITS, seen, np.inf)))
    centres = m.data("centres", [0, 10, 20], dims={"site": ["$a$", "_b", "c"]})
    m.observe("few", ppl.Normal(centres + zero, 1), [1, np.nan, 19], missing="impute")
    m.observe("pair", ppl.MvNormal(np.array([0, 100]) + zero, cov=np.eye(2)), X.reshape(-1, 2) + np.array([0, 100]))
    return m.fit(500, seed=1, check=False)


def bars(axes):
    return np.array(axes.collections[0].get_segments())[..., 1]


def test_each_outcome_has_a_panel_up_to_the_cap(fit):
    figure = fit.plot_predictive()
    figure.savefig(io.BytesIO(), dpi=30)
    assert [axes.get_title() for axes in figure.axes] == ["$\\bad{$", "count", "one", "time", "few", "pair[0]"]
    assert "Showing 6 of 7 outcomes" in figure.get_supxlabel()


def test_densities_are_of_the_rows_that_count(fit):
    *replicas, observed = fit.plot_predictive("$\\bad{$").axes[0].lines
    assert 20 <= len(replicas) <= 30
    assert_allclose(observed.get_xdata()[[0, -1]], [X[2:].min(), X[2:].max()], atol=0.02)
    assert_allclose(np.mean([np.interp(0, *line.get_data()) for line in replicas]), stats.norm.pdf(0), atol=0.04)


def test_counts_lie_beside_their_binomial_intervals(fit):
    (axes,) = fit.plot_predictive("count").axes
    values, observed = axes.lines[-1].get_data()
    assert_array_equal(observed[:8], np.bincount(COUNTS)[:8])
    assert observed.sum() == 400
    assert_allclose(
        bars(axes)[:8], stats.binom.ppf([0.055, 0.945], 400, stats.poisson(3).pmf(values[:8, None])), atol=3
    )


def test_ones_are_grouped_by_their_chance(fit):
    predicted, observed = fit.plot_predictive("one").axes[0].lines[-1].get_data()
    assert_allclose(predicted, np.sort(special.expit(2 * X)).reshape(10, -1).mean(axis=1), atol=0.03)
    assert_allclose(observed.mean(), ONES.mean())
    assert observed[0] < 0.2 < 0.8 < observed[-1]


def test_censored_data_is_drawn_as_kaplan_and_meier_would(fit):
    *replicas, observed = fit.plot_predictive("time").axes[0].lines
    data = stats.CensoredData.right_censored(np.minimum(TIMES, LIMITS), TIMES > LIMITS)
    at = np.arange(0.15, 4, 0.1)
    assert_allclose(np.interp(at, *observed.get_data()), stats.ecdf(data).sf.evaluate(at), atol=1e-4)
    assert_allclose(np.mean([np.interp(2, *line.get_data()) for line in replicas]), np.exp(-1), atol=0.02)


def test_the_curve_of_intervals_has_the_greatest_likelihood():
    # The masses p of [0, 1] and 1 - p of [2, 3] have the likelihood p^2 (1 - p), since the last row covers both.
    x, y = survival_curve(np.array([-np.inf, 0, 2, 0]), np.array([1, 1, 3, np.inf]))
    assert_array_equal(x, [0, 1, 2, 3])
    assert_allclose(y, [1, 1 / 3, 1 / 3, 0], atol=1e-6)


def test_a_few_rows_are_checked_one_by_one(fit):
    (axes,) = fit.plot_predictive("few").axes
    assert [(text.get_text(), text.get_parse_math()) for text in axes.get_xticklabels()] == [("$a$", 0), ("c", 0)]
    assert_array_equal(axes.lines[-1].get_ydata(), [1, 19])
    assert_allclose(bars(axes), [[-1.6, 1.6], [18.4, 21.6]], atol=0.45)


def test_vectors_are_checked_column_by_column(fit):
    assert_allclose([np.mean(axes.get_xlim()) for axes in fit.plot_predictive("pair").axes], [0, 100], atol=1)


def test_long_data_get_few_replicas(monkeypatch):
    m = ppl.Model()
    m.observe("y", ppl.Poisson(m.prior("rate", ppl.Gamma(1, rate=1))), np.tile(COUNTS, 250))
    fit, sizes, predict = m.fit(seed=1), [], Fit.predict
    monkeypatch.setattr(Fit, "predict", lambda f, **options: sizes.append(f["rate"].size) or predict(f, **options))
    assert "40 replicas" in fit.plot_predictive().get_supxlabel()
    assert sizes == [40]


def test_outliers_that_are_not_drawn_are_counted():
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("mu", ppl.Normal(0, 0.1)), 1), np.r_[X, -500, 900])
    (axes,) = m.fit(20, seed=1, check=False).plot_predictive().axes
    assert [text.get_text() for text in axes.texts] == ["2 too far out to draw"]
    assert np.abs(axes.get_xlim()).max() < 20
