"""Rules that keep logarithms and complements from overflowing, underflowing or cancelling."""

from collections.abc import Callable

from ppl.ir import graph
from ppl.ir.construct import ONE, apply, log_add_exp, log_sum_exp, rebuild
from ppl.ir.graph import Node, elementwise
from ppl.ir.interpret import number
from ppl.ir.ranges import non_negative, value_range

# How far a rule looks into its argument. Patterns are shallow; users' loops can be very deep.
_REACH = 6
# Below this, exp(x) vanishes beside 1.
_NEGLIGIBLE = -37.0


def plus_one(node: Node) -> Node | None:
    """x, if `node` is 1 + x."""
    if node.op == "add":
        for one, rest in (node.args, node.args[::-1]):
            if number(one) == 1:
                return rest
    return None


def exponent_of(node: Node) -> Node | None:
    """x, if `node` is exp(x). `apply` moves an exponential beneath a take, so look there too."""
    if node.op == "take" and node.args[0].op == "exp":
        return graph.take(node.args[0].args[0], node.detail)
    return node.args[0] if node.op == "exp" else None


def negative_of(a: Node) -> Node | None:
    return a.args[0] if a.op == "negative" else None


def complement_of(p: Node, reach: int = _REACH) -> Node | None:
    """1 - p, if it has a form that does not cancel."""
    if p.op in ("sigmoid", "normal_cdf"):
        return apply(p.op, apply("negative", p.args[0]))
    if p.op == "exp":
        return apply("negative", apply("expm1", p.args[0]))
    if p.op == "negative" and p.args[0].op == "expm1":
        return apply("exp", p.args[0].args[0])
    if p.op == "subtract" and number(p.args[0]) == 1:
        return p.args[1]
    return _look_through(p, complement_of, lambda x: elementwise("subtract", ONE, x), reach)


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


def exact_log(a: Node, reach: int = _REACH) -> Node | None:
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
        case "sqrt" if inner := exact_log(first, reach - 1):
            return apply("multiply", 0.5, inner)
        case "square" if inner := exact_log(first, reach - 1):
            return apply("multiply", 2.0, inner) if non_negative(first) else None
        case "multiply" | "divide":
            logs = [exact_log(arg, reach - 1) for arg in a.args]
            if any(log and non_negative(arg) for log, arg in zip(logs, a.args, strict=True)):
                left, right = (log or plain(arg) for log, arg in zip(logs, a.args, strict=True))
                return apply("add" if a.op == "multiply" else "subtract", left, right)
        case "add" if rest := plus_one(a):
            return apply("log1p", rest)
        case "add" if (x := exponent_of(first)) and (y := exponent_of(a.args[1])):
            return log_add_exp(x, y)
        case "softplus":
            return _log_like_exp(a, first)
        case "negative" if first.op == "expm1":
            rate = _negated(first.args[0])
            if rate and non_negative(rate) and (inner := exact_log(rate, reach - 1)):
                return _log_like_exp(first, inner)
        case "subtract" if number(first) == 1:
            return elementwise("log1p", apply("negative", a.args[1]))
        case "sum" if x := exponent_of(first):
            return log_sum_exp(x, a.detail)
    return _look_through(a, exact_log, plain, reach)


def _negated(a: Node) -> Node | None:
    """-a, if `a` has a minus sign on itself or on a factor, as in -rate * time."""
    if a.op == "multiply":
        for factor, other in (a.args, a.args[::-1]):
            if factor.op == "negative" or (factor.known and value_range(factor)[1] <= 0):
                return apply("multiply", apply("negative", factor), other)
    return negative_of(a)


def _log_like_exp(a: Node, x: Node) -> Node:
    """log |a|, where |a| tends to exp(x) as x falls. No rule sees through abs, so none applies a second time."""
    return apply("where", apply("less", x, _NEGLIGIBLE), x, elementwise("log", apply("abs", a)))


def exact_log1p(a: Node) -> Node | None:
    if x := exponent_of(a):
        return apply("softplus", x)
    if a.op == "expm1":
        return a.args[0]
    if a.op == "negative" and (complement := complement_of(a.args[0])):
        exact_near_one = apply("log", complement)
        if not exponent_of(a.args[0]):
            return exact_near_one
        # As written it is the more exact for a small exponential. Behind abs, this rule does not apply again.
        small = elementwise("log1p", apply("negative", apply("abs", a.args[0])))
        return apply("where", apply("less", a.args[0], 0.5), small, exact_near_one)
    return None
