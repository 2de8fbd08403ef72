"""Elementary and special functions as branch-free vector code.

LLVM would call the C library once for each lane. Scalars do call it: it is as fast there and compiles sooner.
Polynomial coefficients are Chebyshev interpolants (mpmath's `chebyfit`) on the stated intervals, lowest
power first.
"""

import math
from collections.abc import Sequence

from ppl.backend.codegen.builder import Value

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to a whole number and leaves that number, with the exponent bias, in the low bits.
_ROUNDER = 1.5 * 2**52 + 1023

# fmt: off
# (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2
_EXP = (0.5000000000000001, 0.16666666666666669, 0.04166666666662413, 0.008333333333330062,
        0.0013888888917213717, 0.00019841269863053618, 2.4801521295954376e-05, 2.7557268459997064e-06,
        2.7620088445409746e-07, 2.510038549551032e-08)
# (2 atanh(s) / s - 2) / s^2, in s^2, for |s| <= 3 - 2 sqrt(2) and for |s| <= 1/3
_ATANH_NARROW = (0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508,
                 0.18182889125261723, 0.15331721600556042, 0.14616449685043406)
_ATANH_WIDE = (0.6666666666666666, 0.40000000000014585, 0.2857142856710876, 0.22222222717427864,
               0.18181789436132859, 0.15385570064958623, 0.13314144209654935, 0.12001072809590713,
               0.08800738486144674, 0.1616404561194353)
# Phi(-t) exp(t^2 / 2) (t + 5), in (t - 5) / (t + 5), for t >= 0
_NORMAL_TAIL = (0.769193049750063, -0.6653825028900577, 0.4953056159699768, -0.3135331566712138,
                0.16502036617034282, -0.06911863870881432, 0.020795066800941616, -0.00299337673822322,
                -0.0007978694094808063, 0.00054489883090093, -5.9375673286488655e-05, -4.976177118979218e-05,
                1.6681099115863468e-05, 3.977912640593242e-06, -2.769337871043854e-06, -3.310698071526862e-07,
                4.340262594829775e-07, 3.581840051543223e-08, -6.782555313291156e-08, -5.015649939857857e-09,
                9.446827519677366e-09, 5.037302126379857e-10, -8.166192624428987e-10)
# fmt: on
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_STIRLING = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1))
_DIGAMMA = tuple(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))


def _fma(a: Value, b: Value | float, c: Value | float) -> Value:
    return a.builder.intrinsic("fmuladd", a, b, c)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule in x^2 over pairs of terms, which halves the chain of dependent operations."""
    pairs: list[Value | float] = [
        _fma(x, coefficients[k + 1], coefficients[k]) for k in range(0, len(coefficients) - 1, 2)
    ]
    total = coefficients[-1] if len(coefficients) % 2 else pairs.pop()
    for pair in reversed(pairs):
        total = _fma(x * x, total, pair)
    assert isinstance(total, Value)
    return total


def at_least(x: Value, floor: Value | float) -> Value:
    """max(x, floor), and NaN where x is."""
    return x.builder.select(x < floor, floor, x)


def finite_or_zero(x: Value) -> Value:
    return x.builder.select(abs(x) < math.inf, x, 0.0, likely=True)


def per_lane(function: str, *operands: Value) -> Value:
    """A function of the C library, called once for each lane."""
    b = operands[0].builder
    args = b.align(*operands)
    return b.pack([b.call(function, *(b.extract(a, lane) for a in args)) for lane in range(args[0].lanes)])


def _power_of_two(rounded: Value) -> Value:
    b = rounded.builder
    return b.cast("bitcast", b.binary("shl", b.cast("bitcast", rounded, "i64"), 52), "double")


def _reduce_exp(x: Value) -> tuple[Value, Value]:
    """(k + _ROUNDER, exp(r) - 1), where x = k log(2) + r."""
    rounded = _fma(x, 1 / math.log(2), _ROUNDER)
    k = rounded - _ROUNDER
    r = _fma(k, -_LN2_LOW, _fma(k, -_LN2_HIGH, x))
    return rounded, _fma(r * r, _polynomial(r, _EXP), r)


def _clamp_exp(x: Value) -> Value:
    return at_least(x.builder.select(x > 710.0, 710.0, x), -746.0)


def exp(x: Value) -> Value:
    if x.lanes == 1:
        return per_lane("exp", x)
    rounded, excess = _reduce_exp(_clamp_exp(x))
    # 2^k comes in two halves, so that overflow and gradual underflow happen by themselves.
    k = rounded - _ROUNDER
    half = _fma(k, 0.5, _ROUNDER)
    scale = _power_of_two(half)
    return _fma(excess, scale, scale) * _power_of_two(rounded - (half - _ROUNDER))


def _decay(x: Value) -> Value:
    """exp(-|x|), with results below 1e-308 flushed to zero."""
    if x.lanes == 1:
        return exp(-abs(x))
    rounded, excess = _reduce_exp(at_least(-abs(x), -709.1))
    scale = _power_of_two(rounded)
    return _fma(excess, scale, scale)


def expm1(x: Value) -> Value:
    if x.lanes == 1:
        return per_lane("expm1", x)
    return x.builder.select(abs(x) < 0.34, _reduce_exp(_clamp_exp(x))[1], exp(x) - 1.0)


def _log_near_one(f: Value, coefficients: Sequence[float]) -> Value:
    """log(1 + f) = 2 atanh(s), where s = f / (2 + f) and so 2 s = f - s f."""
    s = f / (f + 2.0)
    return _fma(s, _fma(s * s, _polynomial(s * s, coefficients), -f), f)


def log(x: Value) -> Value:
    if x.lanes == 1:
        return per_lane("log", x)
    b = x.builder
    subnormal = x < 2.0**-1022
    root_half = 0x3FE6A09E667F3BCD
    bits = b.cast("bitcast", b.select(subnormal, x * 2.0**54, x), "i64") + (0x3FF0000000000000 - root_half)
    mantissa = b.cast("bitcast", b.binary("and", bits, 2**52 - 1) + root_half, "double")
    exponent = b.cast("bitcast", b.binary("or", b.binary("lshr", bits, 52), 0x4330000000000000), "double")
    k = exponent - b.select(subnormal, 2.0**52 + 1023 + 54, 2.0**52 + 1023)
    ordinary = _fma(k, _LN2_HIGH, _fma(k, _LN2_LOW, _log_near_one(mantissa - 1.0, _ATANH_NARROW)))
    not_positive = b.select(b.compare("oeq", x, 0.0), -math.inf, math.nan)
    return b.select(x > 0.0, b.select(x < math.inf, ordinary, x), not_positive)


def log1p(x: Value) -> Value:
    if x.lanes == 1:
        return per_lane("log1p", x)
    b = x.builder
    u = b.binary("fadd", x, 1.0)
    return log(u) + finite_or_zero(b.binary("fsub", x, u - 1.0) / u)


def sigmoid(x: Value) -> Value:
    e = _decay(x)
    return x.builder.select(x < 0.0, e, 1.0) * (1.0 / (e + 1.0))


def softplus(x: Value) -> Value:
    return at_least(x, 0.0) + _log_near_one(_decay(x), _ATANH_WIDE)


def tanh(x: Value) -> Value:
    t = expm1(abs(x) * -2.0)
    return x.builder.intrinsic("copysign", t / (t + 2.0), x)


def power(base: Value, exponent: Value) -> Value:
    b = base.builder
    if base.lanes == exponent.lanes == 1:
        return per_lane("pow", base, exponent)
    # A zero factor wins, as in C: x^0 and 1^y are 1 whatever x and y are.
    logarithm = log(abs(base))
    trivial = b.binary("or", b.compare("oeq", exponent, 0.0), b.compare("oeq", logarithm, 0.0))
    size = exp(b.select(trivial, 0.0, exponent * logarithm))
    odd = b.compare("oeq", exponent - b.intrinsic("floor", exponent * 0.5) * 2.0, 1.0)
    fractional = b.compare("une", exponent, b.intrinsic("floor", exponent))
    undefined = b.binary("and", fractional, finite_or_zero(base) < 0.0)
    return b.select(undefined, math.nan, b.select(odd, b.intrinsic("copysign", size, base), size))


def _shift_up(x: Value) -> tuple[Value, Value, Value]:
    """Move x past 8, where Stirling's series holds: (z, x (x + 1) ... (z - 1), the derivative of that)."""
    b = x.builder
    small = x < 8.0
    u = x * (x + 7.0)  # (x + k) (x + 7 - k) = u + k (7 - k)
    left, right = u * (u + 6.0), (u + 10.0) * (u + 12.0)
    slope = _fma(_fma(u, 2.0, 6.0), right, left * _fma(u, 2.0, 22.0)) * _fma(x, 2.0, 7.0)
    return b.select(small, x + 8.0, x), b.select(small, left * right, 1.0), b.select(small, slope, 0.0)


def log_gamma(x: Value) -> Value:
    """For x >= 0."""
    z, product, _ = _shift_up(x)
    r = 1.0 / z
    series = _fma(r, _polynomial(r * r, _STIRLING), 0.5 * math.log(2 * math.pi) - 0.5)
    return _fma(z - 0.5, log(z) - 1.0, series) - log(product)


def digamma(x: Value) -> Value:
    """For x >= 0."""
    z, product, slope = _shift_up(x)
    r = 1.0 / z
    return log(z) - r * _fma(r, _polynomial(r * r, _DIGAMMA), 0.5) - slope / product


def _scaled_tail(x: Value) -> Value:
    """Phi(-|x|) exp(x^2 / 2)."""
    r = 1.0 / (abs(x) + 5.0)
    return _polynomial(_fma(r, -10.0, 1.0), _NORMAL_TAIL) * r


def _normal_tail(x: Value) -> Value:
    return _scaled_tail(x) * _decay(abs(x) * abs(x) * 0.5)


def normal_cdf(x: Value) -> Value:
    return x.builder.select(x < 0.0, _normal_tail(x), 1.0 - _normal_tail(x))


def inverse_mills(x: Value) -> Value:
    """phi(x) / Phi(x). Below 0 their common exponential is cancelled exactly."""
    b = x.builder
    density = b.select(x < 0.0, 1.0, _decay(abs(x) * abs(x) * 0.5)) * (1 / math.sqrt(2 * math.pi))
    return b.select(x < -1e9, -x, density / b.select(x < 0.0, _scaled_tail(x), 1.0 - _normal_tail(x)))


def log_normal_cdf(x: Value) -> Value:
    below = log(_scaled_tail(x)) - abs(x) * abs(x) * 0.5
    return x.builder.select(x < 0.0, below, _log_near_one(-_normal_tail(x), _ATANH_WIDE))
