"""`ppl.ode`."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ppl.dsl import axes as labelled
from ppl.dsl.arrays import first_true, to_numbers
from ppl.dsl.axes import PLAIN, Axis
from ppl.dsl.checks import locate
from ppl.dsl.expression import Expr, as_expr, make, mention
from ppl.dsl.operations import Result, operation
from ppl.dsl.tracing import Traced, stand_in
from ppl.errors import ModelError
from ppl.ir import graph, recurrence
from ppl.ir import ode as solver
from ppl.ir.foreign import externals, packed
from ppl.ir.graph import VALUE, Array, Node
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import ZERO, broadcast, move
from ppl.ir.switches import switches

_SMALLEST_RTOL, _MOST_STEPS = 1e-14, 10**9
_FAILURES = {
    solver.TOO_MANY_STEPS: "it took max_steps steps",
    solver.TOO_FAST: "the solution blows up or becomes undefined",
    solver.UNDEFINED: "the right-hand side is not finite",
    solver.NOT_FINITE: "its numbers are not finite",
}


def ode(
    rhs: Callable[..., Any],
    y0: Any,
    times: Any,
    *,
    t0: Any = 0,
    rtol: float = 1e-6,
    atol: Any = 1e-6,
    by: Any = None,
    args: Sequence[Any] = (),
    max_steps: int = 100_000,
) -> Any:
    """Solve dy/dt = rhs(t, y, *args) from y(t0) = y0. The result has a row for each of `times`, shaped like `y0`.

    It is an array if nothing in it belongs to a model. A solve that fails rejects the point: see `fit.failed_solves`.

    Args:
        rhs: Returns a list of expressions, or an array expression. It is called once, and may use unknowns and data.
        y0: The first state. With `by`, each entry may have a value for each level.
        times: Known times, none before `t0`, in any order and with any repeats.
        t0: The known time of `y0`.
        rtol: The error allowed in one step, relative to the state.
        atol: The error allowed in a state near zero: one number, or one for each state.
        by: A group, or whole numbers from 0, with an entry for each time. Each level has a solve of its own.
        args: Further arguments for `rhs`. With `by`, each has an entry for each level, and `rhs` is given one entry.
        max_steps: A solve that needs more steps than this fails.
    """
    if not callable(rhs) or not isinstance(args, tuple | list):
        raise ModelError("ppl.ode takes a function rhs(t, y) first, and args= is a tuple of its further arguments.")
    if isinstance(max_steps, bool) or not isinstance(max_steps, Integral) or not 0 < max_steps <= _MOST_STEPS:
        raise ModelError(f"The max_steps of ppl.ode must be a whole number from 1 to 10**9, but is {max_steps!r}.")
    relative, absolute = (to_numbers(x, "A tolerance of ppl.ode")[0] for x in (rtol, atol))
    if relative.ndim or not _SMALLEST_RTOL <= relative < 1 or not ((absolute > 0) & np.isfinite(absolute)).all():
        raise ModelError(f"ppl.ode needs an rtol from 1e-14 to below 1 and a positive atol, not {rtol!r} and {atol!r}.")
    given = [as_expr(x, f"The {name} of ppl.ode") for name, x in (("y0", y0), ("times", times), ("t0", t0))]
    each = [] if by is None else [as_expr(x, "The by or args of ppl.ode") for x in (by, *args)]
    try:
        inputs = _stand_ins(given[0], each, *_read_times(*given[1:]))
    except ModelError as error:
        raise ModelError(f"In an expression of {mention(*given[1:])}: {error}.") from None
    result = rhs(*inputs, *(args if by is None else ()))
    if result is None:
        raise ModelError("The rhs of ppl.ode must return the derivative of each state, but returned None.")
    traced = Traced.of(inputs, [as_expr(result, "What the rhs of ppl.ode returns")])
    settings = {"rtol": float(relative), "atol": absolute, "max_steps": int(max_steps), "grouped": len(each)}
    solution = make("ode", *given, *each, *traced.captured, traced=traced, **settings)
    return np.array(solution) if solution.owner is None else solution


def _stand_ins(y0: Expr, each: Sequence[Expr], times: Array, t0: float) -> list[Expr]:
    # The right-hand side is never read at the very end, so rates[t // 7] needs no entry for a week that starts there.
    end = times.max(initial=t0)
    time = stand_in((), (), (t0, max(end - 4 * np.spacing(abs(end)), t0)))
    rank = min(y0.ndim, 1) if each else y0.ndim
    items = [stand_in(x.shape[1:], x.axes[1:]) for x in each[1:]]
    return [time, stand_in(y0.shape[:rank], y0.axes[:rank]), *items]


def _refuse(x: Expr, flags: Array, rule: str) -> None:
    if flags.any():
        at = first_true(flags)
        raise ModelError(f"{rule}, but is {evaluate(x.node)[at]:.15g}{locate(at, x.axes)}")


def _read_times(times: Expr, t0: Expr) -> tuple[Array, float]:
    if not (times.node.known and t0.node.known):
        raise ModelError(
            "the times and t0 of ppl.ode cannot depend on unknowns. Put an unknown delay or time scale in the "
            "right-hand side, as in ppl.where(t < delay, 0, rate)"
        )
    if times.ndim != 1 or t0.ndim:
        raise ModelError(f"ppl.ode needs a vector of times and one t0, but their shapes are {times.shape}, {t0.shape}")
    values, start = evaluate(times.node), evaluate(t0.node)
    _refuse(t0, ~np.isfinite(start), "the t0 of ppl.ode must be finite")
    _refuse(times, ~np.isfinite(values), "each of the times of ppl.ode must be finite")
    _refuse(times, values < start, f"each of the times of ppl.ode must be at least t0 = {start:.15g}")
    return values, float(start)


def _read_levels(y0: Expr, times: Expr, by: Expr, args: Sequence[Expr]) -> tuple[Array, int, Axis]:
    """Each row's level, the number of levels, and the axis of the rows."""
    if not by.node.known or by.shape != times.shape:
        raise ModelError(f"the by of ppl.ode must be a group or known numbers, one for each of its {times.size} times")
    if y0.ndim > 2 or not all(x.ndim for x in args):
        raise ModelError(
            "with by=, y0 is a list of states and each of args has an entry for each level. "
            "Let the rhs use a shared value directly"
        )
    frames = [(x.shape[0], x.axes[0]) for x in args] + [(y0.shape[-1], y0.axes[-1]) for _ in y0.shape[1:]]
    if by.levels is not None and by.levels.labels is not None:
        frames.append((len(by.levels.labels), by.levels))
    if len(lengths := {length for length, _ in frames}) > 1:
        raise ModelError(f"the by, args and y0 of ppl.ode differ in their number of levels: {sorted(lengths)}")
    labelled.broadcast([((length,), (axis,)) for length, axis in frames])
    codes, count = evaluate(by.node), lengths.pop() if lengths else labelled.MAX_ELEMENTS
    valid = (codes >= 0) & (codes < count) & (codes == np.floor(codes))
    _refuse(by, ~valid, f"the by of ppl.ode must be a whole number from 0 to {count - 1}")
    axis = labelled.merge(times.axes[0], by.axes[0])
    return (codes.astype(np.intp), count, axis) if frames else (np.zeros(by.size, np.intp), 1, axis)


def _parts(slope: Node) -> list[Node]:
    """The entries of a list are written one by one, with no array between."""
    return list(slope.args) if slope.op == "concatenate" and slope.detail == 0 else [slope]


def _for_each(values: Node, items: Sequence[Expr], args: Sequence[Expr], count: int) -> Node:
    """`values` as a row for each level."""
    if values.inputs.isdisjoint(x.node.detail for x in items):
        return broadcast(values, (count, values.size))
    unread, sequences = stand_in(values.shape, (PLAIN,)).node, [x.node for x in args]
    return recurrence.scan(count, [unread], [x.node for x in items], [values], [ZERO, *sequences])[0]


@operation("ode")
def _ode(
    y0: Expr, times: Expr, t0: Expr, *rest: Expr, traced: Traced, rtol: float, atol: Array, max_steps: int, grouped: int
) -> Result:
    each, (when, start) = rest[:grouped], _read_times(times, t0)
    codes, count, axis = _read_levels(y0, times, each[0], each[1:]) if each else (0 * when, 1, times.axes[0])
    t, y, *items = inputs = _stand_ins(y0, each, when, start)
    (slope,) = traced.again(inputs, rest[grouped:])
    if slope.shape != y.shape and not slope.size == y.size == 1:
        advice = ". With by=, pass what differs between the levels through args=" * bool(each)
        raise ModelError(f"the rhs of ppl.ode returns shape {slope.shape}, but the state has shape {y.shape}{advice}")
    if atol.shape not in ((), y.shape):
        raise ModelError(f"the atol of ppl.ode has shape {atol.shape}, but the state has shape {y.shape}")
    if y0.node.known:
        _refuse(y0, ~np.isfinite(evaluate(y0.node)), "the y0 of ppl.ode must be finite")
    shape, axes = (times.size, *y.shape), (axis, *y.axes)
    labelled.check_size(shape)
    if not times.size * y.size:
        return graph.constant(np.zeros(shape)), axes

    parts, (moving, stops, paced) = _parts(slope.node), switches(slope.node, t.node, y.node, (start, when.max()))
    (time, state), roots, outer = recurrence.closed([*parts, *moving], [t.node, y.node])
    if any(routine.grad is None for routine, _ in externals(roots)):
        raise ModelError("a ppl.external that reads t or y in the rhs of ppl.ode needs grad=")
    pairs, rows = np.unique(np.column_stack([codes, when]), axis=0, return_inverse=True)
    starts = np.searchsorted(pairs[:, 0], np.arange(count + 1)).tolist()
    system = solver.System(time, state, tuple(outer), tuple(roots[: len(parts)]), tuple(roots[len(parts) :]))
    routine = solver.Solve(system, starts, len(stops), max_steps, paced)
    labelled.check_size((routine.size,))

    numbers = [y0.node, *outer.values()]
    if each:
        firsts = move(y0.node, lambda a: np.broadcast_to(a.T, (count, y.size)))
        own = [_for_each(packed(numbers[1:]), items, each[1:], count)] if numbers[1:] else []
        numbers = [graph.concatenate([firsts, *own], 1)]
    settings = np.concatenate([[start, rtol], np.broadcast_to(atol, y.shape).ravel(), pairs[:, 1], stops])
    source = packed([*numbers, graph.constant(settings)])
    offsets = (rows.reshape(-1, 1) * y.size + np.arange(y.size)).reshape(shape)
    if source.known:
        return graph.constant(_solved(routine, evaluate(source), bool(each))[offsets]), axes
    return graph.take(graph.extern(routine, source, routine.table, routine.size), offsets), axes


def _solved(routine: solver.Solve, source: Array, grouped: bool) -> Array:
    target = routine(source, VALUE)
    for level, tape in enumerate(routine.tapes):
        if (reason := int(target[tape])) < 0:
            place = f"at t = {target[tape + 1]:.6g}" + f" for level {level}" * grouped
            raise ModelError(f"ppl.ode failed {place}: {_FAILURES[reason]}")
    return target
