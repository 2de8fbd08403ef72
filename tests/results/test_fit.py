"""What a fit hands back."""

import subprocess
import sys

import arviz_stats
import numpy as np
import pandas as pd
import pytest

import ppl

QUICK = {"seed": 1, "check": False, "method": "nuts", "cores": 1}


@pytest.fixture(scope="module")
def fit():
    m = ppl.Model()
    d = m.table({"site": ["north", "east", "north"], "y": [1.0, 4.0, 2.0]}, dim="house")
    g, sigma = d.group("site"), m.prior("sigma", ppl.Gamma(3, rate=3))
    a = m.prior("a", ppl.Normal(0, 1), dims=g)
    m.prior("w", ppl.Normal(0, 1), shape=(2, 1), dims=(g, None))
    m.observe("y", ppl.Normal(m.derive("mean", a[g]), sigma), d["y"])
    m.derive("large", sigma * np.arange(1001))
    return m.fit(300, **QUICK)


def test_labels(fit):
    assert [fit[name].dims[2:] for name in fit] == [(), ("site",), ("site", "w_dim_1"), ("house",), ("large_dim_0",)]
    rows = ["sigma", "a[east]", "a[north]", "w[east, 0]", "w[north, 0]", "mean[0]", "mean[1]", "mean[2]"]
    assert list(fit.summary().index) == rows
    np.testing.assert_array_equal(fit["mean"], fit["a"].sel(site=["north", "east", "north"]))
    np.testing.assert_allclose(fit.summary("large")["mean"], float(fit["sigma"].mean()) * np.arange(1001))
    assert repr(fit).startswith("<Fit: 4 chains of 300 draws of sigma, a, w, mean, large>")
    with pytest.raises(KeyError, match=r"'typo'.*sigma"):
        fit["typo"]


@pytest.mark.parametrize("kind", ["eti", "hdi"])
def test_the_summary_is_arvizs_of_the_datatree(fit, kind):
    theirs = arviz_stats.summary(fit.to_datatree(), ci_prob=0.89, ci_kind=kind, round_to="none")
    ours = fit.summary(kind=kind)
    assert list(ours.columns) == list(theirs.columns)
    # These follow arviz-stats 1.x. In 0.8, sd divides by n, mcse_sd is wrong and the hdi columns hold the eti.
    changed = list(ours.filter(regex="sd|hdi")) if arviz_stats.__version__.startswith("0.") else []
    pd.testing.assert_frame_equal(
        ours.drop(columns=changed), theirs.drop(columns=changed), check_index_type=False, rtol=1e-8
    )


@pytest.mark.parametrize("options", [{"prob": 89}, {"prob": "a"}, {"kind": "hpd"}])
def test_bad_intervals_are_refused(fit, options):
    with pytest.raises(ppl.ModelError, match=next(iter(options))):
        fit.summary(**options)


def test_the_datatree_holds_data_and_statistics_and_is_a_copy(fit):
    tree = fit.to_datatree()
    assert {"diverging", "energy", "lp", "tree_depth", "step_size"} <= set(tree["sample_stats"].data_vars)
    assert tree["sample_stats"]["diverging"].dtype == bool
    assert tree["observed_data"]["y"].to_series().to_dict() == {0: 1, 1: 4, 2: 2}
    np.testing.assert_array_equal(tree["constant_data"]["site_index"], [1, 0, 1])
    tree["posterior"]["sigma"].values[:] = 0
    assert (fit["sigma"] > 0).all()


def test_names_that_collide_with_dimensions():
    m = ppl.Model()
    g = m.table({"site": ["p", "q"]}).group("site")
    a = m.prior("site", ppl.Normal(0, 1), dims=g)
    m.prior("chain", ppl.Normal(5, 1))
    m.prior("pairs", ppl.Normal(0, 1), dims=(g, g))
    m.prior("x", ppl.Normal(0, 1), shape=3)
    m.prior("z", ppl.Normal(0, 1), dims={"x_dim_0": ["u", "v"]})
    m.derive("mg/l", 2 * a)
    m.observe("per/day", ppl.Normal(a[g], 1), [1, 2])
    fit = m.fit(50, **QUICK)
    assert fit["site"].sel(site="q").shape == (4, 50)
    assert fit["pairs"].dims[2:] == ("site", "site_bis")
    theirs = arviz_stats.summary(fit.to_datatree(), round_to="none")
    np.testing.assert_allclose(theirs["mean"], fit.summary()["mean"])


@pytest.mark.parametrize(("draws", "chains"), [(1, 1), (3, 2), (4, 1), (5, 4)])
def test_very_short_fits_have_a_summary_and_a_warning(draws, chains):
    m = ppl.Model()
    m.prior("x", ppl.Normal(0, 1))
    m.derive("constant", 3.0)
    fit = m.fit(draws, chains=chains, **QUICK)
    np.testing.assert_allclose(fit.summary(prob=0.995, kind="hdi")["mean"], [fit["x"].mean(), 3])
    assert fit.summary(prob=0.995).loc["constant", "eti99.5_lb"] == 3
    assert any("more draws" in warning for warning in fit.warnings)


def test_a_summary_loads_nothing_for_labelled_arrays_plots_or_storage():
    code = (
        "import sys, ppl; m = ppl.Model(); m.prior('x', ppl.Normal(0, 1)); m.fit(seed=1).summary();"
        "print({'xarray', 'arviz_stats', 'matplotlib', 'zarr'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
