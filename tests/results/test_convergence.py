"""Each kind of trouble gets a sentence that names the variable and a next step."""

import re

import numpy as np
import pytest
from scipy import signal

import ppl
from ppl.dsl.model import statements
from ppl.results.convergence import Variable, complaints
from ppl.results.diagnostics import diagnose
from ppl.results.variables import Labels

Z = np.random.default_rng(1).normal(size=(2, 4, 1000))
FIRST_CHAIN, DRAW = np.arange(4)[:, None] == 0, np.arange(1000)


def said(suspect, **flags):
    m = ppl.Model()
    a = m.prior("a", ppl.Flat(), dims={"site": ["fine", "suspect"]})
    draws = np.stack([Z[0], suspect], axis=-1)
    variable = Variable(statements(m)["a"], Labels.of("a", a), draws, diagnose(draws), draws.shape[2])
    return complaints(
        [variable], dict.fromkeys(("diverging", "reached_max_treedepth"), np.zeros((4, 1000))) | flags, 10
    )


@pytest.mark.parametrize("draws", [Z[1], 1e-30 * Z[1], 1e12 * Z[1], Z[1] ** -2])
def test_sound_draws_get_no_complaint(draws):
    assert said(draws) == []


@pytest.mark.parametrize(
    ("draws", "flags", "sentence"),
    [
        (Z[1] + FIRST_CHAIN, {}, r"R-hat.*a\[suspect\].*more draws"),
        (Z[1] * (1 + 3 * FIRST_CHAIN), {}, r"R-hat.*a\[suspect\]"),
        (signal.lfilter([1], [1, -0.95], Z[1]), {}, r"ESS.*a\[suspect\].*more draws"),
        (np.where(FIRST_CHAIN, 0.5, Z[1]), {}, r"stuck.*a\[suspect\].*init="),
        (1e9 * Z[1].cumsum(axis=1), {}, r"a\[suspect\].*infinity.*proper priors"),
        (Z[1], {"diverging": Z[1] < -2.5}, r"diverged.*a\[suspect\] is low.*target_accept"),
        (Z[1], {"diverging": Z[1] > 2.5}, r"diverged.*a\[suspect\] is high"),
        (Z[1].cumsum(axis=1), {"reached_max_treedepth": Z[0] > 0}, r"depth of 10.*a\[suspect\].*max_depth=12"),
    ],
)
def test_made_up_trouble(draws, flags, sentence):
    found = said(draws, **flags)
    assert any(re.search(sentence, warning) for warning in found), found
    assert not any("fine" in warning for warning in found)


def funnel(m):
    m.prior("z", ppl.Normal(0, ppl.exp(m.prior("x", ppl.Normal(0, 3)))), shape=5)


def wells(m):
    m.potential("wells", -((abs(m.prior("x", ppl.Flat())) - 50) ** 2))


@pytest.mark.parametrize(
    ("declare", "options", "sentence"),
    [
        (funnel, {"draws": 5000}, "diverged.* x is low"),
        (funnel, {"method": ppl.NUTS(max_depth=1)}, "tree depth of 1"),
        (wells, {"init": [{"x": -50}, {"x": 50}] * 2}, r"R-hat.* x .*modes"),
        (lambda m: m.prior("x", ppl.Flat()), {}, "x run off towards infinity"),
        (lambda m: m.observe("y", ppl.Bernoulli(logit=m.prior("x", ppl.Flat())), [1, 1]), {}, "x run off"),
        (lambda m: m.prior("x", ppl.Normal(0, 1)), {"draws": 30}, "ESS.* x "),
        (lambda m: m.derive("root", ppl.sqrt(m.prior("x", ppl.Normal(0, 1)))), {}, "root are NaN"),
    ],
)
def test_real_trouble_is_issued_as_a_warning(declare, options, sentence):
    m = ppl.Model()
    declare(m)
    with pytest.warns(ppl.ConvergenceWarning) as caught:
        fit = m.fit(**{"seed": 1, "method": "nuts", "cores": 1} | options)
    assert [str(warning.message) for warning in caught] == fit.warnings
    assert any(re.search(sentence, warning) for warning in fit.warnings), fit.warnings


def test_constants_rare_events_and_huge_derived_values_are_no_trouble():
    m = ppl.Model()
    x = m.prior("x", ppl.Normal(0, 1))
    m.derive("others", [0 * x, x > 2.5, 1e200 * x])
    assert m.fit(seed=1, method="nuts", cores=1).warnings == []


def test_a_scale_that_sinks_to_zero_is_named():
    m = ppl.Model()
    tau = m.prior("tau", ppl.Flat(lower=0))
    m.potential("log-uniform", -ppl.log(tau))
    m.observe("y", ppl.Normal(m.prior("theta", ppl.Normal(0, tau), shape=4), 10), [3, -8, 12, 1])
    found = m.fit(seed=1, check=False).warnings
    assert any("tau run off towards 0" in warning for warning in found), found
    assert not any("diverged" in warning and "theta" in warning for warning in found)
