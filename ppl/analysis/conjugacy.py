"""Find an unknown's conditional from the functions of it that the log density holds.

A family is its statistics and its support. No pair of prior and likelihood is listed anywhere.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ppl.analysis import cut_normal
from ppl.analysis.conditionals import Addend, Conditional, Declined
from ppl.analysis.elements import accumulate, by_rows, only_read, summands
from ppl.analysis.statistics import cases, statistics
from ppl.dsl.arrays import first_true, row_of
from ppl.dsl.checks import locate
from ppl.dsl.expression import as_expr
from ppl.dsl.model import Statement
from ppl.dsl.supports import Structured, Support
from ppl.errors import ModelError
from ppl.ir import graph
from ppl.ir.graph import Node
from ppl.ir.interpret import evaluate
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import ZERO, add_all, apply, broadcast

# What follows from the coefficients: the draw in free coordinates, the log normaliser, and what must be positive.
Solved = tuple[Node, list[Node], list[Node]]


def _normal(draw: Conditional, linear: Node, square: Node) -> Solved:
    precision = apply("multiply", -2.0, square)
    mean, noise = apply("divide", linear, precision), draw.noise("normal", linear.shape)
    normaliser = apply(
        "subtract", apply("multiply", mean, linear), apply("log", apply("divide", precision, 2 * math.pi))
    )
    value = apply("add", mean, apply("divide", noise, apply("sqrt", precision)))
    return value, [apply("multiply", 0.5, normaliser)], [precision]


def _log_of_gamma(draw: Conditional, shape: Node, rate: Node) -> Solved:
    log_rate = apply("log", rate)
    normaliser = apply("subtract", apply("log_gamma", shape), apply("multiply", shape, log_rate))
    return apply("subtract", draw.noise("log_gamma", shape.shape, shape), log_rate), [normaliser], [shape, rate]


def _gamma(draw: Conditional, log: Node, linear: Node) -> Solved:
    return _log_of_gamma(draw, apply("add", log, 1.0), apply("negative", linear))


def _inverse_gamma(draw: Conditional, log: Node, reciprocal: Node) -> Solved:
    value, normaliser, positive = _log_of_gamma(draw, apply("subtract", -1.0, log), apply("negative", reciprocal))
    return apply("negative", value), normaliser, positive


def _beta(draw: Conditional, log: Node, log_rest: Node) -> Solved:
    a, b = apply("add", log, 1.0), apply("add", log_rest, 1.0)
    value = apply("subtract", draw.noise("log_gamma", a.shape, a), draw.noise("log_gamma", b.shape, b))
    whole = apply("negative", apply("log_gamma", apply("add", a, b)))
    return value, [apply("log_gamma", a), apply("log_gamma", b), whole], [a, b]


def _dirichlet(draw: Conditional, log: Node) -> Solved:
    a = apply("add", log, 1.0)
    whole = apply("negative", apply("log_gamma", graph.reduce("sum", a, [len(a.shape) - 1])))
    return draw.noise("log_gamma", a.shape, a), [apply("log_gamma", a), whole], [a]


@dataclass(frozen=True)
class _Family:
    name: str
    support: str
    statistics: tuple[str, ...]
    solve: Callable[..., Solved] | None


_FAMILIES = (
    _Family("Normal", "the real line", ("x", "x**2"), _normal),
    _Family("Gamma", "the positive reals", ("log(x)", "x"), _gamma),
    _Family("InverseGamma", "the positive reals", ("log(x)", "1/x"), _inverse_gamma),
    _Family("Beta", "(0, 1)", ("log(x)", "log(1 - x)"), _beta),
    _Family("Dirichlet", "the simplex", ("log(x)",), _dirichlet),
)
# It comes last, on any interval whose bounds are known.
_CUT_NORMAL = _Family(cut_normal.NAME, "an interval", ("x", "x**2"), None)


def support_name(support: Support) -> str:
    if not support.is_interval:
        return support.name if isinstance(support, Structured) else "the simplex"
    ends: list[float] = []
    for bound, absent in ((support.lower, -math.inf), (support.upper, math.inf)):
        node = as_expr(absent if bound is None else bound).node
        if not node.known:
            return "an interval with an unknown bound"
        ends += value_range(node)
    names = {(-math.inf, math.inf): "the real line", (0, math.inf): "the positive reals", (0, 1): "(0, 1)"}
    uniform = ends[0] == ends[1] and ends[2] == ends[3]
    return names.get((ends[0], ends[3]), f"({ends[0]:g}, {ends[3]:g})") if uniform else "intervals that differ"


def conjugate(prior: Statement, x: Node, addends: Sequence[Addend], *, asked: bool = False) -> Conditional:
    """The conditional of `x`, from all the addends that read it. Raises Declined with what spoils it.

    Unless the user `asked` for Gibbs steps, it also declines a truncated normal that would not help.
    """
    assert prior.dist is not None
    support = support_name(prior.dist.support)
    families = [family for family in _FAMILIES if family.support == support]
    if prior.dist.support.is_interval and not prior.dist.support.inputs() and support != "the real line":
        families.append(_CUT_NORMAL)
    if not families:
        raise Declined(f"no conjugate family has its support, {support}")
    positive_x, unit = prior.dist.support.range()[0] >= 0, support in ("(0, 1)", "the simplex")
    pending: dict[str, list[tuple[Node, Node, graph.Shape]]] = defaultdict(list)
    rest: list[Node] = []
    for addend in addends:
        rows = by_rows(addend, x)
        elements = frozenset(placeholder.detail for placeholder in rows.reads)
        for assumed, body in cases(rows.body, elements, addend.source):
            read = only_read(rows, body, addend.source)
            found = statistics(body, read[0], addend.source, positive=positive_x, unit=unit) if read else {"1": body}
            for statistic, coefficient in found.items():
                for condition, holds in assumed:
                    coefficient = apply("where", condition, *((coefficient, ZERO) if holds else (ZERO, coefficient)))
                coefficient = apply("multiply", addend.weight, coefficient)
                if statistic == "1" or read is None:
                    _check_possible(coefficient, addend.source, prior.name)
                    rest += summands(coefficient, rows.shape)
                    continue
                if not any(statistic in family.statistics for family in families):
                    raise Declined(_mismatch(statistic, addend.source, families, support))
                families = [family for family in families if statistic in family.statistics]
                pending[statistic].append((coefficient, read[1], rows.shape))

    family = families[0]
    draw = Conditional((prior.name,), family.name)
    totals = [add_all(accumulate(*each, x.shape) for each in pending[statistic]) for statistic in family.statistics]
    totals = [broadcast(total, x.shape) for total in totals]
    if family.solve is None:
        if not pending["x**2"]:
            raise Declined(f"no conjugate family has its density on its support, {support}")
        draw = cut_normal.cut_normal(prior, x, addends, *totals)
        if not asked:
            cut_normal.check_worthwhile(prior, x, addends, draw)
        return draw
    value, normaliser, positive = family.solve(draw, *totals)
    for parameter in positive:
        if parameter.known and (improper := ~(evaluate(parameter) > 0)).any():
            raise ModelError(
                f"The posterior is improper: neither its prior nor the data hold {prior.name!r}"
                f"{locate(first_true(improper), prior.value.axes)} in place. Give it a proper prior."
            )
    draw.values[prior.name], draw.marginal = value, rest + normaliser
    return draw


def _check_possible(constant: Node, source: str, name: str) -> None:
    """An exact draw never looks at the terms that do not hold its unknown, such as the log of a zero exposure."""
    if constant.known and (impossible := evaluate(constant) == -math.inf).any():
        raise ModelError(f"{source!r} is impossible{row_of(first_true(impossible))}, whatever {name!r} is.")


def _mismatch(statistic: str, source: str, families: Sequence[_Family], support: str) -> str:
    families = [family for family in families if family is not _CUT_NORMAL] or families
    place = f" on {support}" if families == [_CUT_NORMAL] else ""
    wanted = " or ".join(f"{' and '.join(family.statistics)} ({family.name})" for family in families)
    shown = f"a term in {statistic}" if len(statistic) < 24 and "c" not in statistic else "another function of x"
    return f"{source!r} adds {shown}, where a conjugate conditional{place} has only {wanted}"
