"""What NumPy's and SciPy's functions do when they meet an expression."""

import operator
from collections.abc import Callable
from functools import partial
from math import log as ln
from math import pi
from typing import Any

import numpy as np

from ppl.dsl import math as m
from ppl.dsl.distributions.base import as_shape, fits
from ppl.dsl.expression import Expr, as_expr, call, mention
from ppl.dsl.operations import chosen_axes
from ppl.dsl.special import ceil
from ppl.errors import ModelError


def _isnan(x: Expr) -> Expr:
    return call("not_equal", x, x)


def _trunc(x: Expr) -> Expr:
    return m.where(x < 0, -1, 1) * call("floor", abs(x))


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
    **dict.fromkeys(("logical_xor", "bitwise_xor"), operator.xor),
    "isnan": _isnan,
    "isfinite": lambda x: ~_isnan(x - x),
    "trunc": _trunc,
    "positive": operator.pos,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "matmul": operator.matmul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "float_power": operator.pow,
    "reciprocal": lambda x: 1 / x,
    "ceil": ceil,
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
_ALONG_AN_AXIS: dict[tuple[str, str], Callable[..., Expr]] = {
    ("add", "reduce"): m.sum,
    ("add", "accumulate"): m.cumsum,
    ("logaddexp", "reduce"): m.logsumexp,
}


def _arcsinh(x: Expr) -> Expr:
    return m.where(x < 1e8, m.log1p(x + x * x / (1 + m.sqrt(1 + x * x))), m.log(x) + ln(2))


def _dot(a: Any, b: Any) -> Expr:
    a, b = as_expr(a), as_expr(b)
    if b.ndim > 2:
        raise TypeError("np.dot takes expressions of up to two axes. Use @.")
    return a @ b if a.ndim and b.ndim else a * b


def _axes(x: Expr, axis: Any, added: int = 0) -> tuple[int, ...]:
    try:
        return chosen_axes(axis, x.ndim + added)
    except ModelError as error:
        raise ModelError(f"In an expression of {mention(x)}: {error}.") from None


def _along(x: Expr, axis: Any, subscript: Any, added: int = 0) -> Expr:
    """`subscript` applied to each chosen axis. Unlike a table of offsets, it stays right when data is replaced."""
    axes = _axes(x, axis, added)
    return x[tuple(subscript if k in axes else slice(None) for k in range(x.ndim + added))]


def _diff(x: Expr, n: int = 1, axis: int = -1) -> Expr:
    for _ in range(n):
        x = _along(x, axis, slice(1, None)) - _along(x, axis, slice(-1))
    return x


def _take(x: Any, indices: Any, axis: int | None = None) -> Expr:
    return as_expr(x).ravel()[indices] if axis is None else _along(as_expr(x), axis, indices)


def _roll(x: Expr, shift: Any, axis: Any = None) -> Expr:
    if axis is None:
        return _roll(x.ravel(), int(np.sum(shift)), 0).reshape(x.shape)
    for steps, own in np.broadcast(shift, axis):
        (own,) = _axes(x, int(own))
        if cut := -int(np.fmod(steps, max(x.shape[own], 1))):
            x = m.concatenate([_along(x, own, slice(cut, None)), _along(x, own, slice(cut))], own)
    return x


def _squeeze(x: Expr, axis: Any = None) -> Expr:
    axes = [k for k, length in enumerate(x.shape) if length == 1] if axis is None else _axes(x, axis)
    if any(x.shape[k] != 1 for k in axes):
        raise ModelError(f"Axis {axis} of {mention(x)} cannot be squeezed out of the shape {x.shape}.")
    return _along(x, axes, 0)


def _swapaxes(x: Expr, axis1: int, axis2: int) -> Expr:
    (a,), (b,) = _axes(x, axis1), _axes(x, axis2)
    return x.transpose([{a: b, b: a}.get(k, k) for k in range(x.ndim)])


def _at_least(rank: int, parts: Any) -> list[Expr]:
    return [part[(None,) * (rank - part.ndim)] for part in map(as_expr, parts)]


def _hstack(parts: Any) -> Expr:
    parts = _at_least(1, parts)
    return m.concatenate(parts, int(parts[0].ndim > 1))


def _broadcast_to(x: Expr, shape: Any) -> Expr:
    if not fits(x.shape, shape := as_shape(shape)):
        raise ModelError(f"{mention(x)} has shape {x.shape}, which does not broadcast to {shape}.")
    whole = x + np.broadcast_to(0.0, shape)
    return whole != 0 if x.boolean and x.node.known else whole


def _full_like(x: Expr, fill_value: Any) -> Expr:
    return m.where(_isnan(x), fill_value, fill_value)


def _astype(x: Expr, dtype: Any) -> Expr:
    kind = np.dtype(dtype).kind
    return x != 0 if kind == "b" else _trunc(x) if kind in "iu" else 1 * x


def _variance(x: Expr, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Expr:
    squares = (x - x.mean(axis, keepdims=True)) ** 2
    count = _full_like(x, 1).sum(axis, keepdims=keepdims)
    return squares.sum(axis, keepdims=keepdims) / (count - ddof)


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Expr:
    a_min, a_max = a_min if min is None else min, a_max if max is None else max
    x = as_expr(x) if a_min is None else m.maximum(x, a_min)
    return as_expr(x) if a_max is None else m.minimum(x, a_max)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(m, name) for name in ("sum", "mean", "cumsum", "where", "stack", "concatenate")},
    **{name: operator.attrgetter(name) for name in ("shape", "ndim", "size")},
    "ravel": Expr.ravel,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes=None: x.T if axes is None else x.transpose(axes),
    "swapaxes": _swapaxes,
    "squeeze": _squeeze,
    "expand_dims": lambda x, axis: _along(x, axis, None, np.size(axis)),
    "flip": lambda x, axis=None: _along(x, axis, slice(None, None, -1)),
    "take": _take,
    "roll": _roll,
    "broadcast_to": _broadcast_to,
    "full_like": _full_like,
    "zeros_like": partial(_full_like, fill_value=0),
    "ones_like": partial(_full_like, fill_value=1),
    "copy": operator.pos,
    "astype": _astype,
    "hstack": _hstack,
    "vstack": lambda parts: m.concatenate(_at_least(2, parts)),
    "append": lambda x, values, axis=None: m.concatenate([x, values], axis),
    "norm": lambda x, *, axis=None, keepdims=False: m.sqrt(m.sum(x * x, axis, keepdims=keepdims)),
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
    if (name, method) in _ALONG_AN_AXIS:
        return _ALONG_AN_AXIS[name, method](*inputs, **{"axis": 0} | options)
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
