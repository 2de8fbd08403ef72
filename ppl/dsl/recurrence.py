"""`ppl.scan`."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from ppl.dsl import axes as labelled
from ppl.dsl.axes import PLAIN, Axis
from ppl.dsl.expression import Expr, as_expr, make
from ppl.dsl.operations import Result, operation
from ppl.dsl.tracing import Traced, stand_in
from ppl.errors import ModelError
from ppl.ir import graph, recurrence
from ppl.ir.ranges import value_range
from ppl.ir.whole import whole_range


def scan(step: Callable[..., Any], init: Any, *sequences: Any, length: int | None = None) -> Any:
    """Run `state = step(state, *items)` along the first axis of `sequences`, or `length` times, from `init`.

    Returns the states after each step, stacked along a new first axis. A state is a scalar, an array, or a tuple of
    them, and then so is the result. `step` is called once, with expressions, and may use the model's unknowns.
    """
    several = isinstance(init, tuple)
    firsts = [as_expr(x, "The init of ppl.scan") for x in (init if several else [init])]
    rows = [as_expr(x, "A sequence of ppl.scan") for x in sequences]
    try:
        _steps(rows, length)
    except ModelError as error:
        raise ModelError(f"In ppl.scan: {error}.") from None
    states, items = [stand_in(x.shape, x.axes) for x in firsts], list(map(_item, rows))
    result = step(tuple(states) if several else states[0], *items)
    if (
        result is None
        or not firsts
        or (len(result) != len(firsts) if several and isinstance(result, tuple | list) else several)
    ):
        wanted = f"a tuple of {len(firsts)}, as init is" if several else "the new state"
        raise ModelError(f"The step of ppl.scan must return {wanted}, but returned {result!r}.")
    traced = Traced.of(
        [*states, *items], [as_expr(x, "A state of ppl.scan") for x in (result if several else [result])]
    )
    stacked = [
        make("scan", *firsts, *rows, *traced.captured, traced=traced, length=length, which=k)
        for k in range(len(firsts))
    ]
    return tuple(stacked) if several else stacked[0]


def moved_axis(x: Expr, source: int, target: int) -> Expr:
    order = [k for k in range(x.ndim) if k != source % x.ndim]
    order.insert(target % x.ndim, source % x.ndim)
    return x.transpose(order)


def scan_last(step: Callable[..., Any], init: tuple[Expr, ...], *sequences: Expr) -> list[Expr]:
    """`scan`, along the last axis."""
    return [moved_axis(x, 0, -1) for x in scan(step, init, *(moved_axis(x, -1, 0) for x in sequences))]


def _item(sequence: Expr) -> Expr:
    item = stand_in(sequence.shape[1:], sequence.axes[1:], value_range(sequence.node))
    item.node.whole_range, item.boolean, item.levels = whole_range(sequence.node), sequence.boolean, sequence.levels
    return item


def _steps(sequences: Sequence[Expr], length: Any) -> tuple[int, Axis]:
    if length is not None and (isinstance(length, bool) or not isinstance(length, Integral) or length < 0):
        raise ModelError(f"length must be a whole number that is not negative, but is {length!r}")
    if not all(x.ndim for x in sequences):
        raise ModelError("each sequence needs a first axis to run along. Let the step use a single value directly")
    lengths = [x.shape[0] for x in sequences] + ([] if length is None else [int(length)])
    if len(set(lengths)) != 1:
        raise ModelError(f"the sequences' lengths differ: {lengths}" if lengths else "it needs a sequence, or length=")
    _, (axis,) = labelled.broadcast([((lengths[0],), (PLAIN,)), *((x.shape[:1], x.axes[:1]) for x in sequences)])
    return lengths[0], axis


@operation("scan")
def _scan(*args: Expr, traced: Traced, length: int | None, which: int) -> Result:
    count, given = len(traced.results), len(traced.inputs)
    steps, axis = _steps(args[count:given], length)
    frames, items = [(x.shape, x.axes) for x in args[:count]], list(map(_item, args[count:given]))
    # A first state of 0 may stand for an array of zeros, so the states take the shapes that the steps give them.
    for _ in range(count + 1):
        states = [stand_in(*frame) for frame in frames]
        nexts = traced.again([*states, *items], args[given:])
        frames = [labelled.broadcast([frame, (x.shape, x.axes)]) for frame, x in zip(frames, nexts, strict=True)]
        if [shape for shape, _ in frames] == [x.shape for x in states]:
            break
    else:
        raise ModelError(f"each step of ppl.scan changes the shape of the state, as to {[x.shape for x in nexts]}")
    labelled.check_size((steps + 1, 2 * sum(x.size for x in states)))
    nodes = [[x.node for x in group] for group in (states, items, nexts, args[:given])]
    names = {node.detail for node in nodes[0] + nodes[1]}
    for node in graph.walk(nodes[2], lambda node: node.inputs.isdisjoint(names)):
        if node.op == "extern" and node.inputs & names and not node.detail[0].reversible:
            raise ModelError("the step of ppl.scan cannot call ppl.external or ppl.ode on its state or its items")
    return recurrence.scan(steps, *nodes)[which], (axis, *frames[which][1])
