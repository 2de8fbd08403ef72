"""The passes over a block's vectors that take most of a trajectory's time. In a long block, they go by slabs."""

from typing import Any

from ppl.backend.kernels import native
from ppl.backend.kernels.native import WIDTH, Pointer, doubles, integers, kernel, load, shift, splat, store, total
from ppl.backend.kernels.state import OWN_ROWS, SUMS
from ppl.backend.kernels.team import NOTES

Sums = tuple[float, float, float, float, float, float]

_STRIDE, _KICK, _MERGE, _COPY = range(4)
# After the addresses that a pass reads and writes, the notes hold where each slab puts its sums, and two times.
_SUMS, _TIMES, _PITCH = NOTES + 7, NOTES + 8, 8


@native.inlined
def row(block: Any, index: int) -> Pointer:
    if index < OWN_ROWS:
        return shift(doubles(block.vectors), index * block.stride)
    return shift(doubles(block.spare), (index - OWN_ROWS) * block.stride)


@native.inlined
def _stride(x: Pointer, gradient: Pointer, momentum: Pointer, scale: Pointer, n: int, push: float, move: float) -> None:
    for i in range(0, n, WIDTH):
        s = load(scale, i)
        p = store(momentum, i, load(momentum, i) + splat(push) * s * load(gradient, i))
        store(x, i, load(x, i) + splat(move) * s * p)


@native.inlined
def _kick(gradient: Pointer, momentum: Pointer, scale: Pointer, n: int, push: float) -> float:
    squares = splat(0.0)
    for i in range(0, n, WIDTH):
        p = store(momentum, i, load(momentum, i) + splat(push) * load(scale, i) * load(gradient, i))
        squares += p * p
    return 0.5 * total(squares)


@native.inlined
def _merge(runs: tuple[Pointer, ...], n: int) -> Sums:
    a_first, a_last, a_sum, b_first, b_last, b_sum, out = runs
    whole_a = whole_b = head_a = head_b = tail_a = tail_b = splat(0.0)
    for i in range(0, n, WIDTH):
        a0, a1, b0, b1 = load(a_first, i), load(a_last, i), load(b_first, i), load(b_last, i)
        head, tail = load(a_sum, i) + b0, load(b_sum, i) + a1
        whole = store(out, i, load(a_sum, i) + load(b_sum, i))
        whole_a += whole * a0
        whole_b += whole * b1
        head_a += head * a0
        head_b += head * b0
        tail_a += tail * a1
        tail_b += tail * b1
    return total(whole_a), total(whole_b), total(head_a), total(head_b), total(tail_a), total(tail_b)


def slab(operation: int, n: int, slabs: int, work: int, k: int) -> None:
    """The part of the pass on the board that falls to slab `k`."""
    size, notes, times = (n // (8 * slabs) + 1) * 8, integers(work), shift(doubles(work), _TIMES)
    count, sums = min(size, n - k * size), shift(doubles(notes[_SUMS]), k * _PITCH)
    a, b, c = _at(notes, 0, k * size), _at(notes, 1, k * size), _at(notes, 2, k * size)
    if operation == _STRIDE:
        _stride(a, b, c, _at(notes, 3, k * size), count, times[0], times[1])
    elif operation == _KICK:
        sums[0] = _kick(a, b, c, count, times[0])
    elif operation == _MERGE:
        d, e, f = _at(notes, 3, k * size), _at(notes, 4, k * size), _at(notes, 5, k * size)
        sums[0], sums[1], sums[2], sums[3], sums[4], sums[5] = _merge(
            (a, b, c, d, e, f, _at(notes, 6, k * size)), count
        )
    else:
        native.copy(a, b, count)


@native.inlined
def _at(notes: Pointer, position: int, start: int) -> Pointer:
    return shift(doubles(notes[NOTES + position]), start)


@kernel
def _by_slabs(block: Any, operation: int, vectors: tuple[Pointer, ...], n: int, push: float, move: float) -> Sums:
    notes, times, sums = integers(block.work), shift(doubles(block.work), _TIMES), row(block, SUMS)
    for position in range(len(vectors)):
        notes[NOTES + position] = native.address(vectors[position])
    notes[_SUMS], times[0], times[1] = native.address(sums), push, move
    native.call_share(block.share, operation, n, block.slabs, block.work, block.slab, 0, block.slabs)
    for i in range(_PITCH, _PITCH * block.slabs):
        sums[i % _PITCH] += sums[i]
    return sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]


@native.inlined
def stride(block: Any, end: Pointer, push: float, move: float) -> None:
    """Under a diagonal metric: let the gradient act on the momentum for one time, then move for another."""
    n, scale = block.stride, doubles(block.scale)
    if block.slabs:
        _by_slabs(block, _STRIDE, (end, shift(end, n), shift(end, 2 * n), scale, end, end, end), n, push, move)
    else:
        _stride(end, shift(end, n), shift(end, 2 * n), scale, n, push, move)


@native.inlined
def kick(block: Any, end: Pointer, push: float) -> float:
    """The same without the move. Returns the kinetic energy."""
    n, scale = block.stride, doubles(block.scale)
    if block.slabs:
        return _by_slabs(block, _KICK, (shift(end, n), shift(end, 2 * n), scale, end, end, end, end), n, push, 0.0)[0]
    return _kick(shift(end, n), shift(end, 2 * n), scale, n, push)


@native.inlined
def merge(block: Any, runs: tuple[Pointer, ...]) -> Sums:
    """`runs` are the first, last and summed momenta of neighbouring runs A and B, and where to put the sum of both.

    Returns how far three stretches point along each of their ends: A + B, and each with the other's nearest point.
    """
    return _by_slabs(block, _MERGE, runs, block.stride, 0.0, 0.0) if block.slabs else _merge(runs, block.stride)


@native.inlined
def copy_rows(block: Any, source: Pointer, target: Pointer, rows: int) -> None:
    if block.slabs:
        _by_slabs(block, _COPY, (source, target, source, source, source, source, source), rows * block.stride, 0.0, 0.0)
    else:
        native.copy(source, target, rows * block.stride)
