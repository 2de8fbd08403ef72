"""Read from a formula where it is not smooth in its value, so that an integral can be cut there."""

from collections.abc import Callable

from ppl.dsl.axes import PLAIN, fits
from ppl.dsl.expression import Expr
from ppl.ir import graph
from ppl.ir.graph import Node, Shape
from ppl.ir.rewrite import ONE, ZERO, apply, substitute

_MOST_CORNERS = 6
_TWO_SIDED = frozenset({"less", "less_equal", "minimum", "maximum"})


def corners(density: Callable[[Expr], Expr], shape: Shape) -> list[Expr] | None:
    """The points of its kinks and jumps. None if they cannot be solved for, or if it may mix several peaks."""
    probe = Expr("probe", graph.variable(("probe",), ()), ())

    def reads(x: Expr) -> bool:
        return probe.node.inputs <= x.node.inputs

    written = list(filter(reads, graph.walk([density(probe)], lambda x: not reads(x))))
    functions = [x.detail.get("function") for x in written]
    if functions.count("exp") > 1 or {"floor", "logaddexp", "logsumexp"} & set(functions):
        return None
    gaps = [
        x.args[0].node if function == "abs" else apply("subtract", *(arg.node for arg in x.args))
        for x, function in zip(written, functions, strict=True)
        if function == "abs" or function in _TWO_SIDED
    ]
    gaps = list(dict.fromkeys(gaps))
    if len(gaps) > _MOST_CORNERS or not all(_is_linear(gap, probe.node) and fits(gap.shape, shape) for gap in gaps):
        return None
    at_zero, at_one = (substitute(gaps, {probe.node: x}) for x in (ZERO, ONE))
    roots = [apply("divide", a, apply("subtract", a, b)) for a, b in zip(at_zero, at_one, strict=True)]
    return [Expr("corner", root, (PLAIN,) * len(root.shape)) for root in roots]


def _is_linear(root: Node, x: Node) -> bool:
    for node in graph.walk([root], lambda node: not x.inputs <= node.inputs):
        reading = [x.inputs <= arg.inputs for arg in node.args]
        scaled = (node.op == "multiply" and not all(reading)) or (node.op == "divide" and not reading[1])
        if any(reading) and not scaled and node.op not in ("add", "subtract", "negative"):
            return False
    return True
