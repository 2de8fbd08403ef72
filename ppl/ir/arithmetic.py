"""Rules that make arithmetic cheaper or more exact, and the table of all rules."""

import math
from collections.abc import Callable
from functools import reduce as fold

import numpy as np

from ppl.ir import graph
from ppl.ir.construct import ONE, ZERO, apply, broadcast
from ppl.ir.graph import Array, Node, elementwise
from ppl.ir.interpret import evaluate, number
from ppl.ir.logarithms import complement_of, exact_log, exact_log1p, exponent_of, negative_of, plus_one
from ppl.ir.ranges import non_negative, value_range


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


def _subtract(a: Node, b: Node) -> Node | None:
    if number(b) == 0:
        return a
    if number(a) == 0:
        return apply("negative", b)
    if number(a) == 1 and (complement := complement_of(b)):
        return complement
    if number(b) == 1 and (x := exponent_of(a)):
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
    alike = a.shape == b.shape or not (a.shape and b.shape)
    if a.op == b.op == "exp" and alike and a != b and not (a.known or b.known):
        return apply("exp", apply("add", a.args[0], b.args[0]))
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
    grown = plus_one(b)
    if grown and (x := exponent_of(grown)):
        if rest := _cofactor(a, grown):
            return apply("multiply", rest, apply("sigmoid", x))
        return apply("multiply", a, apply("sigmoid", apply("negative", x)))
    if b.op == "add" and a in b.args and all(exponents := [exponent_of(arg) for arg in b.args]):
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
    if non_negative(base) and (base.known or value_range(base)[0] > 0 or exact_log(base)):
        return apply("exp", apply("times", exponent, apply("log", base)))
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
    if condition.known and (negative_of(a) == b or negative_of(b) == a):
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


RULES: dict[str, Callable[..., Node | None]] = {
    "negative": negative_of,
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "times": _times,
    "divide": _divide,
    "floor": _floor,
    "power": _power,
    "log": exact_log,
    "log1p": exact_log1p,
    "where": _where,
    "gammaln": _gammaln,
}
