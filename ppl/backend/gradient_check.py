"""Compare a user's gradient with differences of the function. A wrong one would leave the chains crawling."""

import math
from itertools import pairwise

import numpy as np

from ppl.backend.chains import Chains
from ppl.errors import ModelError
from ppl.ir.foreign import External
from ppl.ir.graph import VALUE, Array
from ppl.ir.interpret import evaluate

_MOST_CHECKED = 100
_STEPS = (1e-5, 1e-3, 1e-4, 1e-6, 1e-2, 1e-7, 1e-8, 1e-9, 1e-10)
_AGREEMENT = 0.01


def check_gradients(chains: Chains) -> None:
    """At the first chain's present point."""
    target = chains.target
    calls = [call for block in target.blocks if block.spec.smooth for call in block.externals if call[0].grad]
    if calls:
        state = {name: chains.state[0, target.state.part(name)].reshape(s) for name, s in target.state.shapes.items()}
    for routine, source in calls:
        with np.errstate(all="ignore"):
            _check(routine, np.array(evaluate(source, state)), chains.rngs[0])


def _check(routine: External, point: Array, rng: np.random.Generator) -> None:
    claimed, value = routine.gradient(point), _value(routine, point)
    chosen = (
        range(point.size)
        if point.size <= _MOST_CHECKED
        else sorted(rng.choice(point.size, _MOST_CHECKED, replace=False))
    )
    for i in chosen:
        found = _disagreement(routine, point, i, value, claimed[i]) if math.isfinite(claimed[i]) else None
        if found is not None:
            k, part = next((k, part) for k, part in routine.parts.items() if i < part.stop)
            place = f"element {i - part.start} of " if routine.shapes[k] else ""
            raise ModelError(
                f"The gradient of {routine.name} disagrees with its differences. In {place}argument {k}, grad gives "
                f"{claimed[i]:.6g} and differences give {found:.6g}, at {routine.call_at(point)}."
            )


def _value(routine: External, point: Array) -> float:
    try:
        return float(routine(point, VALUE))
    except Exception:  # a step may leave the priors' support, which no chain would
        return math.nan


def _disagreement(routine: External, point: Array, i: int, value: float, claimed: float) -> float | None:
    """The slope in one element, if differences settle that it is not as claimed. Kinks and noise settle nothing."""
    slopes = {}
    for step in [share * unit for unit in dict.fromkeys([abs(point[i]) or 1.0, 1.0]) for share in _STEPS]:
        moved = np.tile(point, (2, 1))
        moved[:, i] += (step, -step)
        above, below = _value(routine, moved[0]), _value(routine, moved[1])
        slope = (above - below) / (moved[0, i] - moved[1, i])
        if abs(slope - claimed) <= _AGREEMENT * abs(claimed):
            return None
        if math.isfinite(slope):
            slopes[step] = slope, (abs(above + below - 2 * value) / 2 + 1e-15 * abs(value)) / step
    ordered = [slopes[step] for step in sorted(slopes)]
    doubts = [(abs(a - b) + doubt, a) for (a, doubt), (b, _) in pairwise(ordered)]
    doubt, slope = min(doubts, default=(math.inf, 0.0))
    return slope if abs(slope - claimed) > 10 * doubt + _AGREEMENT * abs(slope) else None
