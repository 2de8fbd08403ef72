"""Vector math against mpmath and, at special values, against NumPy and SciPy."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest
import sympy
from scipy import special

from ppl.backend import build
from ppl.ir.algebra import SYMBOLS
from ppl.ir.plates import Access, Assignment, Buffer, Plate, Program, Store

TINY, HUGE, EPSILON = np.finfo(float).tiny, np.finfo(float).max, np.finfo(float).eps
BLOCK = 16
LANES = pytest.mark.parametrize("lanes", [1, 2, 4, 8])


@cache
def compiled(name, arity, lanes):
    source, target = Buffer("input", arity * BLOCK), Buffer("output", BLOCK)
    plate = Plate((BLOCK,), sequential=int(lanes == 1))
    operands = {s: plate.append(Access(source, k * BLOCK, (1,))) for k, s in enumerate(SYMBOLS[:arity])}
    value = plate.append(Assignment(sympy.Function(name)(*operands), operands))
    plate.stores.append(Store(Access(target, 0, (1,)), value, "set"))
    return build.compiled(Program([plate], source, target, Buffer("work", 1)), lanes=lanes)[0].caller()


def run(name, lanes, *args):
    count = len(args[0])
    blocks = np.hstack([np.resize(arg, (-(-count // BLOCK), BLOCK)) for arg in args])
    return np.concatenate([compiled(name, len(args), lanes)(block)[1] for block in blocks])[:count]


def points():
    rng = np.random.default_rng(0)
    edges = np.array([TINY, 0.34, np.log(2) / 2, 0.5**0.5, 1, 2**0.5, 2, 8, 37.5, 708.39, 709.78, 709.79, 745.1, 746])
    sizes = [edges, np.nextafter(edges, 0), np.nextafter(edges, 1e3), [5e-324, 1e-310, 1e154, 1e155, 1e300, HUGE]]
    sizes += [10 ** rng.uniform(-320, 308, 60), 10 ** rng.uniform(-18, 0, 60)]
    sizes += [rng.uniform(0, top, 100) for top in (2, 10, 40, 760)]
    return np.concatenate([*sizes, -np.concatenate(sizes)])


def tamed(x):
    """mpmath is slow on exponentials far beyond any double."""
    return max(min(x, 2000), -2000)


def log_cdf(x):
    if x < -1e6:
        return -x * x / 2 - mp.log(-x * mp.sqrt(2 * mp.pi)) - 1 / x**2
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-tamed(x)))


# The exact function, the least argument, and the absolute error allowed beside a few units in the last place.
EXACT = {
    "exp": (lambda x: mp.exp(tamed(x)), -np.inf, 5e-324),
    "expm1": (lambda x: mp.expm1(tamed(x)), -np.inf, 0),
    "log": (mp.log, 0, 0),
    "log1p": (mp.log1p, -1, 0),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-tamed(x))), -np.inf, TINY),
    "softplus": (lambda x: max(x, 0) + mp.log1p(mp.exp(-abs(tamed(x)))), -np.inf, TINY),
    "tanh": (lambda x: mp.tanh(tamed(x)), -np.inf, 0),
    "log_gamma": (mp.loggamma, 0, 1e-14),
    "digamma": (mp.digamma, 0, 4e-15),
    "normal_cdf": (lambda x: mp.ncdf(tamed(x)), -np.inf, TINY),
    "log_normal_cdf": (log_cdf, -np.inf, TINY),
    "inverse_mills": (
        lambda x: -x - 1 / x if x < -1e6 else mp.npdf(tamed(x) if x > 0 else x) / mp.exp(log_cdf(x)),
        -np.inf,
        TINY,
    ),
    "erf": (lambda x: mp.erf(tamed(x)), -np.inf, 5e-324),
    "sin": (mp.sin, -np.inf, 0),
    "cos": (mp.cos, -np.inf, 0),
    "tan": (mp.tan, -np.inf, 0),
}


@cache
def exact(name):
    function, least, _ = EXACT[name]
    x = points()[points() > least]
    with mp.workdps(40):
        return x, np.array([float(function(mp.mpf(float(value)))) for value in x])


def assert_within(x, got, expected, relative, absolute):
    with np.errstate(all="ignore"):
        good = (got == expected) | (
            np.isfinite(expected) & (abs(got - expected) <= relative * abs(expected) + absolute)
        )
    assert good.all(), list(zip(x[~good], got[~good], expected[~good], strict=True))[:5]


@LANES
@pytest.mark.parametrize("name", EXACT)
def test_accuracy(name, lanes):
    x, expected = exact(name)
    units = np.full(len(x), 4.0)
    if "normal" in name or "mills" in name:
        # Where the result is a multiple of exp(-x^2 / 2), rounding x^2 costs x^2 / 2 units.
        units += 4 + np.where((x > 0) | (name == "normal_cdf"), np.clip(x, -40, 40) ** 2 / 2, 0)
    assert_within(x, run(name, lanes, x), expected, units * EPSILON, EXACT[name][2])


SPECIAL = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "tan")},
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "normal_cdf": special.ndtr,
    "log_normal_cdf": special.log_ndtr,
    "inverse_mills": lambda x: np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2)),
    "log_gamma": special.gammaln,
    "digamma": special.digamma,
    "finite_or_zero": lambda x: np.where(np.isfinite(x), x, 0),
}


@LANES
@pytest.mark.parametrize("name", SPECIAL)
def test_special_values(name, lanes):
    x = np.array([0, np.inf, np.nan] + ([] if "gamma" in name else [-0.0, -1, -2, -np.inf, -np.nan]))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(name, lanes, x), SPECIAL[name](x), rtol=1e-14)


@LANES
@pytest.mark.parametrize("name", ["power", "minimum", "maximum", "atan2"])
def test_special_pairs(name, lanes):
    values = [0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.0**60, -1e-20, 1e-310, np.inf, -np.inf, np.nan]
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(name, lanes, a, b), getattr(np, name)(a, b), rtol=2e-13)


@LANES
def test_power_accuracy(lanes):
    rng = np.random.default_rng(1)
    base, exponent = np.exp(rng.normal(0, 8, 400)), rng.normal(0, 8, 400)
    with mp.workdps(40):
        expected = np.array([float(mp.power(a, b)) for a, b in zip(base, exponent, strict=True)])
    units = 4 + 2 * abs(exponent * np.log(base))
    assert_within(base, run("power", lanes, base, exponent), expected, units * EPSILON, 0)
