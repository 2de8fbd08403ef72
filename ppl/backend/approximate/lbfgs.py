"""Maximise by L-BFGS.

SciPy's gives up at a wall of -inf, has no preconditioner, and does not show the curvature that Pathfinder needs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppl.backend.approximate.gaussians import LowRank, is_unresolved
from ppl.ir.graph import Array

_MOST_PAIRS, _FEWEST_PAIRS, _MOST_DOUBLES = 40, 8, 200_000
_MOST_TRIALS, _SUFFICIENT_RISE, _FLATTENING = 40, 1e-4, 0.9

Objective = Callable[[Array], tuple[float, Array]]


@dataclass(frozen=True)
class Memory:
    """The estimate H of the inverse curvature: a diagonal D, corrected by steps S and the gradient's falls Y.

    With R the upper triangle of S Y', E its diagonal and P = R^-1 S, H = (I - P'Y) D (I - Y'P) + P'E P
    (Byrd, Nocedal and Schnabel 1994). `unmix` is R^-1.
    """

    diagonal: Array
    steps: Array
    falls: Array
    products: Array
    unmix: Array

    @staticmethod
    def blank(diagonal: Array) -> "Memory":
        none = np.empty((0, diagonal.size))
        return Memory(diagonal, none, none, np.empty(0), np.empty((0, 0)))

    def times(self, gradient: Array) -> Array:
        shares = self.unmix @ (self.steps @ gradient)
        rest = self.diagonal * (gradient - shares @ self.falls)
        return rest + ((self.products * shares - self.falls @ rest) @ self.unmix) @ self.steps

    def after(self, step: Array, fall: Array) -> "Memory":
        product, a, c = step @ fall, (self.diagonal * fall) @ fall, (step / self.diagonal) @ step
        if not product > 1e-12 * math.sqrt(a * c) > 0:
            return self
        # Gilbert and Lemaréchal's (1989) update, as in Pathfinder.
        diagonal = product / (a / self.diagonal * np.maximum(1 - step**2 / (c * self.diagonal), 1e-12) + fall**2)
        room = min(max(_MOST_DOUBLES // step.size, _FEWEST_PAIRS), 2 * step.size + 2, _MOST_PAIRS)
        kept = slice(1 - room, None)
        steps, older = self.steps[kept], self.unmix[kept, kept]
        unmix = np.zeros((len(steps) + 1,) * 2)
        unmix[:-1, :-1], unmix[:-1, -1], unmix[-1, -1] = older, older @ (steps @ fall) / -product, 1 / product
        return Memory(
            diagonal,
            np.concatenate([steps, step[None]]),
            np.concatenate([self.falls[kept], fall[None]]),
            np.concatenate([self.products[kept], [product]]),
            unmix,
        )

    def gaussian(self, centre: Array) -> LowRank | None:
        """With the covariance H, unless that has overflowed."""
        scale = np.sqrt(self.diagonal)
        if not len(self.steps):
            return LowRank.of(centre, scale)
        p, y = self.unmix @ self.steps / scale, self.falls * scale
        if not math.isfinite(np.square(p).sum() * np.square(y).sum()):
            return None
        basis = np.linalg.qr(np.concatenate([p, y]).T)[0]
        p, y = p @ basis, y @ basis
        # A root of H is decomposed, since H itself would square the condition number.
        root = np.concatenate([np.eye(basis.shape[1]) - y.T @ p, np.sqrt(self.products)[:, None] * p])
        _, stretches, turn = np.linalg.svd(root, full_matrices=False)
        return LowRank.of(centre, scale, turn @ basis.T, stretches) if stretches[-1] > 1e-12 else None


@dataclass(frozen=True)
class Position:
    """It is `level` once the rise that is left looks negligible, and `walled` if its last search met -inf."""

    point: Array
    value: float
    gradient: Array
    memory: Memory
    level: bool = False
    walled: bool = False


def climb(
    objective: Objective,
    start: Array,
    memory: Memory,
    tolerance: float,
    most: int,
    visit: Callable[[Position], None] = lambda _: None,
) -> Position:
    """Until the expected rise is under `tolerance`, no step rises, rounding takes over, or `most` steps pass."""
    here, calm = Position(start, *objective(start), memory), 0
    for _ in range(most if here.value > -math.inf else 0):
        direction = here.memory.times(here.gradient)
        slope = float(direction @ here.gradient)
        least = tolerance + 1e-15 * abs(here.value)
        # One small estimate may only mean that a long ridge has not been seen yet.
        calm = calm + 1 if 0 <= slope < 2 * least else 0
        if calm == 3 or 0 <= slope < 1e-6 * least:
            return replace(here, level=True)
        there, walled = _search(objective, here, direction, slope) if 0 < slope < math.inf else (None, False)
        if there is None and (calm or walled or not len(here.memory.steps)):
            return replace(here, level=calm > 0, walled=walled)
        if there is None:
            here = replace(here, memory=Memory.blank(here.memory.diagonal))
            continue
        learnt = here.memory.after(there[0] - here.point, here.gradient - there[2])
        rise, here = there[1] - here.value, Position(*there, learnt, walled=walled)
        visit(here)
        if (walled and rise < least) or is_unresolved(here.point, np.sqrt(learnt.diagonal)):
            break
    return here


def _search(
    objective: Objective, here: Position, direction: Array, slope: float
) -> tuple[tuple[Array, float, Array] | None, bool]:
    """A point that meets the weak Wolfe conditions, which suit kinks too, or else any that rises enough."""
    low, high, length, best, walled = 0.0, math.inf, 1.0, None, False
    for _ in range(_MOST_TRIALS):
        point = here.point + length * direction
        value, gradient = objective(point)
        rise, walled = value - here.value, walled or value == -math.inf
        if rise >= _SUFFICIENT_RISE * length * slope:
            low, best = length, (point, value, gradient)
            if gradient @ direction <= _FLATTENING * slope:
                break
        else:
            high = length
        if high - low < 0.1 * low or length * slope < 1e-16 * abs(here.value):
            break
        if low:
            length = min(4 * low, (low + high) / 2)
        else:
            length *= max(0.5 * length * slope / (length * slope - rise), 0.1)
    return best, walled
