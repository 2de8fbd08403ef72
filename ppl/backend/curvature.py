"""Measure what the likelihood says of a correlated effect. `analysis.vector_effects` has the formulas."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ppl.analysis.lower import NOTHING, Layout
from ppl.analysis.unconstrain import Joint
from ppl.backend import build
from ppl.backend.codegen.jit import Function
from ppl.ir.graph import Array, Node, variable
from ppl.ir.rewrite import broadcast, substitute

_NUDGE, _PATTERNS = 1e-4, 2


def compiled_probe(
    effect: Joint, unknowns: Mapping[str, Node], given: Layout = NOTHING, fixed: Mapping[Node, Node] = {}
) -> Function:
    """`effect.probes` as a function of a point, a wanted value and a slope."""
    extra = {(name,): variable((name,), effect.score.shape) for name in ("wanted", "slope")}
    nodes = substitute([broadcast(node, effect.score.shape) for node in effect.probes(*extra.values())], fixed)
    return build.compiled(build.values_program(Layout.of({**unknowns, **extra}), nodes, given))[0]


@dataclass(frozen=True)
class Gauge:
    """Points are (chain, draw, coordinate), with the effect's scores at `part`. `probe` runs its compiled probe."""

    effect: Joint
    part: slice
    probe: Callable[[Array], Array]

    def _read(self, points: Array, wanted: Array | None = None, slopes: Array | None = None) -> Array:
        extra = [points[..., self.part] if x is None else x.reshape(*points.shape[:2], -1) for x in (wanted, slopes)]
        outputs = self.probe(np.concatenate([points, *extra], axis=2))
        return np.moveaxis(outputs.reshape(*points.shape[:2], 5, -1), 2, 0)

    def values(self, points: Array) -> Array:
        return np.asarray(self._read(points)[0])

    def scores(self, points: Array, values: Array) -> Array:
        return np.asarray(self._read(points, values)[1])

    def measure(
        self, points: Array, gradients: Callable[[Array], Array], rng: np.random.Generator
    ) -> dict[Node, Array]:
        """The effect's curvature and pull, as medians over the points."""
        effect, n = self.effect, self.effect.score.shape[-1]
        shape = (points.shape[0] * points.shape[1], effect.score.size // n, n)

        def likelihood(at: Array) -> Array:
            return self._read(at, slopes=gradients(at)[..., self.part])[2:4].reshape(2, *shape)

        def response(nudge: Array) -> Array:
            moved = points.copy()
            moved[..., self.part] += self._read(points, nudge)[4]
            return np.asarray(likelihood(moved) - (seen, slope))

        with np.errstate(all="ignore"):
            seen, slope = likelihood(points)
            # With random signs, what an element's neighbours add to its difference averages out.
            masks = np.eye(n) if effect.full else np.ones((_PATTERNS, n))
            steps = [response(rng.choice([-_NUDGE, _NUDGE], shape) * mask) for mask in masks]
            if effect.full:
                columns = _median(np.stack([-rise / run[..., [j]] for j, (run, rise) in enumerate(steps)], axis=-1))
                columns = columns.mean(axis=0, keepdims=True) if effect.pooled else columns
                values, vectors = np.linalg.eigh(0.5 * (columns + columns.swapaxes(1, 2)))
                curvature = (vectors * np.maximum(values, 0)[:, None]) @ vectors.swapaxes(1, 2)
                held = (curvature @ seen[..., None])[..., 0]
            else:
                curvature = np.maximum(_median(np.mean([-rise / run for run, rise in steps], axis=0)), 0)
                curvature = np.median(curvature, axis=0) if effect.pooled else curvature
                held = curvature * seen
            pull = _median(slope + held)
        return {
            effect.curvature: curvature.reshape(effect.curvature.shape),
            effect.pull: pull.reshape(effect.pull.shape),
        }


def _median(values: Array) -> Array:
    """Over the first axis, and 0 where it is not finite."""
    ordered = np.sort(values, axis=0)
    middle = 0.5 * (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2])
    return np.where(np.isfinite(middle), middle, 0)
