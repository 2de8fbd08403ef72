"""The log posterior on the free scale as the approximations see it: always with a gradient, and -inf past a wall."""

import math

import numpy as np

from ppl import markup
from ppl.backend.job import Job
from ppl.backend.rows import evaluate_rows, log_densities
from ppl.ir.graph import Array

# Differences reach this many standard deviations to each side.
STEP = 3e-3
# The most doubles in a batch of points that is made only to be evaluated.
BATCH = 2**20
_PROBES, _MOST_RESCALINGS = 8, 12


def batches(count: int, size: int) -> list[slice]:
    rows = max(BATCH // size, 1)
    return [slice(start, min(start + rows, count)) for start in range(0, count, rows)]


class Density:
    """`values` has every constant. Those that come with gradients may lack some, so the two are never compared."""

    def __init__(self, job: Job) -> None:
        (block,) = job.target.blocks
        self.size, self.smooth, self.cost = block.layout.size, block.spec.smooth, block.density.operations
        self._layout, self._progress, self._whole = block.layout, job.progress, job.target.whole
        self._function, self._call = block.density, block.density.caller()
        # Without a gradient: the sds that size the differences. They follow the curvature wherever `at` is called.
        self._scale = np.ones(self.size)

    def values(self, points: Array) -> Array:
        self._progress.advance(0)
        return log_densities(self._whole, points)

    def at(self, point: Array) -> tuple[float, Array]:
        if self.smooth:
            value, gradient = self._call(point)
        else:
            value, gradient, bend = self._differences(point)
            if math.isfinite(value):
                self._scale = _rescaled(self._scale, np.where(np.isfinite(bend), bend, 100), point, gradient)
        return value if math.isfinite(value + gradient.sum()) else -math.inf, gradient

    def at_each(self, points: Array) -> tuple[Array, Array]:
        self._progress.advance(0)
        if self.smooth:
            values, gradients = evaluate_rows(self._function, points)
        else:
            values, gradients, _ = map(np.array, zip(*map(self._differences, points), strict=True))
        return np.where(np.isfinite(values + gradients.sum(axis=1)), values, -np.inf), gradients

    def along_axes(self, point: Array, steps: Array) -> Array:
        """The values where each coordinate in turn has made its step."""
        found = []
        for part in batches(self.size, self.size):
            moved = np.tile(point, (part.stop - part.start, 1))
            np.fill_diagonal(moved[:, part], point[part] + steps[part])
            found.append(self.values(moved))
        return np.concatenate(found)

    def _differences(self, point: Array) -> tuple[float, Array, Array]:
        """The value, the gradient, and each coordinate's curvature in units of its scale. One-sided at a wall."""
        value = float(self.values(point))
        if value == -math.inf:
            return value, np.zeros(self.size), np.zeros(self.size)
        # The step grows with the value, so that rounding never swamps the second difference.
        steps = self._scale * max(STEP, math.sqrt(1e-12 * abs(value)))
        steps = (point + np.maximum(steps, 1e-14 * np.abs(point))) - point
        ahead, behind = ((self.along_axes(point, way * steps) - value) / (way * steps) for way in (1, -1))
        gradient = np.where(np.isinf(ahead), behind, np.where(np.isinf(behind), ahead, (ahead + behind) / 2))
        return value, np.where(np.isinf(gradient), 0, gradient), np.abs(behind - ahead) / steps * self._scale**2

    def scales(self, point: Array, guess: Array, rng: np.random.Generator) -> Array:
        """About the sd of each coordinate given the others, from the curvature at `point`, whatever the units."""
        scale, gradient, step = guess, self.at(point)[1], STEP
        for _ in range(_MOST_RESCALINGS):
            if self.smooth:
                # Random signs show the length of each row of the Hessian, at a cost that does not grow with the size.
                few = self.size <= _PROBES
                probes = np.eye(self.size) if few else rng.choice([-1.0, 1.0], (_PROBES, self.size))
                moves = np.maximum(abs(step) * scale, 1e-15 * np.abs(point))
                values, gradients = self.at_each(point + math.copysign(1, step) * moves * probes)
                if values.min() == -math.inf:
                    step /= -30
                    continue
                changes = (gradients - gradient) * scale**2 / moves
                bend = np.abs(changes.diagonal()) if few else np.sqrt(np.square(changes).mean(axis=0))
                before, scale = scale, _rescaled(scale, bend, point, gradient)
            else:
                before, _, scale = self._scale, self.at(point), self._scale
            if np.abs(np.log(scale / before)).max() < 1:
                break
        return scale

    def names(self, blame: Array | None = None) -> str:
        """The unknowns with a coordinate that has a good share of the most blame; by default, all."""
        blame = np.ones(self.size) if blame is None else blame
        blame = np.nan_to_num(np.abs(blame.astype(float)), nan=np.finfo(float).max)
        shares = {name: blame[self._layout.part(name)].max() for name in self._layout.starts}
        return markup.listed([repr(name) for name, share in shares.items() if share >= 0.2 * blame.max()], 6)


def _rescaled(scale: Array, bend: Array, point: Array, gradient: Array) -> Array:
    """The scale at which `bend` would be 1. Where the density is nearly straight, its slope sets a limit instead."""
    wanted = scale / np.sqrt(np.clip(np.nan_to_num(bend, nan=1.0), 1e-6, 1e6))
    limit = np.maximum(np.maximum(np.abs(point), 1), np.where(gradient == 0, (bend > 0) * wanted, 1 / np.abs(gradient)))
    return np.clip(np.minimum(wanted, limit), 1e-100, 1e100)
