"""A SymPy formula as LLVM instructions."""

import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

from ppl.backend.codegen import fractions, vectormath
from ppl.backend.codegen.builder import Builder, Value


def _comparison(predicate: str, a: Value, b: Value) -> Value:
    return a.builder.select(a.builder.compare(predicate, a, b), 1.0, 0.0)


def _where(condition: Value, yes: Value, no: Value | float) -> Value:
    return condition.builder.select(condition.builder.compare("une", condition, 0.0), yes, no)


_VECTOR = (
    "exp expm1 log log1p sigmoid softplus tanh power log_gamma digamma "
    "normal_cdf log_normal_cdf inverse_mills finite_or_zero"
)
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(vectormath, name) for name in _VECTOR.split()},
    **{name: partial(vectormath.per_lane, name) for name in ("sin", "cos", "tan", "atan2", "erf")},
    **fractions.FUNCTIONS,
    "less": partial(_comparison, "olt"),
    "less_equal": partial(_comparison, "ole"),
    "equal": partial(_comparison, "oeq"),
    "not_equal": partial(_comparison, "une"),
    "where": _where,
    "times": lambda a, b: _where(a, a * b, 0.0),
    "divide": operator.truediv,
    "abs": abs,
    "tangent": lambda a: a.builder.literal(0),
    "frozen": lambda a: a,
    "floor": lambda a: a.builder.intrinsic("floor", a),
    "minimum": lambda a, b: a.builder.intrinsic("minimum", a, b),
    "maximum": lambda a, b: a.builder.intrinsic("maximum", a, b),
}


def emit(builder: Builder, formula: Any, values: Mapping[Any, Value]) -> Value:
    if formula.is_Symbol:
        return values[formula]
    if formula.is_number:
        return builder.literal(float(formula))
    if formula.is_Pow:
        return _power(emit(builder, formula.base, values), float(formula.exp))
    if formula.is_Mul and formula.args[0] == -1:
        return -_combine(operator.mul, [emit(builder, arg, values) for arg in formula.args[1:]])
    args = [emit(builder, arg, values) for arg in formula.args]
    if formula.is_Add or formula.is_Mul:
        return _combine(operator.add if formula.is_Add else operator.mul, args)
    return _FUNCTIONS[formula.func.__name__](*args)


def _combine(operation: Callable[[Value, Value], Value], args: list[Value]) -> Value:
    """Scalars first, so that their part leaves the loop."""
    return reduce(operation, sorted(args, key=lambda value: value.lanes))


def _power(base: Value, exponent: float) -> Value:
    if exponent < 0:
        return 1.0 / _power(base, -exponent)
    if exponent == 0.5:
        return base.builder.intrinsic("sqrt", base)
    return {1.0: base}.get(exponent) or _power(base, exponent - 1) * base
