"""The functions of the language. Each takes expressions, arrays or numbers, and follows NumPy."""

from collections.abc import Callable, Iterable
from typing import Any

from ppl.dsl.expression import Expr, as_expr, call, make
from ppl.errors import ModelError


def exp(x: Any) -> Expr:
    """e to the power x."""
    return call("exp", x)


def log(x: Any) -> Expr:
    """The natural logarithm."""
    return call("log", x)


def log1p(x: Any) -> Expr:
    """log(1 + x), exact near 0."""
    return call("log1p", x)


def expm1(x: Any) -> Expr:
    """exp(x) - 1, exact near 0."""
    return call("expm1", x)


def sqrt(x: Any) -> Expr:
    """The square root."""
    return call("sqrt", x)


def abs(x: Any) -> Expr:
    """The absolute value. Its gradient at 0 is 0."""
    return call("abs", x)


def sin(x: Any) -> Expr:
    """The sine of radians."""
    return call("sin", x)


def cos(x: Any) -> Expr:
    """The cosine of radians."""
    return call("cos", x)


def tan(x: Any) -> Expr:
    """The tangent of radians."""
    return call("tan", x)


def tanh(x: Any) -> Expr:
    """The hyperbolic tangent."""
    return call("tanh", x)


def arctan2(y: Any, x: Any) -> Expr:
    """The angle of the point (x, y), from -pi to pi."""
    return call("arctan2", y, x)


def sigmoid(x: Any) -> Expr:
    """1 / (1 + exp(-x)), the inverse of `logit`."""
    return call("sigmoid", x)


def logit(p: Any) -> Expr:
    """log(p / (1 - p))."""
    p = as_expr(p)
    return p.args[0] if p.detail.get("function") == "sigmoid" else log(p) - log(1 - p)


def softplus(x: Any) -> Expr:
    """log(1 + exp(x))."""
    return call("softplus", x)


def erf(x: Any) -> Expr:
    """The error function."""
    return call("erf", x)


def gammaln(x: Any) -> Expr:
    """The logarithm of the absolute value of the gamma function."""
    return call("gammaln", x)


def normal_cdf(x: Any) -> Expr:
    """The standard normal distribution function. Its logarithm stays exact far into the tail."""
    return call("normal_cdf", x)


def xlogy(x: Any, y: Any) -> Expr:
    """x log(y), and 0 where x is 0 whatever y is."""
    return call("times", x, log(y))


def minimum(a: Any, b: Any) -> Expr:
    """The smaller of each pair of elements."""
    return call("minimum", a, b)


def maximum(a: Any, b: Any) -> Expr:
    """The larger of each pair of elements."""
    return call("maximum", a, b)


def where(condition: Any, a: Any, b: Any) -> Expr:
    """`a` where `condition` holds, else `b`. The unused branch affects neither value nor gradient."""
    return call("where", condition, a, b)


def sum(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """The sum over `axis`, or over all axes."""
    return as_expr(x).sum(axis, keepdims=keepdims)


def mean(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """The mean over `axis`, or over all axes."""
    return as_expr(x).mean(axis, keepdims=keepdims)


def cumsum(x: Any, axis: int | None = None) -> Expr:
    """Running sums along `axis`, or along the flattened array."""
    return as_expr(x).cumsum(axis)


def logsumexp(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """log(sum(exp(x))) over `axis`, or over all axes, without overflow."""
    return make("reduce", as_expr(x), function="logsumexp", axis=axis, keepdims=keepdims)


def softmax(x: Any, axis: int = -1) -> Expr:
    """exp(x), scaled to sum to 1 along `axis`."""
    x = as_expr(x)
    return exp(x - logsumexp(x, axis, keepdims=True))


def stack(parts: Iterable[Any], axis: int = 0) -> Expr:
    """Join arrays along a new axis, after broadcasting them to one shape."""
    return make("join", *map(as_expr, parts), axis=axis, stacked=True)


def concatenate(parts: Iterable[Any], axis: int | None = 0) -> Expr:
    """Join arrays along an axis that they have, or flattened if `axis` is None."""
    if axis is None:
        return concatenate(as_expr(part).ravel() for part in parts)
    return make("join", *map(as_expr, parts), axis=axis, stacked=False)


def external(function: Callable[..., Any], *args: Any, grad: Callable[..., Any] | None = None) -> Expr:
    """The number that any Python function returns for the values of `args`, which it gets as floats and arrays.

    `grad` takes the same arguments and returns a gradient for each; without it, the unknowns among them get a sampler
    that needs none. A function compiled by Numba is called without going through Python. It must give the same
    value whenever it has the same arguments.
    """
    if not callable(function) or not (grad is None or callable(grad)):
        raise ModelError(f"ppl.external takes functions, but got {grad if callable(function) else function!r}.")
    return make("external", *map(as_expr, args), callee=function, grad=grad)


def standardize(x: Any) -> Expr:
    """Data less their mean, over their sd, down each column. Predictions use the mean and the sd of the fitted data."""
    return make("standardize", as_expr(x))
