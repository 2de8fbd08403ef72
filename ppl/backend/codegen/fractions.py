"""Continued fractions as vector loops, which run until every lane has settled."""

from collections.abc import Callable, Sequence

from ppl.backend.codegen import vectormath
from ppl.backend.codegen.builder import Value
from ppl.ir import fractions
from ppl.ir.fractions import Dual, Fraction


def _solved(name: str, fraction: Callable[[Value], Fraction], operands: Sequence[Value]) -> list[Value]:
    """The fraction, and its derivative in each shape. All who ask for any of them share one loop."""
    b, lanes = operands[0].builder, max(operand.lanes for operand in operands)
    one = b.literal(1.0)
    built = fraction(one)
    width = 1 + len(built.first.slopes)

    def flat(state: Sequence[Dual]) -> list[Value]:
        return [b.splat(part, lanes) for dual in state for part in (dual.value, *dual.slopes)]

    def step(values: Sequence[Value]) -> tuple[list[Value], Value]:
        *parts, m = values
        state = built.step([Dual(parts[k], tuple(parts[k + 1 : k + width])) for k in range(0, len(parts), width)], m)
        return [*flat(state), m + 1.0], b.binary("and", fractions.unsettled(state), m < fractions.MOST_STEPS)

    return b.iterate(name, operands, [*flat(built.start(one)), b.literal(2.0)], step)[:width]


def _gamma(a: Value, x: Value, upper: Value) -> list[Value]:
    return _solved("gamma", lambda one: fractions.gamma(a, x, upper, one), (a, x, upper))


def _beta(a: Value, b: Value, logit: Value) -> list[Value]:
    x, rest = vectormath.sigmoid(logit), vectormath.sigmoid(-logit)
    return _solved("beta", lambda one: fractions.beta(a, b, x, rest, one), (a, b, logit))


def _logarithm(solve: Callable[..., list[Value]]) -> Callable[..., Value]:
    return lambda *args: vectormath.log(solve(*args)[0])


def _log_slope(solve: Callable[..., list[Value]], shape: int) -> Callable[..., Value]:
    return lambda *args: solve(*args)[shape] / solve(*args)[0]


FUNCTIONS = {
    "gamma_fraction": _logarithm(_gamma),
    "gamma_fraction_slope": _log_slope(_gamma, 1),
    "beta_fraction": _logarithm(_beta),
    "beta_fraction_first_slope": _log_slope(_beta, 1),
    "beta_fraction_second_slope": _log_slope(_beta, 2),
}
