"""Each scalar function as a SymPy formula, and the partial derivatives that SymPy takes of it.

Formulas are written over a few fixed symbols and hold one operation each. Data, constants and users'
names never enter them, so SymPy cannot reorder a sum, split an exponential or meet a large expression.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import sympy

A, B, C, RESULT, ADJOINT = SYMBOLS = sympy.symbols("a b c result adjoint")


def _opaque(name: str, *partials: Callable[..., Any]) -> Any:
    """A function that SymPy leaves as written. Its own forms of these give NaN at ordinary points."""

    def fdiff(self: Any, argindex: int = 1) -> Any:
        return partials[argindex - 1](*self.args) if partials else sympy.S.Zero

    return type(name, (sympy.Function,), {"fdiff": fdiff})


def _normal_density(x: Any) -> Any:
    return exp(-(x**2) / 2) / sympy.sqrt(2 * sympy.pi)


def _smaller(a: Any, b: Any) -> Any:
    """1 if a is the smaller. A tie is shared, so that maximum(x, -x) has the gradient of abs(x)."""
    return (less(a, b) + less_equal(a, b)) / 2


less, less_equal, equal, not_equal, floor, digamma, finite_or_zero = (
    _opaque(name) for name in ("less", "less_equal", "equal", "not_equal", "floor", "digamma", "finite_or_zero")
)
exp: Any = _opaque("exp", lambda a: exp(a))
log = _opaque("log", lambda a: 1 / a)
where: Any = _opaque("where", lambda *_: sympy.S.Zero, lambda a, *_: where(a, 1, 0), lambda a, *_: where(a, 0, 1))
times = _opaque("times", lambda _, b: b, lambda a, _: a)
power: Any = _opaque("power", lambda a, b: times(b, power(a, b - 1)), lambda a, b: times(power(a, b), log(a)))
sigmoid: Any = _opaque("sigmoid", lambda a: sigmoid(a) * sigmoid(-a))
# The logarithms of the continued fractions in `fractions`. Each is a factor over a tail, whose slope is a density.
gamma_fraction: Any = _opaque(
    "gamma_fraction",
    _opaque("gamma_fraction_slope"),
    lambda a, x, upper: (a - x + (2 * upper - 1) * exp(gamma_fraction(a, x, upper))) / x,
    lambda *_: sympy.S.Zero,
)
beta_fraction: Any = _opaque(
    "beta_fraction",
    _opaque("beta_fraction_first_slope"),
    _opaque("beta_fraction_second_slope"),
    lambda a, b, logit: a * sigmoid(-logit) - b * sigmoid(logit) - exp(beta_fraction(a, b, logit)),
)

FORMULAS: dict[str, Any] = {
    "add": A + B,
    "subtract": A - B,
    "multiply": A * B,
    "negative": -A,
    "square": A**2,
    "sqrt": sympy.sqrt(A),
    "sin": sympy.sin(A),
    "cos": sympy.cos(A),
    "tan": sympy.tan(A),
    "divide": _opaque("divide", lambda _, b: 1 / b, lambda a, b: -FORMULAS["divide"] / b)(A, B),
    "tanh": _opaque("tanh", lambda a: 4 * sigmoid(2 * a) * sigmoid(-2 * a))(A),
    "arctan2": sympy.atan2(A, B),
    "erf": _opaque("erf", lambda a: 2 * exp(-(a**2)) / sympy.sqrt(sympy.pi))(A),
    "exp": exp(A),
    "log": log(A),
    "log1p": _opaque("log1p", lambda a: 1 / (1 + a))(A),
    "expm1": _opaque("expm1", exp)(A),
    "abs": _opaque("abs", lambda a: less(0, a) - less(a, 0))(A),
    "floor": floor(A),
    "minimum": _opaque("minimum", _smaller, lambda a, b: _smaller(b, a))(A, B),
    "maximum": _opaque("maximum", lambda a, b: _smaller(b, a), _smaller)(A, B),
    "less": less(A, B),
    "less_equal": less_equal(A, B),
    "equal": equal(A, B),
    "not_equal": not_equal(A, B),
    "where": where(A, B, C),
    "times": times(A, B),
    "power": power(A, B),
    "sigmoid": sigmoid(A),
    "softplus": _opaque("softplus", sigmoid)(A),
    "log_gamma": _opaque("log_gamma", digamma)(A),
    "normal_cdf": _opaque("normal_cdf", _normal_density)(A),
    "log_normal_cdf": _opaque("log_normal_cdf", _opaque("inverse_mills"))(A),
    "gamma_fraction": gamma_fraction(A, B, C),
    "beta_fraction": beta_fraction(A, B, C),
    "tangent": _opaque("tangent", lambda _: sympy.S.One)(A),
    "frozen": _opaque("frozen")(A),
    "finite_or_zero": finite_or_zero(A),
}


@dataclass(frozen=True)
class Partial:
    """What an assignment passes back to one operand: ADJOINT times a partial derivative."""

    formula: Any
    derivative: Any
    reads: tuple[Any, ...]


@cache
def partial(function: str, position: int) -> Partial | None:
    """SymPy's derivative of a function in one argument, reusing its RESULT. None where it is zero."""
    formula = FORMULAS[function]
    derivative = sympy.diff(formula, SYMBOLS[position])
    if derivative == 0:
        return None
    product = ADJOINT * derivative.xreplace({formula: RESULT})
    return Partial(product, derivative, tuple(s for s in SYMBOLS if s in product.free_symbols))
