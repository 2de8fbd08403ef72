"""Interval arithmetic: closed bounds on a node's values wherever they are not NaN."""

import itertools
import math

import numpy as np

from ppl.ir.graph import ANY_VALUE, Node, Range, walk
from ppl.ir.interpret import evaluate, number

_FIXED: dict[str, Range] = {
    **dict.fromkeys(("sqrt", "softplus"), (0.0, math.inf)),
    **dict.fromkeys(("sigmoid", "normal_cdf", "less", "less_equal", "equal", "not_equal"), (0.0, 1.0)),
    **dict.fromkeys(("sin", "cos", "tanh", "erf"), (-1.0, 1.0)),
    "log_normal_cdf": (-math.inf, 0.0),
}


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)


def _quotient(a: Range, b: Range) -> Range:
    """For a divisor that is not negative. Its zero is taken as +0, or no reciprocal could be shown positive."""
    corners = [x if not x or math.isinf(x) else x / y if y else x * math.inf for x in a for y in b]
    return min(corners), max(corners)


def _hull(ranges: list[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _is_count(bounds: Range) -> bool:
    """Whether multiples of these bounds are exact, so that rounding cannot carry a sum past them."""
    return all(abs(end) < 2**20 and end == round(end) for end in bounds)


def _weighted_ends(node: Node) -> tuple[Node, Node] | None:
    """a and b, if `node` is w a + (1 - w) b for a weight from 0 to 1."""
    if any(arg.op != "multiply" for arg in node.args):
        return None
    for first, second in (node.args, node.args[::-1]):
        for (weight, a), (rest, b) in itertools.product(*(itertools.permutations(n.args) for n in (first, second))):
            if rest.op == "subtract" and rest.args[1] == weight and number(rest.args[0]) == 1:
                low, high = value_range(weight)
                if low >= 0 and high <= 1:
                    return a, b
    return None


def _bounds(node: Node, args: list[Range]) -> Range:
    low, high = args[0]
    match node.op:
        case "take" | "gather" | "max" if node.args[0].size:
            return low, high
        case "negative":
            return -high, -low
        case "add" if ends := _weighted_ends(node):
            return _hull([value_range(end) for end in ends])
        case "add":
            return low + args[1][0], high + args[1][1]
        case "subtract":
            return low - args[1][1], high - args[1][0]
        case "multiply" | "times":
            return _product(args[0], args[1])
        case "divide" if args[1][0] >= 0 and args[1][1] > 0:
            return _quotient(args[0], args[1])
        case "exp":
            return 0.0, 1.0 if high <= 0 else math.inf
        case "expm1":
            return -1.0 if low < 0 else 0.0, 0.0 if high <= 0 else math.inf
        case "floor":
            return float(np.floor(low)), float(np.floor(high))
        case "abs" | "square":
            sizes = max(low, -high, 0.0), max(-low, high)
            return sizes if node.op == "abs" else _product(sizes, sizes)
        case "sum" | "cumsum" if node.size and _is_count(args[0]):
            terms = node.args[0].size // node.size if node.op == "sum" else node.shape[node.detail]
            return _product(args[0], (float(terms if node.op == "sum" else 1), float(terms)))
        case "sum" | "cumsum" | "scatter":
            return _product(args[0], (0.0, math.inf))
        case "where":
            return _hull(args[1:])
        case "concatenate":
            return _hull(args)
        case "minimum":
            return min(low, args[1][0]), min(high, args[1][1])
        case "maximum":
            return max(low, args[1][0]), max(high, args[1][1])
    return _FIXED.get(node.op, ANY_VALUE)


def value_range(root: Node) -> Range:
    """Bounds that hold for every element of `root`, whatever its inputs are."""
    # Equal nodes may be distinct objects, of which the walk visits only one.
    ranges: dict[Node, Range] = {}
    for node in walk([root], lambda n: n.known or n.cached_range is not None):
        if node.cached_range is not None:
            found = node.cached_range
        elif node.known:
            values = evaluate(node)
            found = (float(np.min(values)), float(np.max(values))) if values.size else ANY_VALUE
        else:
            found = _bounds(node, [ranges[arg] for arg in node.args])
        ranges[node] = node.cached_range = found if found[0] <= found[1] else ANY_VALUE
    return ranges[root]


def non_negative(node: Node) -> bool:
    return value_range(node)[0] >= 0
