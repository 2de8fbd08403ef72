"""The conditional of a finite discrete unknown whose elements are independent, by trying every value."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ppl.analysis.conditionals import Addend, Conditional, Declined
from ppl.analysis.elements import Rows, accumulate, by_rows, only_read
from ppl.dsl.arrays import first_true, row_of
from ppl.errors import ModelError
from ppl.ir import graph
from ppl.ir.graph import Node, constant
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import ZERO, add_all, apply, broadcast, folded, log_add_exp, log_sum_exp, move, substitute

# Up to here each value gets its own simplified code. Beyond it the values are one more axis.
_FEW = 4
_MOST_WORK = 5e7


def value_count(x: Node) -> float:
    assert x.whole_range is not None
    return x.whole_range[1] - x.whole_range[0] + 1


def enumerated(x: Node, addends: Sequence[Addend]) -> Conditional:
    assert x.whole_range is not None
    if value_count(x) * sum(addend.node.size for addend in addends) > _MOST_WORK or value_count(x) == math.inf:
        raise Declined("it has too many values to try them all")
    values = np.arange(x.whole_range[0], x.whole_range[1] + 1)
    parts = [(addend, by_rows(addend, x)) for addend in addends]
    draw = Conditional((x.detail,), "Categorical")
    if len(values) <= _FEW:
        each = [_defined(add_all(_at(x, *part, np.array(value)) for part in parts), x.shape) for value in values]
        total = reduce(log_add_exp, each)
        logits = graph.concatenate([move(logit, lambda a: a[None]) for logit in each], 0)
    else:
        logits = _defined(add_all(_at(x, *part, values) for part in parts), (len(values), *x.shape))
        total = log_sum_exp(logits, (0,))
    if total.known and (impossible := ~np.isfinite(evaluate(total))).any():
        sources = ", ".join(map(repr, dict.fromkeys(addend.source for addend in addends)))
        raise ModelError(f"No value of {x.detail!r}{row_of(first_true(impossible))} is possible under {sources}.")
    running = graph.cumsum(apply("exp", apply("subtract", logits, graph.reduce("max", logits, [0]))), 0)
    threshold = apply("multiply", draw.noise("uniform", x.shape), move(running, lambda a: a[-1]))
    passed = apply("less_equal", move(running, lambda a: a[:-1]), threshold)
    draw.values[x.detail], draw.marginal = apply("add", graph.reduce("sum", passed, [0]), values[0]), [total]
    return draw


def _defined(logits: Node, shape: graph.Shape) -> Node:
    """A value at which a density is undefined, or infinite as under a scale of 0, is impossible."""
    return broadcast(apply("where", apply("less", logits, math.inf), logits, -math.inf), shape)


def _at(x: Node, addend: Addend, rows: Rows, values: graph.Array) -> Node:
    """The addend's share of each element's log density, at one value or along a leading axis of them."""
    element, offsets = only_read(rows, rows.body, addend.source) or (ZERO, ZERO)
    lifted = values.reshape(values.shape + (1,) * len(rows.shape) * values.ndim)
    body = apply("multiply", addend.weight, substitute([rows.body], {element: constant(lifted)}, folded)[0])
    if not values.ndim:
        return accumulate(body, offsets, rows.shape, x.shape)
    shape, target = (len(values), *rows.shape), (len(values), *x.shape)
    if x.size == 1:
        return move(graph.reduce("sum", broadcast(body, shape), range(1, len(shape))), lambda a: a.reshape(target))
    starts = constant(np.arange(len(values)).reshape(lifted.shape) * x.size)
    return accumulate(body, apply("add", starts, offsets), shape, target)
