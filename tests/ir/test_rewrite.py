"""Ordinary spellings are exact far into the tails, in value and gradient, and awkward points have right gradients."""

from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest

import ppl
from ppl.analysis.lower import Layout, lower
from ppl.backend.build import compiled, gradient_program
from ppl.ir.interpret import evaluate


def run(function, x):
    """The interpreter's values, the compiled values, and the compiled gradient of their sum."""
    x = np.asarray(x, float)
    unknown = ppl.Model().prior("x", ppl.Flat(), shape=x.shape)
    node, layout = function(unknown).node, Layout.of({"x": unknown.node})
    values, density = compiled(lower(layout, outputs=[node]), gradient_program(layout, [node]), lanes=4)
    return np.ravel(evaluate(node, {"x": x})), values.caller()(x.ravel())[1], density.caller()(x.ravel())[1]


MPMATH = SimpleNamespace(
    **{name: getattr(mp, name) for name in ("exp", "log", "log1p", "expm1", "sqrt")},
    sigmoid=lambda x: 1 / (1 + mp.exp(-x)),
    softplus=lambda x: mp.log1p(mp.exp(x)),
    normal_cdf=mp.ncdf,
)
WIDE = [-800, -100, -38, -36, -1, 1e-9, 2, 38, 100, 800]
CHANCES = {
    "sigmoid": (lambda f, x: f.sigmoid(x), WIDE),
    "reciprocal": (lambda f, x: 1 / (1 + f.exp(-x)), WIDE),
    "negative power": (lambda f, x: (f.exp(-x) + 1) ** -1, WIDE),
    "odds": (lambda f, x: f.exp(x) / (1 + f.exp(x)), WIDE),
    "two odds": (lambda f, x: f.exp(x) / (f.exp(x / 2) + f.exp(x)), WIDE),
    "complement": (lambda f, x: 1 - 1 / (1 + f.exp(x)), WIDE),
    "probit": (lambda f, x: f.normal_cdf(x), [-45, -9, -1, 0.5, 9, 45]),
    "cloglog": (lambda f, x: 1 - f.exp(-f.exp(x)), [-800, -38, -36, -1, 2, 6.8]),
    "cloglog with time": (lambda f, x: 1 - f.exp(-f.exp(x) * 2.5), [-800, -38, -36, -1, 2, 5.8]),
    "cloglog by expm1": (lambda f, x: -f.expm1(-3 * f.exp(x)), [-800, -38, -36, -1, 2, 5.8]),
    "survival": (lambda f, x: f.exp(x), [-800, -40, -1, -1e-20]),
}
SPELLINGS = {
    **{f"log {n}": (lambda f, x, p=p: f.log(p(f, x)), at) for n, (p, at) in CHANCES.items()},
    **{f"log not {n}": (lambda f, x, p=p: f.log(1 - p(f, x)), at) for n, (p, at) in CHANCES.items()},
    **{f"log1p {n}": (lambda f, x, p=p: f.log1p(-p(f, x)), at) for n, (p, at) in CHANCES.items()},
    "scaled odds": (lambda f, x: 3 * f.exp(x) / (1 + f.exp(x)), WIDE),
    "softplus": (lambda f, x: f.log(1 + f.exp(x)), WIDE),
    "softplus by log1p": (lambda f, x: f.log1p(f.exp(x)), WIDE),
    "log softplus": (lambda f, x: f.log(f.log(f.exp(x) + 1)), WIDE),
    "exposure": (lambda f, x: f.log(2.5 * f.exp(x)), WIDE),
    "root": (lambda f, x: f.log(1 / f.sqrt(f.exp(x) / 3)), WIDE),
    "square": (lambda f, x: f.log(f.exp(x) ** 2), WIDE),
    "cube": (lambda f, x: f.log(f.exp(x) ** 3), WIDE),
    "two exponentials": (lambda f, x: f.log(f.exp(x) + f.exp(2 * x)), WIDE),
    "expm1": (lambda f, x: (f.exp(x) - 1) * 1e20, [-1e-20, 1e-12, 1]),
    "small log1p": (lambda f, x: f.log1p(-f.exp(x)) * 1e20, [-50, -30]),
    "far probit": (lambda f, x: f.log(f.normal_cdf(x)), [-1e9, -1e5]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling_is_exact(name):
    spelling, at = SPELLINGS[name]
    with mp.workdps(520):
        step = mp.mpf(10) ** -45
        here, ahead = ([spelling(MPMATH, mp.mpf(x) + shift) for x in at] for shift in (0, step))
        values, slopes = (
            np.array(here, float),
            np.array([(b - a) / step for a, b in zip(here, ahead, strict=True)], float),
        )
    repeated = np.tile(np.arange(len(at)), 2)
    for index in (np.arange(len(at)), repeated):
        interpreted, compiled, gradient = run(lambda x, index=index: spelling(ppl, x[index]), at)
        np.testing.assert_allclose(interpreted, values[index], rtol=1e-13, atol=2e-16)
        np.testing.assert_allclose(compiled, values[index], rtol=1e-13, atol=2e-16)
        np.testing.assert_allclose(gradient, slopes * np.bincount(index), rtol=1e-12, atol=1e-15)


INDEX = np.array([1, 0, 0])
DOSE = np.array([0.0, 1.0, 2.0])
# A function, a point, the values there, and the gradient of their sum.
POINTS = {
    "log through indexing": (lambda x: ppl.log(1 - ppl.sigmoid(x)[INDEX]), [800, -800], [0, -800, -800], [-2, 0]),
    "log through a choice": (lambda x: ppl.log(ppl.where(x > 0, ppl.exp(x), 1)), [800, -800], [800, 0], [1, 0]),
    "log through a join": (lambda x: ppl.log(ppl.stack([ppl.exp(x), 1])), -800, [-800, 0], [1]),
    "log softmax": (lambda x: ppl.log(ppl.softmax(x)[INDEX]), [900, -900], [-1800, 0, 0], [-1, 1]),
    "log of shares": (lambda x: ppl.log(ppl.exp(x) / ppl.exp(x).sum()), [900, -900], [0, -1800], [-1, 1]),
    "log sum of gathered": (lambda x: ppl.log(ppl.exp(x[INDEX]).sum()), [-900, 900], [900], [0, 1]),
    "logsumexp with -inf": (lambda x: ppl.logsumexp(x + np.array([0, -np.inf])), [3, 1], [3], [1, 0]),
    "tied logaddexp": (lambda x: np.logaddexp(x[0], x[1]), [0, 0], [np.log(2)], [0.5, 0.5]),
    "unused root": (lambda x: ppl.where(x > 0, ppl.sqrt(x), -x), [4, 0, -1], [2, 0, 1], [0.25, -1, -1]),
    "unused overflow": (lambda x: ppl.where(x < 1, ppl.exp(x).cumsum(), x), [0, 900], [1, 900], [1, 1]),
    "unused quotient": (lambda x: ppl.where(DOSE > 0, x / DOSE, x), 3, [3, 3, 1.5], [2.5]),
    "zero dose": (lambda x: DOSE**x, 2, [0, 1, 4], [4 * np.log(2)]),
    "zero dose, scaled": (lambda x: (DOSE * x[0]) ** x[1], [1, 0.5], DOSE**0.5, [0.5 + 0.5**0.5, 2**0.5 * np.log(2)]),
    "log of zero dose": (lambda x: ppl.sigmoid(x * ppl.log(DOSE)), 1, [0, 0.5, 2 / 3], [2 / 9 * np.log(2)]),
    "root of zero dose": (lambda x: ppl.sqrt(DOSE * x), 1, DOSE**0.5, [0.5 + 0.5**0.5]),
    "powers of zero": (lambda x: x**DOSE, 0, [1, 0, 0], [1]),
    "powers of a negative": (lambda x: x**DOSE, -3, [1, -3, 9], [-5]),
    "zero times log zero": (lambda x: ppl.xlogy(DOSE, x), [0, 1, 1], [0, 0, 0], [0, 1, 2]),
    "abs at zero": (lambda x: abs(x), [-1, 0, 1], [1, 0, 1], [-1, 0, 1]),
    "tied extremes": (lambda x: ppl.maximum(x[0], x[1]) + ppl.minimum(x[0], x[1]), [1, 1], [2], [1, 1]),
    "norm at zero": (lambda x: ppl.sqrt((x * x).sum()) + x[0], [0, 0], [0], [1, 0]),
    "whole quotient": (lambda x: x // 49 + x % 49, [49, 98], [1, 2], [1, 1]),
    "whole quotient by unknown": (lambda x: np.array([49, 98]) // x, 49, [1, 2], [0]),
    "subnormal divisor": (lambda x: x * 1e-310 / 1e-310 > 0.5, [0.25, 1], [0, 1], [0, 0]),
    "gammaln beside a pole": (ppl.gammaln, [-1e-20, 1e-20], [20 * np.log(10)] * 2, [1e20, -1e20]),
}


@pytest.mark.parametrize("name", POINTS)
def test_awkward_point(name):
    function, at, values, gradient = POINTS[name]
    for got, expected in zip(run(function, at), (values, values, gradient), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-13, atol=1e-15)


def test_choice_between_deep_chains():
    a, b = x = ppl.Model().prior("x", ppl.Flat(), shape=2)
    expected = 1.0
    for _ in range(2000):
        a, b, expected = ppl.sin(a), ppl.sin(b), np.sin(expected)
    assert evaluate(ppl.where(x[0] > 0, a, b).node, {"x": [1.0, 2.0]}) == pytest.approx(expected)
