"""Estimate in warm-up what the likelihood says of each group effect. `analysis.effects` has the formulas."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppl.analysis.effects import Effect
from ppl.backend.blocks import Blocks
from ppl.backend.chains import Chains, Window
from ppl.backend.curvature import Gauge
from ppl.ir.graph import Array, Node

_POINTS_PER_CHAIN = 4
_NUDGE = 1e-3


def _median(values: Array) -> Array:
    """Over chains and draws. NumPy's own takes longer than all the gradients that a small model needs here."""
    ordered = np.sort(values.reshape(-1, values.shape[2]), axis=0)
    return np.asarray(0.5 * (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]))


@dataclass(frozen=True)
class _ScalarGauge:
    """Like `curvature.Gauge`, for all the scalar effects at once. `parts` holds the coordinates of each."""

    effects: list[Effect]
    parts: list[Array]
    probe: Callable[[Array], Array]

    @property
    def part(self) -> Array:
        return np.concatenate(self.parts)

    def _read(self, points: Array, wanted: Array | None = None) -> Array:
        """(value, sd, location, scale, offset, the score that gives `wanted`), each as (chain, draw, effect)."""
        outputs = self.probe(np.concatenate([points, points[..., self.part] if wanted is None else wanted], axis=2))
        return np.moveaxis(outputs.reshape(*points.shape[:2], 6, -1), 2, 0)

    def values(self, points: Array) -> Array:
        return np.asarray(self._read(points)[0])

    def scores(self, points: Array, values: Array) -> Array:
        return np.asarray(self._read(points, values)[5])

    def measure(
        self, points: Array, gradients: Callable[[Array], Array], rng: np.random.Generator
    ) -> dict[Node, Array]:
        at, (value, sd, location, scale, offset) = self.part, self._read(points)[:5]
        slopes, curves = gradients(points), np.zeros(points.shape)
        for part in self.parts:
            # With random signs, what an element's neighbours add to its difference averages out.
            nudge = np.zeros(points.shape)
            nudge[..., part] = rng.choice([-_NUDGE, _NUDGE], nudge[..., part].shape)
            curves[..., part] = (slopes - gradients(points + nudge))[..., part] / nudge[..., part]
        curvature = np.maximum(_median(curves[..., at] / sd**2 - scale**-2), 0)
        pull = _median(slopes[..., at] / sd + (value - location) / scale**2 + curvature * (value + offset))
        curvature, pull = (np.where(np.isfinite(curvature + pull), values, 0) for values in (curvature, pull))
        found: dict[Node, Array] = {}
        for effect, part in zip(self.effects, self.parts, strict=True):
            own = (at >= part[0]) & (at <= part[-1])
            if effect.absorbed and curvature[own].any():
                # The likelihood has no pull on their mean, wherever the chains happened to have it.
                excess = (pull - curvature * location[0, 0])[own].sum() / curvature[own].sum()
                pull[own] -= excess * curvature[own]
            found |= {effect.curvature: curvature[own], effect.pull: pull[own]}
        return found


def restandardize(chains: Chains, block: Blocks, window: Window) -> Window:
    """Set each effect's curvature and pull, and return the window in the new coordinates. No value changes.

    A window that only watched its block cannot be moved, so its effects lose their say in the metric.
    """
    code, each = block.code, partial(chains.evaluate, block)
    gauges: list[Gauge | _ScalarGauge] = [
        Gauge(effect, code.layout.part(effect.score.detail), partial(each, probe))
        for effect, probe in code.vector_probes.items()
    ]
    if code.scalar_effects:
        parts = [np.arange(block.size)[code.layout.part(name)] for name in code.scalar_effects]
        gauges.append(_ScalarGauge(list(code.scalar_effects.values()), parts, partial(each, code.probe)))

    gradients = partial(each, code.density)
    positions = (block.position[:, None] if block.is_watched else window.positions).copy()
    before, recent = [gauge.values(positions) for gauge in gauges], positions[:, -1 : -3 * _POINTS_PER_CHAIN : -3]
    for settings in [gauge.measure(recent, gradients, chains.rngs[0]) for gauge in gauges]:
        for node, values in settings.items():
            chains.state[:, chains.target.state.part(node.detail)] = values.ravel()

    # An effect's prior may hold another effect, so each pass settles one more level.
    for _ in code.effects:
        for gauge, values in zip(gauges, before, strict=True):
            positions[..., gauge.part] = gauge.scores(positions, values)
    block.place(np.where(np.isfinite(positions[:, -1]), positions[:, -1], 0))
    for gauge in gauges:
        block.scales[:, gauge.part] = 1
        if block.is_watched:
            block.jumps[..., gauge.part] = 0
    return window if block.is_watched else replace(window, positions=positions, gradients=gradients(positions))
