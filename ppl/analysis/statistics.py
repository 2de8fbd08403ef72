"""Have SymPy write a row's log density as coefficients times functions of one unknown element.

Whatever does not involve the element is one opaque symbol, so expanding never opens a difference of data.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from itertools import islice
from typing import Any

import numpy as np
import sympy

from ppl.analysis.conditionals import Declined
from ppl.ir.graph import Array, Node, constant, walk
from ppl.ir.interpret import evaluate, number
from ppl.ir.rewrite import ONE, add_all, apply, folded
from ppl.ir.whole import whole_range

Case = tuple[list[tuple[Node, bool]], Node]

POSITIVE, REAL = sympy.Symbol("x", positive=True), sympy.Symbol("x", real=True)
_MOST_NODES, _MOST_CASES = 60, 32


@lru_cache(maxsize=1024)
def _log(argument: Any, unit: bool) -> Any:
    """Powers of x come apart, and those of 1 - x too if x lies in the `unit` interval."""
    factor, rest = sympy.factor_terms(argument).as_independent(POSITIVE, REAL, as_Add=False)
    parts, others = [], []
    for part in sympy.Mul.make_args(rest):
        base, exponent = part.as_base_exp()
        if unit and (base == 1 - POSITIVE or (base == POSITIVE - 1 and exponent.is_integer)):
            factor *= base.subs(POSITIVE, 0) ** exponent
            parts.append(exponent * sympy.log(1 - POSITIVE))
        elif base == POSITIVE:
            parts.append(exponent * sympy.log(base))
        else:
            others.append(part)
    return sympy.Add(sympy.log(factor), *parts, sympy.expand_log(sympy.log(sympy.Mul(*others))))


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
    "abs": sympy.Abs,
    "expm1": lambda a: sympy.exp(a) - 1,
}


def cases(body: Node, elements: frozenset[Any], source: str) -> list[Case]:
    """Split on each `where` that chooses whether an element is read: (conditions and their truth, body).

    Within the logarithm of a sum, a factor that is 0 or 1 is such a choice too: log(1 - z x) is z log(1 - x).
    """

    def reading(roots: list[Node], *ops: str) -> list[Node]:
        return [n for n in walk(roots, lambda n: not n.inputs & elements) if n.op in ops and n.inputs & elements]

    def split(node: Node, assumed: list[tuple[Node, bool]]) -> Iterator[Case]:
        conditions = [n.args[0] for n in reading([node], "where")]
        if conditions and conditions[-1].inputs & elements:
            raise Declined(f"a bound or a condition in {source!r} depends on it")
        if not conditions:
            sums = reading(reading([node], "log"), "add", "subtract") + reading([node], "log1p")
            factors = [arg for n in reading(sums, "multiply") for arg in n.args if not arg.inputs & elements]
            conditions = [_uncomplemented(factor) for factor in factors if _is_indicator(factor)]
        if not conditions:
            yield _merged(assumed), node
        elif len(assumed) > _MOST_CASES:
            raise Declined(f"{source!r} reads it through too many choices")
        else:
            for holds in (True, False):
                # A case that no row meets must not decide the family.
                if _known_rows(now := [*assumed, (conditions[-1], holds)]).any():
                    yield from split(_assuming(node, conditions[-1], holds), now)

    found = list(islice(split(body, []), _MOST_CASES + 1))
    if len(found) > _MOST_CASES:
        raise Declined(f"{source!r} reads it through too many choices")
    return found


def _is_indicator(node: Node) -> bool:
    return whole_range(node) == (0, 1)


def _uncomplemented(indicator: Node) -> Node:
    return indicator.args[1] if indicator.op == "subtract" and number(indicator.args[0]) == 1 else indicator


def _known_rows(assumed: list[tuple[Node, bool]]) -> Array:
    known = [(evaluate(condition) != 0) == holds for condition, holds in assumed if condition.known]
    return np.asarray(reduce(np.logical_and, known, np.True_))


def _merged(assumed: list[tuple[Node, bool]]) -> list[tuple[Node, bool]]:
    """All known conditions as one, or choices would nest deeper with each unknown that is integrated out."""
    rows = _known_rows(assumed)
    return [each for each in assumed if not each[0].known] + ([] if rows.all() else [(constant(rows), True)])


def _contradicts(test: Node, condition: Node, holds: bool) -> bool:
    """Whether `test` must have the other truth value: a < b beside b <= a, or z == 1 once z == 0 holds."""
    if {test.op, condition.op} == {"less", "less_equal"}:
        return test.args == condition.args[::-1]
    if holds and test.op == condition.op == "equal" and test.args[0] == condition.args[0]:
        return len({number(test.args[1]), number(condition.args[1])} - {None}) == 2
    return False


def _assuming(root: Node, condition: Node, holds: bool) -> Node:
    """`root` in the rows where `condition` is as `holds` says. Beneath a sum or a take are other rows."""
    done: dict[Node, Node] = {}
    for node in walk([root], lambda n: not n.elementwise or n == condition):
        if node == condition:
            done[node] = constant(holds) if _is_indicator(node) else node
        elif _contradicts(node, condition, holds):
            done[node] = constant(not holds)
        elif node.op == "where" and node.args[0] == condition:
            done[node] = done[node.args[1 if holds else 2]]
        elif node.elementwise and (args := tuple(done[arg] for arg in node.args)) != node.args:
            done[node] = folded(apply(node.op, *args))
        else:
            done[node] = node
    return done[root]


def statistics(body: Node, element: Node, source: str, *, positive: bool, unit: bool) -> dict[str, Node]:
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
            # Zero stays a symbol, since SymPy has no real logarithm of it.
            if value and abs(value) <= 4 and (2 * value).is_integer():
                forms[node] = sympy.Rational(int(2 * value), 2)
            else:
                forms[node] = sympy.Symbol(f"c{len(meanings)}")
                meanings[forms[node]] = node
        elif node.op in ("log", "log1p"):
            forms[node] = _log(forms[node.args[0]] + int(node.op == "log1p"), unit)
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
