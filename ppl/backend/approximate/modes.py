"""Climb from a start to a mode, measure the curvature there, and tell when there is no mode or there are several."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.linalg import lapack

from ppl.backend.approximate.density import STEP, Density, batches
from ppl.backend.approximate.gaussians import Dense, Gaussian, LowRank, is_unresolved
from ppl.backend.approximate.lbfgs import Memory, Position, climb
from ppl.errors import SamplingError
from ppl.ir.graph import Array

_TOLERANCE, _MOST_STEPS, _MOST_ROUNDS = 1e-7, 250, 8
# A climb that does not come to rest, while a scale shrinks by this factor, is going down a funnel.
_COLLAPSE = 1e-6
_MOST_MEASUREMENTS = 6
# A Hessian is trusted if it was measured in a frame that it shows to be right within this factor.
_MISFIT = 30.0
# In conditional sds.
_LONGEST_AXIS = 1e12


@dataclass(frozen=True)
class Summit:
    """Where a climb ended, and each coordinate's scale there.

    `blocked` marks the coordinates that press on a wall, and `collapsed` those whose scale was shrinking to nothing.
    """

    point: Array
    height: float
    scale: Array
    level: bool
    blocked: Array
    collapsed: Array


@dataclass(frozen=True)
class Mode:
    """`misjudged` blames the coordinates in which the density falls much faster or slower than `gaussian` says."""

    summit: Summit
    gaussian: Dense
    misjudged: Array


class NoModeError(SamplingError):
    """The climb did not end at a peak."""


class FlatError(NoModeError):
    """The posterior is improper, so no approximation can stand for it."""


def ascend(
    density: Density, start: Array, rng: np.random.Generator, visit: Callable[[Position], None] = lambda _: None
) -> Summit:
    """L-BFGS in rounds. Each starts from scales measured afresh, so that no unit of measurement stops it early."""
    first = scale = density.scales(start, np.ones(density.size), rng)
    here, blocked = Position(start, *density.at(start), Memory.blank(scale**2)), np.zeros(density.size, bool)
    visit(here)

    def sliding(point: Array) -> tuple[float, Array]:
        value, gradient = density.at(point)
        return value, np.where(blocked, 0, gradient)

    for turn in range(_MOST_ROUNDS):
        before, wider, held = here, scale, blocked
        here = climb(sliding if held.any() else density.at, here.point, here.memory, _TOLERANCE, _MOST_STEPS, visit)
        scale = density.scales(here.point, scale, rng)
        if here.walled or held.any():
            # Coordinates that press on a wall are held for a round, so that the others can slide along it.
            steps = np.sign(density.at(here.point)[1]) * STEP * np.maximum(scale, STEP * first)
            blocked = density.along_axes(here.point, steps) == -math.inf
        # A funnel may end in overflow, which is no wall. Without a gradient a wall shrinks scales, and is no funnel.
        restless = (not here.level or blocked.any()) & (density.smooth | ~blocked)
        collapsed = restless & (scale < _COLLAPSE * first)
        if collapsed.any() and (is_unresolved(here.point, scale / 100) or (turn and (scale < wider / 100).any())):
            break
        if here.value - before.value < 1e-3 and (held == blocked).all():
            break
        fresh = held.any() or not here.level
        here = replace(here, memory=Memory.blank(scale**2) if fresh else replace(here.memory, diagonal=scale**2))
    regular = not collapsed.any()
    if not regular:
        # A hierarchy's scale is as much to blame as its effects. Its logarithm has fallen the furthest.
        collapsed[np.where(collapsed, 0, start - here.point).argmax()] = True
    height = float(density.values(here.point))
    return Summit(here.point, height, scale, here.level and regular, blocked & regular, collapsed)


def distinct(density: Density, summits: Sequence[Summit]) -> tuple[list[Mode], list[tuple[Summit, NoModeError]]]:
    """The modes at these summits, each once, and the summits that have none. The likeliest to have one go first."""
    found: list[Mode] = []
    failed: list[tuple[Summit, NoModeError]] = []
    for summit in sorted(summits, key=lambda summit: (not summit.level, -summit.height)):
        if not any(is_near(density, summit.point, mode.summit.point) for mode in found):
            try:
                found.append(_measure(density, summit))
            except NoModeError as error:
                failed.append((summit, error))
    return found, failed


def _measure(density: Density, summit: Summit) -> Mode:
    """Newton's method from a summit. Each Hessian is measured along the axes of the last, which undoes collinearity."""
    if summit.collapsed.any():
        raise _unbounded(density, summit.collapsed)
    if summit.blocked.any():
        raise _at_wall(density, summit.blocked)
    frame: Gaussian = LowRank.of(summit.point, summit.scale)
    for _ in range(_MOST_MEASUREMENTS):
        found, trusted, weakest = _refitted(density, frame, summit.scale)
        value, gradient = density.at(found.centre)
        newton = found.pull(gradient)
        if trusted and np.abs(newton).max() < 1e-4:
            return _checked(density, replace(found, centre=found.at(newton)), summit)
        end = _climb_within(density, found)
        frame = replace(found, centre=found.at(end.point))
        if trusted and end.value - value < 1e-6:
            return _checked(density, found, summit)
    _checked(density, found, summit)
    raise _unbounded(density, weakest / summit.scale)


def _climb_within(density: Density, frame: Gaussian) -> Position:
    def objective(noise: Array) -> tuple[float, Array]:
        value, gradient = density.at(frame.at(noise))
        return value, frame.pull(gradient)

    return climb(objective, np.zeros(density.size), Memory.blank(np.ones(density.size)), 1e-10, 50)


def _refitted(density: Density, frame: Gaussian, scale: Array) -> tuple[Dense, bool, Array]:
    """The Gaussian with the curvature at the frame's centre, whether to trust it, and the axis that grew the most."""
    size = density.size
    curvature = np.empty((size, size))
    for part in batches(size, size):
        axes = frame.spread(np.eye(part.stop - part.start, size, part.start))
        curvature[part] = frame.pull(_gradient_falls(density, frame.centre, axes, scale))
    curvature = (curvature + curvature.T) / 2
    if not np.isfinite(curvature).all():
        raise _unbounded(density, ~np.isfinite(curvature.diagonal()))
    diagonal, ridge = curvature.diagonal().copy(), 0.0
    while (factored := lapack.dpotrf(curvature, lower=True))[1]:
        ridge = 100 * ridge or 1e-8
        np.fill_diagonal(curvature, diagonal + ridge * np.maximum(np.abs(diagonal), 1))
    inverse = lapack.dtrtri(factored[0], lower=True, overwrite_c=True)[0]
    found = frame.transformed(inverse, float(np.log(inverse.diagonal()).sum()))
    growth = np.linalg.norm(inverse, axis=1)
    trusted = not ridge and growth.min() > 1 / _MISFIT and growth.max() < _MISFIT
    return found, trusted, found.axes[growth.argmax()]


def _gradient_falls(density: Density, centre: Array, axes: Array, scale: Array) -> Array:
    """Minus the Hessian times each of `axes`. Steps that cross a wall are shortened."""
    falls, left = np.empty_like(axes), np.arange(len(axes))
    for step in STEP * 0.01 ** np.arange(4):
        (above, ahead), (below, behind) = (density.at_each(centre + way * axes[left]) for way in (step, -step))
        falls[left] = (behind - ahead) / (2 * step)
        if not (left := left[above + below == -math.inf]).size:
            return falls
    raise _at_wall(density, axes[left[0]] / scale)


def _checked(density: Density, gaussian: Dense, summit: Summit) -> Mode:
    """Compare the density's fall along each axis with the Gaussian's, which is 2 at two sds."""
    top, reaches = density.values(gaussian.centre), np.array([2.0, -2.0, 20.0, -20.0])[:, None, None]
    parts = batches(density.size, 4 * density.size)
    falls = top - np.hstack([density.values(gaussian.centre + reaches * gaussian.axes[part]) for part in parts])
    near, far = falls[:2], falls[2:]

    def blame(marked: Array) -> Array:
        shares = np.abs(gaussian.axes[marked]) / summit.scale
        return (shares / shares.max(axis=1, keepdims=True)).max(axis=0, initial=0)

    flat = ((np.abs(near) < 1e-3) & (np.abs(far) < 1e-3)).any(axis=0)
    # Far enough along a flat direction, rounding error looks like curvature.
    flat |= (np.abs(gaussian.axes) > _LONGEST_AXIS * summit.scale).any(axis=1)
    if flat.any():
        raise FlatError(
            f"The density does not fall along a direction in {density.names(blame(flat))}, so the posterior has no "
            "mode and is probably improper. Use proper priors of a realistic scale, or check that the data can tell "
            "these unknowns apart."
        )
    if (rising := ((near < 0) & (far < near)).any(axis=0)).any():
        raise _unbounded(density, blame(rising))
    least, most = near.min(axis=0), near.max(axis=0)
    peak = replace(summit, point=gaussian.centre, height=float(top), level=True)
    return Mode(peak, gaussian, blame((most < 0.4) | ((least > 200) & (least < math.inf))))


def _at_wall(density: Density, blame: Array) -> NoModeError:
    return NoModeError(
        f"The density is highest at the edge of where it is finite, in {density.names(blame)}, so it has no peak for "
        "the Laplace approximation to fit. Declare the bound in the prior, or use method='advi' or 'auto'."
    )


def _unbounded(density: Density, blame: Array) -> NoModeError:
    return NoModeError(
        f"The search for a mode found no peak in {density.names(blame)}, so there is no Laplace approximation. The "
        "density of a centred hierarchy rises for ever as its scale shrinks: write the effects as mean + scale * z, "
        "or name only the scales in method= so that the effects are integrated out. Otherwise check that the "
        "posterior is proper and smooth, or use method='advi' or 'auto'."
    )


def is_near(density: Density, a: Array, b: Array) -> bool:
    """Whether no valley lies between two points."""
    heights = density.values(a + np.linspace(0, 1, 9)[:, None] * (b - a))
    return bool(heights.min() > min(heights[0], heights[-1]) - 0.1)


def several_modes(density: Density, summits: Sequence[Summit], consequence: str) -> list[str]:
    """A finding, if two climbs came to rest with a valley between them."""
    for a, b in combinations([summit for summit in summits if summit.level], 2):
        if not is_near(density, a.point, b.point):
            return [
                f"The starts reached different modes of {density.names((a.point - b.point) / (a.scale + b.scale))}, "
                f"whose log densities differ by {abs(a.height - b.height):.1f}. {consequence} "
                "Try method='smc', which weighs modes, or choose one with init=."
            ]
    return []
