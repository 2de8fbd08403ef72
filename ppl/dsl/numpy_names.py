"""What NumPy's and SciPy's functions do when they meet an expression."""

import operator
from collections.abc import Callable
from functools import partial
from math import log as ln
from math import pi
from typing import Any

from ppl.dsl import math as m
from ppl.dsl.expression import Expr, as_expr, call

_PRIMITIVES = (
    "add subtract multiply divide negative square sqrt power exp log log1p expm1 floor sin cos tan tanh arctan2 "
    "minimum maximum less less_equal equal not_equal logaddexp erf gammaln"
)
_UFUNCS: dict[str, Callable[..., Expr]] = {
    **{name: partial(call, name) for name in _PRIMITIVES.split()},
    **dict.fromkeys(("absolute", "fabs"), m.abs),
    **dict.fromkeys(("logical_and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("logical_or", "bitwise_or"), operator.or_),
    **dict.fromkeys(("logical_not", "invert"), operator.invert),
    "positive": operator.pos,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "matmul": operator.matmul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "float_power": operator.pow,
    "reciprocal": lambda x: 1 / x,
    "ceil": lambda x: -call("floor", -x),
    "sign": lambda x: (x > 0) - (x < 0),
    "cbrt": lambda x: m.where(x < 0, -1, 1) * abs(x) ** (1 / 3),
    "hypot": lambda a, b: m.sqrt(a * a + b * b),
    "exp2": lambda x: m.exp(x * ln(2)),
    "log2": lambda x: m.log(x) / ln(2),
    "log10": lambda x: m.log(x) / ln(10),
    "sinh": lambda x: 0.5 * (m.expm1(x) - m.expm1(-x)),
    "cosh": lambda x: 0.5 * (m.exp(x) + m.exp(-x)),
    "arctan": lambda x: m.arctan2(x, 1),
    "arcsin": lambda x: m.arctan2(x, m.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: m.arctan2(m.sqrt((1 - x) * (1 + x)), x),
    "arcsinh": lambda x: m.where(x < 0, -_arcsinh(-x), _arcsinh(x)),
    "arccosh": lambda x: m.log1p(x - 1 + m.sqrt((x - 1) * (x + 1))),
    "arctanh": lambda x: 0.5 * (m.log1p(x) - m.log1p(-x)),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / pi)),
    "expit": m.sigmoid,
    "log_expit": lambda x: -m.softplus(-x),
    "logit": m.logit,
    "xlogy": m.xlogy,
    "ndtr": m.normal_cdf,
    "log_ndtr": lambda x: m.log(m.normal_cdf(x)),
    "erfc": lambda x: 2 * m.normal_cdf(x * -(2**0.5)),
}


def _arcsinh(x: Expr) -> Expr:
    return m.log1p(x + x * x / (1 + m.sqrt(1 + x * x)))


def _dot(a: Any, b: Any) -> Expr:
    a, b = as_expr(a), as_expr(b)
    if b.ndim > 2:
        raise TypeError("np.dot takes expressions of up to two axes. Use @.")
    return a @ b if a.ndim and b.ndim else a * b


def _diff(x: Expr, n: int = 1, axis: int = -1) -> Expr:
    before = (slice(None),) * (axis % x.ndim)
    return _diff(x[*before, 1:] - x[*before, :-1], n - 1, axis) if n else x


def _variance(x: Expr, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Expr:
    squares = (x - x.mean(axis, keepdims=True)) ** 2
    count = m.where(squares < 0, 1, 1).sum(axis, keepdims=keepdims)
    return squares.sum(axis, keepdims=keepdims) / (count - ddof)


def _clip(x: Any, a_min: Any = None, a_max: Any = None) -> Expr:
    x = as_expr(x) if a_min is None else m.maximum(x, a_min)
    return as_expr(x) if a_max is None else m.minimum(x, a_max)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(m, name) for name in ("sum", "mean", "cumsum", "where", "stack", "concatenate")},
    **{name: operator.attrgetter(name) for name in ("shape", "ndim", "size")},
    "ravel": Expr.ravel,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes=(): x.transpose(axes or ()),
    "dot": _dot,
    "diff": _diff,
    "clip": _clip,
    "var": _variance,
    "std": lambda *args, **options: m.sqrt(_variance(*args, **options)),
    "outer": lambda a, b: as_expr(a).reshape(-1, 1) * as_expr(b).ravel(),
    "column_stack": lambda parts: m.concatenate([p[:, None] if p.ndim == 1 else p for p in map(as_expr, parts)], 1),
}


def ufunc(name: str, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Expr:
    if "out" in options:
        raise TypeError("An array cannot hold an expression. Write `a = a + b` in place of `a += b`.")
    if name not in _UFUNCS or method not in ("__call__", "outer") or options:
        raise TypeError(f"This use of {name} does not work on ppl expressions. The language page lists what does.")
    args = list(map(as_expr, inputs))
    if method == "outer":
        args[0] = args[0][..., *[None] * args[1].ndim]
    return _UFUNCS[name](*args)


def function(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if name not in _FUNCTIONS:
        raise TypeError(f"np.{name} does not work on ppl expressions. The language page lists what does.")
    return _FUNCTIONS[name](*args, **options)
