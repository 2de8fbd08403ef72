"""Have SymPy write a row's log density as coefficients times functions of one unknown element.

Whatever does not involve the element is one opaque symbol, so expanding never opens a difference of data.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import Any

import sympy

from ppl.analysis.conditionals import Declined
from ppl.ir.graph import Node, constant, walk
from ppl.ir.interpret import number
from ppl.ir.rewrite import ONE, add_all, apply, substitute

POSITIVE, REAL = sympy.Symbol("x", positive=True), sympy.Symbol("x", real=True)
_MOST_NODES, _MOST_CASES = 60, 32


def _log(argument: Any) -> Any:
    factor, rest = sympy.factor_terms(argument).as_independent(POSITIVE, REAL, as_Add=False)
    if rest.is_Add and rest.subs(POSITIVE, 0) == -1:
        factor, rest = -factor, -rest
    return sympy.log(factor) + sympy.expand_log(sympy.log(rest))


_FORMS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("multiply", "times"), lambda a, b: a * b),
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "divide": lambda a, b: a / b,
    "negative": lambda a: -a,
    "square": lambda a: a**2,
    "sqrt": sympy.sqrt,
    "power": lambda a, b: a**b,
    "exp": sympy.exp,
    "log": _log,
    "log1p": lambda a: _log(1 + a),
}


def cases(body: Node, elements: frozenset[Any], source: str) -> list[tuple[list[tuple[Node, bool]], Node]]:
    """Split on each `where` that chooses whether an element is read: (conditions and their truth, body)."""

    def split(node: Node, assumed: list[tuple[Node, bool]]) -> Iterator[tuple[list[tuple[Node, bool]], Node]]:
        choices = [
            n for n in walk([node], lambda n: not n.inputs & elements) if n.op == "where" and n.inputs & elements
        ]
        if not choices:
            yield assumed, node
            return
        condition = choices[-1].args[0]
        if condition.inputs & elements:
            raise Declined(f"a bound or a condition in {source!r} depends on it")
        for holds in (True, False):
            yield from split(_chosen(node, condition, holds), [*assumed, (condition, holds)])

    found = [case for case, _ in zip(split(body, []), range(_MOST_CASES + 1), strict=False)]
    if len(found) > _MOST_CASES:
        raise Declined(f"{source!r} reads it through too many choices")
    return found


def _chosen(root: Node, condition: Node, holds: bool) -> Node:
    def rule(node: Node) -> Node:
        return node.args[1 if holds else 2] if node.op == "where" and node.args[0] == condition else node

    return substitute([root], {}, rule)[0]


def statistics(body: Node, element: Node, positive: bool, source: str) -> dict[str, Node]:
    """Each function of x in `body`, as text such as "log(x)" or "1", with its coefficient."""
    name, x = element.detail, POSITIVE if positive else REAL
    order = walk([body], lambda node: name not in node.inputs)
    if len(order) > _MOST_NODES:
        raise Declined(f"it lies too deep in {source!r} to analyse")
    forms: dict[Node, Any] = {element: x}
    meanings: dict[Any, Node] = {}
    for node in order:
        if name not in node.inputs:
            value = number(node)
            if value is not None and abs(value) <= 4 and (2 * value).is_integer():
                forms[node] = sympy.Rational(int(2 * value), 2)
            else:
                forms[node] = sympy.Symbol(f"c{len(meanings)}")
                meanings[forms[node]] = node
        elif node != element:
            if node.op not in _FORMS:
                raise Declined(f"{source!r} reads it through {node.op}")
            forms[node] = _FORMS[node.op](*(forms[arg] for arg in node.args))
    return {statistic: _node(coefficient, meanings) for statistic, coefficient in _collected(forms[body], x)}


@lru_cache(maxsize=1024)
def _collected(formula: Any, x: Any) -> tuple[tuple[str, Any], ...]:
    found: dict[Any, Any] = {}
    separated = formula.replace(lambda e: e.is_Pow and e.base.is_Mul and e.has(x), lambda e: _separated(e, x))
    for term in sympy.Add.make_args(sympy.expand(separated, log=False, power_exp=False, power_base=False)):
        coefficient, statistic = term.as_independent(x, as_Add=False)
        found[statistic] = found.get(statistic, 0) + coefficient
    return tuple((str(statistic), coefficient) for statistic, coefficient in found.items() if coefficient != 0)


def _separated(power: Any, x: Any) -> Any:
    """(c x)^p as c^p x^p, which holds for a positive x whatever c is."""
    factor, rest = power.base.as_independent(x, as_Add=False)
    return factor**power.exp * rest**power.exp if rest.is_positive else power


def _node(formula: Any, meanings: dict[Any, Node]) -> Node:
    if formula.is_Symbol:
        return meanings[formula]
    if formula.is_number:
        return constant(float(formula) if formula.is_extended_real else float("nan"))
    args = [_node(arg, meanings) for arg in formula.args]
    if formula.is_Add:
        return add_all(args)
    if formula.is_Mul:
        # Data first and logarithms last, so that a zero count wins over the logarithm of a zero exposure.
        logs = [node for node, arg in zip(args, formula.args, strict=True) if isinstance(arg, sympy.log)]
        plain = sorted((node for node in args if node not in logs), key=lambda node: (not node.known, -node.size))
        product = reduce(lambda a, b: apply("multiply", a, b), plain, ONE)
        return reduce(lambda a, b: apply("times", a, b), logs, product)
    if formula.is_Pow:
        return apply("power", *args)
    if formula.func.__name__ not in ("log", "exp", "Abs"):
        raise Declined(f"its coefficient holds {formula.func.__name__}")
    return apply(formula.func.__name__.lower(), *args)
