"""The NumPy interpreter: it evaluates constants and is the tests' oracle. It never runs a chain."""

import importlib
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ppl.ir import fractions
from ppl.ir.graph import Array, Node, walk


def _special(name: str) -> Callable[[Array], Any]:
    # SciPy takes longer to import than most fits take to run, so it waits until it is needed.
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


def _sigmoid(x: Array) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


_NUMPY = (
    "add subtract multiply divide negative square sqrt power exp log log1p expm1 abs floor "
    "sin cos tan tanh arctan2 minimum maximum less less_equal equal not_equal where"
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _NUMPY.split()},
    # A product in which a zero on the left wins over an infinity or NaN on the right, as in x log y.
    "times": lambda a, b: np.where(a == 0, 0.0, a * b),
    "sigmoid": _sigmoid,
    "softplus": lambda x: np.logaddexp(0, x),
    # Zero, with a derivative of one: it lets a gradient computed elsewhere be handed in.
    "tangent": np.zeros_like,
    # Its argument, with a derivative of zero.
    "frozen": np.positive,
    "erf": _special("erf"),
    "gammaln": _special("gammaln"),
    # gammaln where only a positive argument has meaning, which spares compiled code the reflection.
    "log_gamma": _special("gammaln"),
    "normal_cdf": _special("ndtr"),
    "log_normal_cdf": _special("log_ndtr"),
    "gamma_fraction": lambda a, x, upper: fractions.logarithm(fractions.gamma(a, x, upper, None)),
    "beta_fraction": lambda a, b, t: fractions.logarithm(fractions.beta(a, b, _sigmoid(t), _sigmoid(-t), None)),
}


def clamped(offsets: Array, size: int) -> Array:
    return np.asarray(np.clip(np.nan_to_num(offsets), 0, size - 1).astype(np.intp))


def compute(node: Node, args: list[Array]) -> Any:
    match node.op:
        case "take":
            return np.ravel(args[0])[node.detail]
        case "gather":
            return np.ravel(args[0])[clamped(args[1], args[0].size)]
        case "scatter":
            values, offsets = np.broadcast_arrays(args[0], clamped(args[1], node.size))
            return np.bincount(offsets.ravel(), values.ravel(), node.size).reshape(node.shape)
        case "sum":
            return args[0].sum(node.detail)
        case "max":
            return args[0].max(node.detail, initial=-np.inf)
        case "cumsum":
            return args[0].cumsum(node.detail)
        case "concatenate":
            return np.concatenate(args, node.detail)
        case "scan":
            return node.detail(args)
        case "extern":
            routine, table = node.detail
            return np.broadcast_to(routine(args[0], table[0]), node.shape)
    return FUNCTIONS[node.op](*args)


def evaluate(root: Node, inputs: Mapping[Any, Any] | None = None) -> Array:
    """The value of `root`. A known root remembers it, so the result must not be changed."""
    if root.cached_value is not None:
        return root.cached_value
    order = walk([root], lambda node: node.cached_value is not None)
    readers = Counter(arg for node in order if node.cached_value is None for arg in node.args)
    values: dict[Node, Array] = {}
    with np.errstate(all="ignore"):
        for node in order:
            if node.cached_value is not None:
                values[node] = node.cached_value
            elif node.op == "input":
                values[node] = np.asarray((inputs or {})[node.detail], dtype=np.float64)
            else:
                values[node] = np.asarray(compute(node, [values[a] for a in node.args]), dtype=np.float64)
                for arg in node.args:
                    readers[arg] -= 1
                    if not readers[arg]:
                        del values[arg]
    if root.known:
        root.cached_value = values[root]
    return values[root]


def number(node: Node) -> float | None:
    """The value of a known scalar, else None."""
    return float(evaluate(node)) if node.known and not node.shape else None
