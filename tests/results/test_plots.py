"""What the pictures of a fit's draws hold."""

import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ppl

PLOTS = ["plot_trace", "plot_posterior", "plot_forest", "plot_pairs", "plot_autocorrelation"]
NAMES = ["$x$", "$\\bad{$", "_hidden", "a/b", "<b>", "~x", "chain"]

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def fit():
    m = ppl.Model()
    m.prior("wide", ppl.Normal(np.arange(300), 1))
    mu = m.prior("mu", ppl.Normal(1234.5, 2))
    m.prior("k", ppl.Binomial(3, p=0.3))
    m.derive("fixed", 0 * mu + 2)
    m.derive("partly", ppl.log(mu - 1234.5))
    return m.fit(500, chains=3, seed=1, check=False)


@pytest.fixture(scope="module")
def funnel():
    m = ppl.Model()
    m.prior("x", ppl.Normal(0, ppl.exp(m.prior("v", ppl.Normal(0, 3)) / 2)))
    return m.fit(2500, chains=2, seed=1, method=ppl.HMC(step_size=0.7, steps=8), check=False)


def texts(figure):
    figure.savefig(io.BytesIO(), dpi=30)
    return [text for text in figure.findobj(matplotlib.text.Text) if text.get_text()]


def test_a_trace_has_a_line_for_each_chain(fit):
    (axes,) = fit.plot_trace("wide[7]").axes
    assert axes.get_title() == "wide[7]"
    assert_array_equal([line.get_ydata() for line in axes.lines], fit["wide"][..., 7])
    assert len({line.get_color() for line in axes.lines}) == 3
    assert not axes.collections


def test_a_large_array_crowds_nothing_out_and_the_figure_says_what_is_missing(fit):
    figure = fit.plot_trace(most=6)
    assert [axes.get_title() for axes in figure.axes] == ["wide[0]", "wide[1]", "mu", "k", "fixed", "partly"]
    assert "Showing 6 of 304 values" in figure.get_supxlabel()
    assert "Showing" not in fit.plot_trace("mu").get_supxlabel()


def test_a_posterior_is_a_density_or_bars_over_the_interval_of_the_summary(fit):
    smooth, whole, fixed, partly = fit.plot_posterior(["mu", "k", "fixed", "partly"], prob=0.8, kind="hdi").axes
    density, ends, median = smooth.lines
    assert_allclose(density.get_ydata(), stats.norm(1234.5, 2).pdf(density.get_xdata()), atol=0.03)
    assert_allclose(ends.get_xdata(), fit.summary("mu", prob=0.8, kind="hdi").iloc[0, 2:4])
    assert_allclose(median.get_xdata(), np.median(fit["mu"]))
    assert_allclose([bar.get_height() for bar in whole.patches], np.bincount(fit["k"].values.ravel()) / 1500)
    assert [label.get_text() for label in fixed.get_xticklabels()] == ["2"]
    assert partly.texts[0].get_text() == f"{int((fit['mu'] < 1234.5).sum())} not finite"


def test_each_row_of_a_forest_lies_at_its_label(fit):
    seen = []
    for axes in fit.plot_forest(["mu", "wide", "k"], most=5).axes:
        medians = {y: x for dots in axes.collections for x, y in dots.get_offsets()}
        for y, label in zip(axes.get_yticks(), (text.get_text() for text in axes.get_yticklabels()), strict=True):
            draws = fit["wide"][..., int(label[5])] if "[" in label else fit[label]
            spans = [line.get_xdata() for line in axes.lines if line.get_ydata()[0] == y]
            assert_allclose(spans, np.quantile(draws, [[0.055, 0.945], [0.25, 0.75]]))
            assert_allclose(medians[y], np.median(draws))
            seen.append(label)
    assert seen == ["mu", "k", "wide[0]", "wide[1]", "wide[2]"]


def test_autocorrelations_are_those_of_each_chain(funnel):
    (axes,) = funnel.plot_autocorrelation("v", max_lag=5).axes
    for line, chain in zip(axes.lines, funnel["v"].values, strict=True):
        centred = chain - chain.mean()
        expected = [centred[lag:] @ centred[: chain.size - lag] / (centred @ centred) for lag in range(6)]
        assert_allclose(line.get_ydata(), expected)


def test_every_divergence_is_marked_though_the_draws_are_thinned(funnel):
    flags = funnel.to_datatree()["sample_stats"]["diverging"].values
    assert flags.any()
    figure = funnel.plot_pairs()
    axes = figure.axes[2]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("v", "x")
    points = np.stack([funnel["v"], funnel["x"]], axis=-1)
    assert_array_equal(axes.collections[0].get_offsets(), points.reshape(-1, 2)[::2])
    assert_array_equal(axes.collections[1].get_offsets(), points[flags])
    assert f"{flags.sum():,} of 5,000 draws" in figure.get_supxlabel()
    assert_array_equal(funnel.plot_trace("v").axes[0].collections[0].get_offsets()[:, 0], flags.nonzero()[1])


@pytest.fixture(scope="module")
def oddly_named():
    m = ppl.Model()
    for name in NAMES:
        m.prior(name, ppl.Normal(0, 1))
    m.prior("d", ppl.Normal(0, 1), dims={"day": pd.to_datetime(["2020-01-31"]), "element": [1999]})
    return m.fit(50, chains=1, seed=1, check=False)


@pytest.mark.parametrize("plot", PLOTS)
def test_names_and_labels_stay_text(oddly_named, plot):
    shown = {text.get_text(): text for text in texts(getattr(oddly_named, plot)(most=8))}
    assert not any(shown[name].get_parse_math() for name in [*NAMES, "d[2020-01-31, 1999]"])


@pytest.mark.parametrize("plot", PLOTS)
def test_constants_and_values_that_are_not_finite_are_drawn(fit, plot):
    assert {"k", "fixed", "partly"} <= {text.get_text() for text in texts(getattr(fit, plot)(["k", "fixed", "partly"]))}


@pytest.mark.parametrize("method", ["laplace", "slice"])
def test_a_black_box_is_drawn(method):
    fit = ppl.sample(lambda x: -x @ x / 2, np.zeros(2), grad=lambda x: -x, draws=50, method=method, seed=1, check=False)
    for plot in PLOTS:
        assert {"x[0]", "x[1]"} <= {text.get_text() for text in texts(getattr(fit, plot)())}
    with pytest.raises(ppl.ModelError, match="no observed values"):
        fit.plot_predictive()


@pytest.mark.parametrize(
    ("plot", "options", "words"),
    [
        ("plot_trace", {"names": "wide[300]"}, r"'wide\[300\]' is not .* 'mu'"),
        ("plot_trace", {"names": []}, "nothing to show"),
        ("plot_trace", {"most": 0}, "most"),
        ("plot_pairs", {"names": "mu"}, "at least two"),
        ("plot_forest", {"prob": 89}, "between 0 and 1"),
        ("plot_predictive", {"names": "mu"}, "'mu' is not observed"),
    ],
)
def test_bad_arguments_leave_no_figure_behind(fit, plot, options, words):
    with pytest.raises(ppl.ModelError, match=words):
        getattr(fit, plot)(**options)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("module", ["matplotlib", "arviz_plots"])
@pytest.mark.parametrize("plot", PLOTS)
def test_the_error_says_what_to_install(fit, plot, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'need {module}.*pip install "\.\[plot\]"'):
        getattr(fit, plot)()


@pytest.mark.parametrize(("backend", "left_open"), [("module://matplotlib_inline.backend_inline", 0), ("agg", 1)])
def test_a_figure_that_a_notebook_has_shown_is_not_left_to_be_shown_again(fit, backend, left_open, monkeypatch):
    monkeypatch.setattr(matplotlib, "get_backend", lambda: backend)
    figure = fit.plot_trace("mu")
    assert len(pyplot.get_fignums()) == 1
    assert figure._repr_html_() is None
    assert len(pyplot.get_fignums()) == left_open
