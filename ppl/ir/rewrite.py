"""Constructors that simplify, so that ordinary spellings are as exact and as cheap as special ones."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from functools import reduce as fold

import numpy as np

from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant, elementwise
from ppl.ir.interpret import clamped, evaluate, number
from ppl.ir.ranges import non_negative, value_range

ZERO, ONE = constant(0.0), constant(1.0)
# How far a rule looks into its argument. Patterns are shallow; users' loops can be very deep.
_REACH = 6
# Below this, exp(x) vanishes beside 1.
_NEGLIGIBLE = -37.0
_COSTLY = frozenset({"exp", "log", "log1p", "sqrt", "sigmoid", "softplus", "log_gamma", "tanh"})


@lru_cache(maxsize=256)
def _scalar(text: str) -> Node:
    """By its text, since 0.0 and -0.0 compare equal."""
    return constant(float.fromhex(text))


def apply(function: str, *args: Node | float) -> Node:
    """An elementwise function of broadcast arguments, in its most exact known form."""
    nodes = [arg if isinstance(arg, Node) else _scalar(float(arg).hex()) for arg in args]
    rule = _RULES.get(function)
    rewritten = rule(*nodes) if rule else None
    if rewritten is not None:
        return rewritten
    first = nodes[0]
    if function in _COSTLY and first.op == "take" and first.args[0].size < first.size:
        return graph.take(apply(function, first.args[0]), first.detail)
    return elementwise(function, *nodes)


def move(source: Node, movement: Callable[[Array], Array]) -> Node:
    """Rearrange elements as `movement` rearranges those of a NumPy array."""
    if source.known:
        return constant(movement(evaluate(source)))
    if source.op == "take":
        return graph.take(source.args[0], movement(source.detail))
    return graph.take(source, movement(graph.positions(source.shape)))


def broadcast(source: Node, shape: graph.Shape) -> Node:
    return source if source.shape == shape else move(source, lambda a: np.broadcast_to(a, shape))


def gather(source: Node, offsets: Node) -> Node:
    """The elements of `source` at flat offsets, known or not."""
    if source.size == 1:
        return broadcast(move(source, lambda a: a.reshape(())), offsets.shape)
    if offsets.known:
        return move(source, lambda a: np.ravel(a)[clamped(evaluate(offsets), source.size)])
    if source.op == "take":
        return gather(source.args[0], gather(constant(source.detail), offsets))
    return graph.gather(source, offsets)


def add_all(nodes: Iterable[Node]) -> Node:
    return fold(lambda a, b: apply("add", a, b), nodes, ZERO)


def log_sum_exp(source: Node, axes: tuple[int, ...]) -> Node:
    peak = graph.reduce("max", source, axes)
    peak = apply("where", apply("less", apply("abs", peak), math.inf), peak, 0.0)
    shifted = apply("subtract", source, move(peak, lambda a: np.expand_dims(a, axes)))
    return apply("add", peak, elementwise("log", graph.reduce("sum", apply("exp", shifted), axes)))


def log_add_exp(a: Node, b: Node) -> Node:
    first_is_larger = apply("less", b, a)
    high, low = apply("where", first_is_larger, a, b), apply("where", first_is_larger, b, a)
    gap = apply("where", apply("less", apply("abs", high), math.inf), apply("subtract", low, high), 0.0)
    return apply("add", high, apply("softplus", gap))


def rebuild(node: Node, args: list[Node]) -> Node:
    """The same operation on other arguments of the same shapes."""
    match node.op:
        case "take":
            return graph.take(args[0], node.detail)
        case "gather":
            return gather(*args)
        case "scatter":
            return graph.scatter(args[0], args[1], node.shape)
        case "extern":
            return graph.extern(node.detail[0], args[0], node.detail[1], node.size)
        case "scan":
            return graph.scan(node.detail, args, node.shape)
        case "sum" | "max":
            return graph.reduce(node.op, args[0], node.detail)
        case "cumsum":
            return graph.cumsum(args[0], node.detail)
        case "concatenate":
            return graph.concatenate(args, node.detail)
    return apply(node.op, *args)


def substitute(
    roots: Iterable[Node], replacements: Mapping[Node, Node], rule: Callable[[Node], Node] = lambda node: node
) -> list[Node]:
    """`roots` with some nodes replaced, and those above them simplified anew and passed through `rule`."""
    roots = list(roots)
    done: dict[Node, Node] = {}
    # With one input to replace, whatever does not read it need not be visited.
    only = next((node.inputs for node in replacements if node.op == "input"), None) if len(replacements) == 1 else None

    def is_leaf(node: Node) -> bool:
        return node.known or node.op == "input" or node in replacements or not (only is None or only <= node.inputs)

    for node in graph.walk(roots, is_leaf):
        if is_leaf(node):
            done[node] = replacements.get(node, node)
        else:
            args = [done[arg] for arg in node.args]
            done[node] = rule(node if tuple(args) == node.args else rebuild(node, args))
    return [done[root] for root in roots]


def folded(node: Node) -> Node:
    """A rule for `substitute`: drop what a known choice or a factor of zero leaves unread."""
    if node.op == "where" and (holds := number(node.args[0])) is not None:
        return broadcast(node.args[1 if holds else 2], node.shape)
    if node.op in ("multiply", "times") and 0 in map(number, node.args[: 1 + (node.op == "multiply")]):
        return broadcast(ZERO, node.shape)
    return node


def _plus_one(node: Node) -> Node | None:
    """x, if `node` is 1 + x."""
    if node.op == "add":
        for one, rest in (node.args, node.args[::-1]):
            if number(one) == 1:
                return rest
    return None


def _exponent(node: Node) -> Node | None:
    """x, if `node` is exp(x). `apply` moves an exponential beneath a take, so look there too."""
    if node.op == "take" and node.args[0].op == "exp":
        return graph.take(node.args[0].args[0], node.detail)
    return node.args[0] if node.op == "exp" else None


def _negative(a: Node) -> Node | None:
    return a.args[0] if a.op == "negative" else None


def _add(a: Node, b: Node) -> Node | None:
    if number(a) == 0:
        return b
    if number(b) == 0:
        return a
    if a.op == b.op == "times" and a.args[0].known and b.args[0].known:
        return _either_side(a, b)
    return None


def _either_side(a: Node, b: Node) -> Node | None:
    """y f + (1 - y) g as one choice, so that a row computes only the logarithm that it needs."""
    (left, f), (right, g) = a.args, b.args
    if f.known or f.op == "take" or not f.shape == g.shape == left.shape == right.shape:
        return None
    if np.any(evaluate(left) * evaluate(right)):
        return None
    return apply("times", apply("add", left, right), apply("where", left, f, g))


def _complement(p: Node, reach: int = _REACH) -> Node | None:
    """1 - p, if it has a form that does not cancel."""
    if p.op in ("sigmoid", "normal_cdf"):
        return apply(p.op, apply("negative", p.args[0]))
    if p.op == "exp":
        return apply("negative", apply("expm1", p.args[0]))
    if p.op == "negative" and p.args[0].op == "expm1":
        return apply("exp", p.args[0].args[0])
    if p.op == "subtract" and number(p.args[0]) == 1:
        return p.args[1]
    return _look_through(p, _complement, lambda x: elementwise("subtract", ONE, x), reach)


def _look_through(
    node: Node, exact: Callable[[Node, int], Node | None], plain: Callable[[Node], Node], reach: int
) -> Node | None:
    """Apply a rule inside an operation that only chooses among its arguments' elements."""
    if not reach or node.op not in ("take", "where", "concatenate"):
        return None
    skip = int(node.op == "where")
    choices = node.args[skip:]
    inner = [exact(choice, reach - 1) for choice in choices]
    if not any(inner):
        return None
    return rebuild(node, [*node.args[:skip], *(new or plain(old) for new, old in zip(inner, choices, strict=True))])


def _subtract(a: Node, b: Node) -> Node | None:
    if number(b) == 0:
        return a
    if number(a) == 0:
        return apply("negative", b)
    if number(a) == 1 and (complement := _complement(b)):
        return complement
    if number(b) == 1 and (x := _exponent(a)):
        return apply("expm1", x)
    if a.op == "add" and a.args[0] == b and not a.known:
        return broadcast(a.args[1], a.shape)
    return None


def _multiply(a: Node, b: Node) -> Node | None:
    for factor, other in ((a, b), (b, a)):
        if number(factor) == 1:
            return other
        if number(factor) == -1:
            return apply("negative", other)
    return apply("square", a) if a == b else None


def _times(a: Node, b: Node) -> Node | None:
    if number(a) == 0 and not b.shape:
        return ZERO
    if a.known and evaluate(a).all():
        return b if a.shape in ((), b.shape) and value_range(a) == (1, 1) else apply("multiply", a, b)
    return None


def _cofactor(product: Node, factor: Node) -> Node | None:
    """c, if `product` is c * `factor`."""
    if product.op == "multiply" and factor in product.args:
        return product.args[product.args[0] == factor]
    return ONE if product == factor else None


def _invertible(values: Array) -> bool:
    """The reciprocal of a subnormal number overflows."""
    return not np.any((np.abs(values) < np.finfo(float).tiny) & (values != 0))


def _floor(a: Node) -> Node | None:
    """Undo the reciprocal that `_divide` brings in: 49 * (1 / 49) falls short of 1."""
    if a.op == "multiply":
        inverse = a.args[1].args[0] if a.args[1].op == "take" else a.args[1]
        if inverse.op == "divide" and number(inverse.args[0]) == 1:
            divisor = inverse.args[1] if inverse is a.args[1] else graph.take(inverse.args[1], a.args[1].detail)
            return elementwise("floor", elementwise("divide", a.args[0], divisor))
    return None


def _divide(a: Node, b: Node) -> Node | None:
    if number(b) == 1:
        return a
    grown = _plus_one(b)
    if grown and (x := _exponent(grown)):
        if rest := _cofactor(a, grown):
            return apply("multiply", rest, apply("sigmoid", x))
        return apply("multiply", a, apply("sigmoid", apply("negative", x)))
    if b.op == "add" and a in b.args and all(exponents := [_exponent(arg) for arg in b.args]):
        own, other = filter(None, exponents if a == b.args[0] else exponents[::-1])
        return apply("sigmoid", apply("subtract", own, other))
    if b.known and (a.known or not _invertible(evaluate(b))):
        return None
    if number(a) == 1:
        return apply("divide", *b.args[::-1]) if b.op == "divide" else None
    if b.op == "take" and b.args[0].size < b.size:
        return apply("multiply", a, graph.take(apply("divide", 1.0, b.args[0]), b.detail))
    if b.known or b.size < a.size:
        return apply("multiply", a, apply("divide", 1.0, b))
    return None


def _power(base: Node, exponent: Node) -> Node | None:
    if base.known and exponent.known:
        return None
    match number(exponent):
        case 1:
            return base
        case 0.5:
            return apply("sqrt", base)
        case 2 | 4 | 6 | 8 as even:
            return apply("square", apply("power", base, even / 2))
        case 3 | 5 | 7 as odd:
            return apply("multiply", base, apply("power", base, odd - 1))
        case -0.5 | -1 | -2 | -3 | -4 as negative:
            return apply("divide", 1.0, apply("power", base, -negative))
    if non_negative(base) and (base.known or value_range(base)[0] > 0 or _exact_log(base)):
        return apply("exp", apply("times", exponent, apply("log", base)))
    return None


def _exact_log(a: Node, reach: int = _REACH) -> Node | None:
    """log(a), if it has a form that neither overflows nor underflows on the way."""
    if not reach or not a.args:
        return None

    def plain(x: Node) -> Node:
        return elementwise("log", x)

    first = a.args[0]
    match a.op:
        case "exp":
            return first
        case "sigmoid":
            return apply("negative", apply("softplus", apply("negative", first)))
        case "normal_cdf":
            return apply("log_normal_cdf", first)
        case "sqrt" if inner := _exact_log(first, reach - 1):
            return apply("multiply", 0.5, inner)
        case "square" if inner := _exact_log(first, reach - 1):
            return apply("multiply", 2.0, inner) if non_negative(first) else None
        case "multiply" | "divide":
            logs = [_exact_log(arg, reach - 1) for arg in a.args]
            if any(log and non_negative(arg) for log, arg in zip(logs, a.args, strict=True)):
                left, right = (log or plain(arg) for log, arg in zip(logs, a.args, strict=True))
                return apply("add" if a.op == "multiply" else "subtract", left, right)
        case "add" if rest := _plus_one(a):
            return apply("log1p", rest)
        case "add" if (x := _exponent(first)) and (y := _exponent(a.args[1])):
            return log_add_exp(x, y)
        case "softplus":
            return _log_like_exp(a, first)
        case "negative" if first.op == "expm1":
            rate = _negated(first.args[0])
            if rate and non_negative(rate) and (inner := _exact_log(rate, reach - 1)):
                return _log_like_exp(first, inner)
        case "subtract" if number(first) == 1:
            return elementwise("log1p", apply("negative", a.args[1]))
        case "sum" if x := _exponent(first):
            return log_sum_exp(x, a.detail)
    return _look_through(a, _exact_log, plain, reach)


def _negated(a: Node) -> Node | None:
    """-a, if `a` has a minus sign on itself or on a factor, as in -rate * time."""
    if a.op == "multiply":
        for factor, other in (a.args, a.args[::-1]):
            if factor.op == "negative" or (factor.known and value_range(factor)[1] <= 0):
                return apply("multiply", apply("negative", factor), other)
    return _negative(a)


def _log_like_exp(a: Node, x: Node) -> Node:
    """log |a|, where |a| tends to exp(x) as x falls. No rule sees through abs, so none applies a second time."""
    return apply("where", apply("less", x, _NEGLIGIBLE), x, elementwise("log", apply("abs", a)))


def _log1p(a: Node) -> Node | None:
    if x := _exponent(a):
        return apply("softplus", x)
    if a.op == "expm1":
        return a.args[0]
    if a.op == "negative" and (complement := _complement(a.args[0])):
        exact_near_one = apply("log", complement)
        if not _exponent(a.args[0]):
            return exact_near_one
        # As written it is the more exact for a small exponential. Behind abs, this rule does not apply again.
        small = elementwise("log1p", apply("negative", apply("abs", a.args[0])))
        return apply("where", apply("less", a.args[0], 0.5), small, exact_near_one)
    return None


def _where(condition: Node, a: Node, b: Node) -> Node | None:
    if a.known or b.known or not condition.shape == a.shape == b.shape:
        return None
    common = []
    while a.op == b.op and a.elementwise and len(a.args) == 1:
        common.append(a.op)
        a, b = a.args[0], b.args[0]
    if common:
        return fold(lambda inner, op: apply(op, inner), reversed(common), apply("where", condition, a, b))
    if condition.known and (_negative(a) == b or _negative(b) == a):
        return apply("multiply", apply("where", condition, -1.0, 1.0), b)
    return None


def _gammaln(a: Node) -> Node | None:
    if a.known:
        return None
    if non_negative(a):
        return apply("log_gamma", a)
    from_pole = apply("abs", elementwise("subtract", a, apply("floor", apply("add", a, 0.5))))
    sine = apply("sin", apply("multiply", math.pi, from_pole))
    negative = apply("less", a, 0.0)
    direct = apply("log_gamma", apply("where", negative, elementwise("subtract", ONE, a), a))
    reflected = apply("subtract", elementwise("log", apply("divide", math.pi, sine)), direct)
    return apply("where", negative, reflected, direct)


_RULES: dict[str, Callable[..., Node | None]] = {
    "negative": _negative,
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "times": _times,
    "divide": _divide,
    "floor": _floor,
    "power": _power,
    "log": _exact_log,
    "log1p": _log1p,
    "where": _where,
    "gammaln": _gammaln,
}
