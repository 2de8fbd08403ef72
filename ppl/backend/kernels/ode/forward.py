"""Integrate one system: choose the steps and the method, and write them on a tape for the gradient."""

import math
from typing import Any

import numpy as np

from ppl.backend.kernels.native import Pointer, call, doubles, inlined, kernel, shift
from ppl.backend.kernels.ode.memory import allocate, assign, slope
from ppl.backend.kernels.ode.steps import dense_weight, explicit_step, fastest_rate, implicit_step, tolerance
from ppl.backend.kernels.ode.tableaus import IMPLICIT_STAGES, STAGES
from ppl.ir.ode import LARGEST_STIFF, STEP_HEAD, TOO_FAST, TOO_MANY_STEPS, UNDEFINED

# The head of a step on the tape. Its stages follow. OPENED is the switch that it starts from, or one of the next two.
TIME, LENGTH, STIFF, OPENED, EARLIEST, LATEST = range(STEP_HEAD)
AT_STOP, MIDWAY = -1, -2

# The right-hand side is read this far inside a switch, for its size, so that rounding cannot pick the wrong side.
_INSIDE = 1e-14
_CHECK_EVERY, _FEWEST_PACED = 24, 32
# An error this small says nothing of the step: the state may be at rest, while its gradient is not.
_QUIET, _QUIET_REACH = 1e-5, 0.3
_ONE = float(np.float64(1).view(np.int64))


@inlined
def margin(t: float) -> float:
    return _INSIDE * abs(t) + 1e-300


@inlined
def _growth(error: float, order: int) -> float:
    """About 0.9 * error ** (-1 / order). A double's bits are nearly its logarithm, and the next step waits for this."""
    bits = np.float64(error).view(np.int64)
    return min(max(0.88 * float(np.int64(_ONE + (_ONE - bits) * (1 / order)).view(np.float64)), 0.2), 8.0)


@kernel
def _next_switch(solver: Any, t: float, end: float, stop: int) -> tuple[float, int, int]:
    """Where the smooth stretch from `t` ends, the switch that ends it if any, and how many stops have been passed."""
    stops, switches, after, which = doubles(solver.stops), doubles(solver.switches), t + 4 * margin(t), AT_STOP
    while stop < solver.stop_count and stops[stop] <= after:
        stop += 1
    until = min(end, stops[stop]) if stop < solver.stop_count else end
    doubles(solver.given)[0] = after
    call(solver.switch, doubles(solver.state), switches, solver.switch_constants, solver.work)
    for k in range(solver.switch_count):
        if after < switches[k] < until:
            until, which = switches[k], k
    return until, which, stop


@kernel
def _first_length(solver: Any, t: float, span: float) -> float:
    state, slopes, rate = doubles(solver.state), doubles(solver.slopes), fastest_rate(solver, t, doubles(solver.state))
    for i in range(solver.size):
        if state[i] != 0:
            rate = max(rate, abs(slopes[i]) / (abs(state[i]) + 1e3 * tolerance(solver, i, state[i], 0.0)))
    return float(min(span, max(2 * solver.rtol**0.2 / (rate + 1 / span), 100 * margin(t))))


@kernel
def _wants_implicit(solver: Any, t: float, h: float, end: float, stiff: bool, held: bool) -> bool:
    """Whether stability, not accuracy, would limit explicit steps, for long enough to pay for Jacobians."""
    n = solver.size
    if not stiff and (n > LARGEST_STIFF or end - t < h * (200 + 20 * n)):
        return False
    if not (held or h * fastest_rate(solver, t, doubles(solver.state)) > (3.0 if stiff else 1.0)):
        return False
    if not solver.matrix:
        solver.matrix = allocate(n * n, 8)
    return bool(solver.matrix != 0)


@inlined
def _interpolate(solver: Any, stages: Pointer, h: float, share: float, out: Pointer) -> None:
    n, slopes = solver.size, doubles(solver.slopes)
    for i in range(n):
        total = 0.0
        for j in range(STAGES):
            total += dense_weight(j, share) * slopes[j * n + i]
        out[i] = stages[i] + h * total


@kernel
def integrate(solver: Any, first: Pointer, times: Pointer, count: int, out: Pointer, tape: Pointer, room: int) -> int:
    """Write the state at `count` rising times. Returns the number of steps, or a negative reason for failing.

    The tape holds `room` steps and one more, which those that do not fit share. `solver.latest` is left at a failure.
    """
    n, state, slopes, peaks = solver.size, doubles(solver.state), doubles(solver.slopes), doubles(solver.peaks)
    t, end, row = solver.t0, times[count - 1], 0
    for i in range(n):
        state[i], peaks[i] = first[i], abs(first[i])
    while row < count and times[row] <= t:
        assign(state, shift(out, row * n), n)
        row += 1
    # Forcing that is not made of switches may be a pulse, which a long step would never see.
    longest = (end - t) / _FEWEST_PACED if solver.paced else math.inf
    until, h, opened, closing = t, 0.0, AT_STOP, AT_STOP
    steps = attempts = stop = held = 0
    limit, stiff, rejected = solver.max_steps + count + 8 * solver.stop_count, False, False
    while row < count:
        if t >= until:
            opened = closing
            until, closing, stop = _next_switch(solver, t, end, stop)
            solver.earliest, solver.latest = t + margin(t), until - margin(until)
            slope(solver, t, state, slopes)
            for i in range(n):
                if not math.isfinite(slopes[i]):
                    solver.latest = t
                    return UNDEFINED
            h = _first_length(solver, t, until - t)
        attempts += 1
        if attempts % _CHECK_EVERY == 0:
            stiff = _wants_implicit(solver, t, h, end, stiff, held > 8 * _CHECK_EVERY)
        # The implicit method has no interpolant that stiffness would not spoil, so it lands on each time.
        goal, h = min(until, times[row]) if stiff else until, min(h, longest)
        lands = t + 1.05 * h >= goal
        if attempts > limit or not (lands or t + 0.25 * h > t):
            solver.latest = t
            return TOO_MANY_STEPS if attempts > limit else TOO_FAST
        arrival = goal if lands else t + h
        length, step = arrival - t, shift(tape, min(steps, room) * (STEP_HEAD + STAGES * n))
        stages = shift(step, STEP_HEAD)
        assign(state, stages, n)
        error = implicit_step(solver, t, length, stages) if stiff else explicit_step(solver, t, length, stages)
        growth = _growth(error, 4 if stiff else 5)
        if error > 1:
            h, rejected = min(h, length) * growth, True
            continue
        step[TIME], step[LENGTH], step[STIFF], step[OPENED] = t, length, stiff, opened
        step[EARLIEST], step[LATEST] = solver.earliest, solver.latest
        last = (IMPLICIT_STAGES if stiff else STAGES) - 1
        while row < count and times[row] <= arrival:
            if stiff:
                assign(shift(stages, last * n), shift(out, row * n), n)
            else:
                _interpolate(solver, stages, length, (times[row] - t) / length, shift(out, row * n))
            row += 1
        for i in range(n):
            state[i], slopes[i] = stages[last * n + i], slopes[last * n + i]
            peaks[i] = max(peaks[i], abs(state[i]))
        h = max(length * (min(growth, 1.0) if rejected else growth), h if lands else 0.0)
        t, steps, opened, rejected = arrival, steps + 1, MIDWAY, False
        reach = _QUIET_REACH / fastest_rate(solver, t, state) if error < _QUIET and not stiff else math.inf
        held = held + 1 if h > reach else 0
        h = min(h, max(length, reach))
    return steps
