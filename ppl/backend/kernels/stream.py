"""A chain's random numbers: NumPy's SFC64 generator, inlined, over four words that the chain owns.

Calling NumPy's own through its function pointers takes three times as long for each normal draw.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ppl.backend.kernels.native import Pointer, inlined, kernel

_LAYERS = 256
_TAIL = 3.6541528853610088  # where the lowest of 256 layers of equal area ends (Marsaglia and Tsang 2000)


def _edges() -> NDArray[np.float64]:
    """The half-widths of the ziggurat's layers, from the lowest, which is widened to stand for the tail."""
    area = _TAIL * math.exp(-0.5 * _TAIL**2) + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area * math.exp(0.5 * _TAIL**2), _TAIL]
    while len(edges) < _LAYERS:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-0.5 * edges[-1] ** 2))))
    return np.array([*edges, 0.0])


_EDGES = _edges()
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


def seeded(rng: np.random.Generator) -> NDArray[np.uint64]:
    """The words of a new stream."""
    return rng.bit_generator.random_raw(4)


@inlined
def _next(a: np.uint64, b: np.uint64, c: np.uint64, count: np.uint64) -> tuple[np.uint64, ...]:
    """Random bits, and the words after them."""
    bits = a + b + count
    turned = (c << np.uint64(24)) | (c >> np.uint64(40))
    return bits, b ^ (b >> np.uint64(11)), c + (c << np.uint64(3)), turned + bits, count + np.uint64(1)


@inlined
def _bits(rng: Pointer) -> np.uint64:
    bits, rng[0], rng[1], rng[2], rng[3] = _next(rng[0], rng[1], rng[2], rng[3])
    return bits


@kernel
def uniform(rng: Pointer) -> float:
    """From [0, 1)."""
    return float(np.int64(_bits(rng) >> np.uint64(11))) * 2.0**-53


@kernel
def _outside_core(rng: Pointer, layer: int, x: float) -> float:
    """Settle a point that the layer above does not cover. NaN asks for another."""
    if layer:
        height = _HEIGHTS[layer] + uniform(rng) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
        return x if height < math.exp(-0.5 * x * x) else math.nan
    while True:
        excess = -math.log(1 - uniform(rng)) / _TAIL
        if -2 * math.log(1 - uniform(rng)) > excess * excess:
            return math.copysign(_TAIL + excess, x)


@inlined
def _point(bits: np.uint64) -> tuple[np.uint64, float, bool]:
    """A layer, a point in it, and whether the layer above covers that."""
    layer = bits & np.uint64(_LAYERS - 1)
    x = float(np.int64(bits) >> 11) * 2.0**-52 * _EDGES[layer]
    return layer, x, abs(x) < _EDGES[layer + np.uint64(1)]


@kernel
def normal(rng: Pointer) -> float:
    while True:
        layer, x, covered = _point(_bits(rng))
        if covered:
            return x
        x = _outside_core(rng, np.int64(layer), x)
        if not math.isnan(x):
            return float(x)


@kernel
def fill_normal(rng: Pointer, target: Pointer, count: int) -> None:
    """The draws of `normal`, with the words held in registers."""
    a, b, c, d = rng[0], rng[1], rng[2], rng[3]
    for i in range(count):
        bits, a, b, c, d = _next(a, b, c, d)
        layer, x, covered = _point(bits)
        if not covered:
            rng[0], rng[1], rng[2], rng[3] = a, b, c, d
            x = _outside_core(rng, np.int64(layer), x)
            x = normal(rng) if math.isnan(x) else x
            a, b, c, d = rng[0], rng[1], rng[2], rng[3]
        target[i] = x
    rng[0], rng[1], rng[2], rng[3] = a, b, c, d
