"""Estimate in warm-up what the likelihood says of each group effect. `analysis.effects` has the formulas."""

from dataclasses import replace
from functools import partial

import numpy as np

from ppl.backend.blocks import Blocks
from ppl.backend.chains import Chains, Window
from ppl.backend.codegen.jit import Function
from ppl.backend.rows import map_rows
from ppl.ir.graph import Array

_POINTS_PER_CHAIN = 4
_NUDGE = 1e-3


def _median(values: Array) -> Array:
    """Over chains and draws. NumPy's own takes longer than all the gradients that a small model needs here."""
    ordered = np.sort(values.reshape(-1, values.shape[2]), axis=0)
    return np.asarray(0.5 * (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]))


def restandardize(chains: Chains, block: Blocks, window: Window) -> Window:
    """Set each effect's curvature and pull, and return the window in the new coordinates. No value changes."""
    code = block.code
    parts = [np.arange(block.size)[code.layout.part(name)] for name in code.effects]
    at = np.concatenate(parts)

    def each(function: Function, points: Array) -> Array:
        if not block.shared:  # every chain's state then holds the same
            return map_rows(function, points, int(chains.work[0]))
        return np.stack([map_rows(function, own, int(work)) for own, work in zip(points, chains.work, strict=True)])

    gradients = partial(each, code.density)

    def probe(points: Array, wanted: Array) -> Array:
        """(value, sd, location, scale, offset, the score that gives `wanted`), each as (chain, draw, effect)."""
        points = np.concatenate([points, wanted], axis=2)
        outputs = each(code.probe, points)
        return np.moveaxis(outputs.reshape(*points.shape[:2], 6, -1), 2, 0)

    positions = window.positions.copy()
    before = probe(positions, positions[..., at])
    recent = np.s_[:, -1 : -3 * _POINTS_PER_CHAIN : -3]
    points, (value, sd, location, scale, offset) = positions[recent], before[:5, *recent]
    slopes, curves = gradients(points), np.zeros(points.shape)
    for part in parts:
        # With random signs, what an element's neighbours add to its difference averages out.
        nudge = np.zeros(points.shape)
        nudge[..., part] = chains.rngs[0].choice([-_NUDGE, _NUDGE], nudge[..., part].shape)
        curves[..., part] = (slopes - gradients(points + nudge))[..., part] / nudge[..., part]
    curvature = np.maximum(_median(curves[..., at] / sd**2 - scale**-2), 0)
    pull = _median(slopes[..., at] / sd + (value - location) / scale**2 + curvature * (value + offset))
    curvature, pull = (np.where(np.isfinite(curvature + pull), values, 0) for values in (curvature, pull))
    for effect, part in zip(code.effects.values(), parts, strict=True):
        own = (at >= part[0]) & (at <= part[-1])
        if effect.absorbed and curvature[own].any():
            # The likelihood has no pull on their mean, wherever the chains happened to have it.
            excess = (pull - curvature * location[0, 0])[own].sum() / curvature[own].sum()
            pull[own] -= excess * curvature[own]
        for node, values in ((effect.curvature, curvature), (effect.pull, pull)):
            chains.state[:, chains.target.state.part(node.detail)] = values[own]

    # An effect's prior may hold another effect, so each pass settles one more level.
    for _ in parts:
        positions[..., at] = probe(positions, before[0])[5]
    block.place(np.where(np.isfinite(positions[:, -1]), positions[:, -1], 0))
    block.scales[:, at] = 1
    return replace(window, positions=positions, gradients=gradients(positions))
