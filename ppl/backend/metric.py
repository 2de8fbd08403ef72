"""Fit the metric to draws and their gradients by Fisher divergence.

The inverse mass S solves S Cov(g) S = Cov(x) (Seyboldt, Carlson and Carpenter, arXiv 2603.18845).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppl.ir.graph import Array

_RIDGE, _NOISE, _HIGHEST_FREQUENCY = 1e-9, 0.15, 2.0
# Costs count operations of generated code, as `Program.operations` does.
_STEP_COST, _STEP_COST_PER_VALUE, _PRODUCT_COST = 600, 25, 0.6


@dataclass(frozen=True)
class Metric:
    """dx = scale * R dz, where R stretches each orthonormal row of `directions` and leaves the rest alone."""

    scale: Array
    directions: Array
    stretches: Array

    @staticmethod
    def diagonal(scale: Array) -> "Metric":
        return Metric(scale, np.empty((0, scale.size)), np.empty(0))

    @staticmethod
    def of_factor(factor: Array) -> "Metric":
        """The inverse mass F F', for a square F."""
        scale = np.linalg.norm(factor, axis=1)
        vectors, stretches, _ = np.linalg.svd(factor / scale[:, None])
        return Metric(scale, vectors.T, np.maximum(stretches, 1e-12))

    @property
    def kind(self) -> str:
        rank = len(self.stretches)
        return "diagonal" if not rank else "dense" if 2 * rank >= self.scale.size else "low-rank"

    def frequency(self, gradients: Array, values: Array) -> float:
        """The root mean square of the force, from (chain, draw, value) gradients in some or all `values`."""
        scaled = ((gradients - gradients.mean(axis=1, keepdims=True)) * self.scale[values]).reshape(-1, len(values))
        if len(values) == self.scale.size and len(self.stretches):
            scaled += scaled @ self.directions.T * (self.stretches - 1) @ self.directions
        found = math.sqrt(np.vdot(scaled, scaled) / scaled.size)
        return min(found, _HIGHEST_FREQUENCY) if found > 0.5 else 0.0

    def rotation(self, power: int) -> Array:
        """R to a power, as a matrix."""
        return np.eye(self.scale.size) + self.directions.T * (self.stretches**power - 1) @ self.directions


def step_cost(operations: int, size: int) -> int:
    return operations + _STEP_COST + _STEP_COST_PER_VALUE * size


def estimate(
    positions: Array,
    gradients: Array,
    previous: Array,
    cost: int,
    allowance: float,
    hints: Callable[[Array], Array] | None = None,
) -> Metric:
    """From (chain, draw, value) arrays, spending about `allowance` operations. `previous` is the last scale.

    `hints` gives, for a scale, rows that span directions worth a look, found by other means than these draws.
    """
    x, g = (a - a.mean(axis=1, keepdims=True) for a in (positions, gradients))
    scale, informed = _scale(_squares(x), _squares(g), x[..., 0].size, previous)
    size = scale.size
    span = int(min((allowance / 40) ** (1 / 3), math.sqrt(allowance / (4 * size))))
    if size == 1 or span < min(size, 8):
        return Metric.diagonal(scale)

    x, g = (np.where(informed, a, 0).transpose(1, 0, 2).reshape(-1, size) for a in (x / scale, g * scale))
    if size <= span and len(x) >= 6 * size:
        directions, stretches = _stretches(x, g)
        noise = 0.5 * math.sqrt(size / len(x))
    else:
        # Few draws for so many values invent directions, so each must show again in draws that did not choose it.
        basis = np.linalg.qr(hints(scale).T)[0] if hints else np.empty((size, 0))
        hinted = _stretches(x @ basis, g @ basis) if basis.size else (np.empty((0, 0)), np.empty(0))
        x, g, cut = x - x @ basis @ basis.T, g - g @ basis @ basis.T, 2 * len(x) // 3
        rows = slice(0, cut, 1 if size <= span else -(-2 * cut // span))
        directions, stretches = _stretches(x[rows], g[rows])
        again = np.sqrt(np.linalg.norm(x[cut:] @ directions.T, axis=0) / np.linalg.norm(g[cut:] @ directions.T, axis=0))
        stretches = np.clip(np.nan_to_num(again, nan=1.0), np.minimum(stretches, 1), np.maximum(stretches, 1))
        apart = np.abs(directions @ basis).max(axis=1, initial=0) < 1e-6
        directions, stretches = (
            np.vstack([hinted[0] @ basis.T, directions[apart]]),
            np.append(hinted[1], stretches[apart]),
        )
        noise = _NOISE
    return stretched(scale, directions, stretches, cost, noise)


def stretched(scale: Array, directions: Array, stretches: Array, cost: int, noise: float = _NOISE) -> Metric:
    """With those of the directions that pay. The logarithm of a stretch may be off by `noise`."""
    kept = _worth_keeping(stretches, noise, scale.size, cost)
    return Metric(scale, directions[kept], stretches[kept])


def _squares(deviations: Array) -> Array:
    return np.asarray(np.einsum("cdv,cdv->v", deviations, deviations))


def _scale(spread: Array, steepness: Array, count: int, previous: Array) -> tuple[Array, Array]:
    """From `count` squared deviations of each position and gradient, summed. Also which of them said anything."""
    # A constant gradient says nothing of scale, and neither does a chain that never moved.
    scale = np.sqrt(np.where(steepness > 0, np.sqrt(spread) / np.sqrt(steepness), spread / count))
    informed = (scale > 1e-150) & (scale < 1e150)
    return np.where(informed, scale, previous), informed


def from_jumps(jumps: Array, previous: Array, watched: Array, positions: Array, gradients: Array) -> Metric:
    """A diagonal from the summed squares of the changes in each position and gradient, which need no draws kept.

    They understate the spread of a value that moves slowly, so those `watched` go by their draws.
    """
    count = positions[..., 0].size
    scale, informed = _scale(jumps[0], jumps[1], 2 * count, previous)
    spread, steepness = (_squares(a - a.mean(axis=1, keepdims=True)) for a in (positions, gradients))
    scale[watched] = np.where(informed[watched], _scale(spread, steepness, count, scale[watched])[0], scale[watched])
    return Metric.diagonal(scale)


def dense(positions: Array, gradients: Array) -> Metric | None:
    """The whole of S, from (draw, value) arrays. None if some value or gradient never changed."""
    x, g = (a - a.mean(axis=0) for a in (positions, gradients))
    scale = np.sqrt(x.std(axis=0) / g.std(axis=0))
    return Metric(scale, *_stretches(x / scale, g * scale)) if ((scale > 1e-150) & (scale < 1e150)).all() else None


def _stretches(x: Array, g: Array) -> tuple[Array, Array]:
    """The eigenvectors of S within the span of the rows, and the square roots of its eigenvalues.

    It works on triangular factors, since the covariances would square the condition number.
    """
    basis = np.linalg.qr(np.concatenate([x, g]).T)[0] if 2 * len(x) < x.shape[1] else None
    pair = np.stack([x, g]) if basis is None else np.stack([x, g]) @ basis
    ridge = _RIDGE * max(np.abs(pair).max(), 1e-100) * np.eye(pair.shape[2])
    root_x, root_g = np.linalg.qr(np.concatenate([pair, np.stack([ridge, ridge])], axis=1), mode="r")
    left, singular, _ = np.linalg.svd(root_x @ root_g.T)
    # S = F F', where F = Rx' U / sqrt(singular).
    vectors, stretches, _ = np.linalg.svd(root_x.T @ left / np.sqrt(np.maximum(singular, ridge[0, 0] ** 2)))
    return (vectors if basis is None else basis @ vectors).T, np.clip(stretches, 1e-7, 1e7)


def _worth_keeping(stretches: Array, noise: float, size: int, cost: float) -> Array:
    """The directions that make a draw cheapest, the most stretched first.

    A trajectory is as long as the widest direction left, in steps of size sum(s^-4)^(-1/4).
    """
    logs = np.log(stretches)
    order = np.argsort(-np.abs(logs))
    left = np.append(np.exp(np.sign(logs) * np.maximum(np.abs(logs) - noise, 0))[order], 1.0)
    widest = np.maximum.accumulate(left[::-1])[::-1]
    stiffness = np.maximum(size + np.cumsum((left**-4 - 1)[::-1])[::-1], 1e-3)
    ranks = np.arange(len(left))
    products = np.minimum(4 * size * (-(-ranks // 4) * 4), 2 * size * size)
    return order[: int(np.argmin(widest * stiffness**0.25 * (cost + _PRODUCT_COST * products)))]
