"""Many one-dimensional integrals at once, in logarithms: one for each draw and row.

An integrand takes the numbers of some draws and a (draw, row) array of points, and gives its logarithm at each.
"""

from collections.abc import Callable

import numpy as np

from ppl.ir.graph import Array, Range

Integrand = Callable[[Array, Array], Array]

# A step is halved until that changes the logarithm by less than this. For a smooth integrand the error is far less.
TOLERANCE = 3e-3
_NEGLIGIBLE = 12.0
_MOST_MOVES, _MOST_HALVINGS = 40, 7
# In sinh's argument, so some 10**10 widths from the peak.
_FURTHEST = 24
# The width to take where the integrand falls straight to zero.
_AT_AN_EDGE = 1e-4
_MOST_TRIED, _MOST_COUNTED = 200, 100_000


def over_reals(f: Integrand, start: Array) -> Array:
    """The trapezoid rule in v, at peak + width * sinh(v), which reaches heavy tails in few steps."""
    peak, width, total = _peak(f, start)

    def term(draws: Array, v: float) -> Array:
        return np.asarray(f(draws, peak[draws] + width[draws] * np.sinh(v)) + np.log(np.cosh(v)))

    ends = [_march(term, total, range(side, side * _FURTHEST, side), _NEGLIGIBLE) for side in (-1, 1)]
    draws, step = np.arange(len(start)), 1.0
    for _ in range(_MOST_HALVINGS):
        before, between = total[draws], np.full((len(draws), start.shape[1]), -np.inf)
        for v in np.arange(-ends[0][draws].max() + step / 2, ends[1][draws].max(), step):
            between = _added(between, term(draws, v))
        total[draws], step = _added(before - np.log(2), between + np.log(step / 2)), step / 2
        # Two coarse rules can agree by chance.
        if step < 0.5 and not (draws := draws[(np.abs(total[draws] - before) > TOLERANCE).any(axis=1)]).size:
            break
    return np.asarray(total + np.log(width))


def over_whole_numbers(f: Integrand, start: Array, within: Range) -> Array:
    """Every value if they are few, and otherwise outwards from the start until the rest is negligible."""
    draws, total = np.arange(len(start)), np.full(start.shape, -np.inf)
    if within[1] - within[0] < _MOST_TRIED:
        for value in np.arange(within[0], within[1] + 1):
            total = _added(total, f(draws, np.full(start.shape, value)))
        return total

    def term(draws: Array, step: float) -> Array:
        points = start[draws] + step
        allowed = np.clip(points, *within)
        return np.where(points == allowed, f(draws, allowed), -np.inf)

    _march(term, total, range(int(min(_MOST_COUNTED, within[1] - start.min() + 1))), 2 * _NEGLIGIBLE)
    _march(term, total, range(-1, -int(min(_MOST_COUNTED, start.max() - within[0] + 1)), -1), 2 * _NEGLIGIBLE)
    return total


def _added(a: Array, b: Array) -> Array:
    """np.logaddexp, several times as fast."""
    return np.asarray(np.maximum(a, b) + np.log(1 + np.exp(np.fmax(-np.abs(a - b), -100))))


def _march(term: Callable[[Array, float], Array], total: Array, steps: range, negligible: float) -> Array:
    """Add terms to `total` while they matter. Returns how many each draw took."""
    draws, taken = np.arange(len(total)), np.zeros(len(total))
    for step in steps:
        value = term(draws, step)
        total[draws], taken[draws] = _added(total[draws], value), taken[draws] + 1
        if not (draws := draws[(value >= total[draws] - negligible).any(axis=1)]).size:
            break
    return taken


def _peak(f: Integrand, start: Array) -> tuple[Array, Array, Array]:
    """Roughly where the integrand is highest, its width there, and its height. No move goes downhill."""
    draws = np.arange(len(start))
    peak, width, height = start.copy(), np.ones(start.shape), f(draws, start)
    for _ in range(_MOST_MOVES):
        x, s, here = peak[draws], width[draws], height[draws]
        left, right = f(draws, x - s), f(draws, x + s)
        bend, inside = 2 * here - left - right, (here >= np.maximum(left, right)) & (here > -np.inf)
        vertex = x + s * np.clip(np.nan_to_num((right - left) / (2 * np.maximum(bend, 1e-9))), -4, 4)
        for point, value in ((x - s, left), (x + s, right), (vertex, f(draws, vertex))):
            x, here = np.where(value > here, point, x), np.maximum(value, here)
        fitting = np.where(bend < np.inf, np.clip(np.abs(bend) ** -0.5, 1 / 8, 4), np.where(s > _AT_AN_EDGE, 0.5, 1))
        # Far down a steep side the parabola is too narrow, and so it is trusted only if its vertex was near.
        near = inside | ((x == vertex) & (np.abs(right - left) < 6 * bend) & (bend < 3))
        peak[draws], height[draws], width[draws] = x, here, s * np.where(near, fitting, 2)
        if not (draws := draws[~(near & (bend > 0.3) & (bend < 3)).all(axis=1)]).size:
            break
    return peak, width, height
