"""Sparse LDL' elimination of a Gaussian block, which generated code calls. `analysis.sparsity` plans it."""

import math

from ppl.backend.kernels.native import Pointer, inlined, kernel, shift

_VALUE, _GRADIENT, _DRAW = range(3)
_HEADER = 4
# b'Q^-1 b cancels against a sum of squares, and at extreme scales only rounding error is left. Falling short
# by more than that error keeps it from looking like a peak, where a chain would stick.
_SHORTFALL = 1 - 1e-13


@inlined
def _update(a: Pointer, below: Pointer, table: Pointer, target: int, count: int, pivot: float) -> None:
    """Subtract one column's outer product from the rest of the matrix, and scale the column."""
    reciprocal = 1 / pivot
    for k in range(count):
        multiplier = below[k] * reciprocal
        for m in range(k, count):
            a[table[target]] -= multiplier * below[m]
            target += 1
        below[k] = multiplier


@kernel
def _factor(table: Pointer, floors: Pointer, a: Pointer) -> float:
    """Overwrite `a` with D and L. Returns log|Q| - b'Q^-1 b."""
    size, entries = table[1], table[2]
    target = _HEADER + size + 1 + entries
    log_determinant, product = 0.0, 1.0
    for j in range(size):
        first, end = table[_HEADER + j], table[_HEADER + j + 1]
        pivot = a[first]
        if not pivot > floors[j]:
            return math.nan
        if 1e-100 < product < 1e100 and 1e-100 < pivot < 1e100:
            product *= pivot
        else:
            log_determinant, product = log_determinant + math.log(product) + math.log(pivot), 1.0
        below, count = shift(a, first + 1), end - first - 1
        # Group levels have a few neighbours each. With the count spelt out, LLVM unrolls their loops.
        if count == 2:
            _update(a, below, table, target, 2, pivot)
        elif count == 3:
            _update(a, below, table, target, 3, pivot)
        elif count == 4:
            _update(a, below, table, target, 4, pivot)
        else:
            _update(a, below, table, target, count, pivot)
        target += count * (count + 1) // 2
    return log_determinant + math.log(product) + _SHORTFALL * a[entries - 1]


@kernel
def _differentiate(table: Pointer, a: Pointer, adjoint: Pointer) -> None:
    """The gradient of -(log|Q| - b'Q^-1 b) / 2 in each entry: `_factor`, run backwards."""
    size, entries = table[1], table[2]
    target = _HEADER + table[3]
    adjoint[entries - 1] = -0.5
    for j in range(size - 1, -1, -1):
        first, end = table[_HEADER + j], table[_HEADER + j + 1]
        of_pivot, k = -0.5 / a[first], end - 1
        while k > first:
            weighted, m = 0.0, end - 1
            adjoint[k] = 0.0
            while m >= k:
                target -= 1
                incoming = adjoint[table[target]]
                weighted += incoming * a[m]
                adjoint[m] -= incoming * a[k]
                m -= 1
            adjoint[k] -= weighted
            of_pivot += weighted * a[k]
            k -= 1
        adjoint[first] = of_pivot


@kernel
def _draw(table: Pointer, a: Pointer, noise: Pointer, values: Pointer) -> None:
    size = table[1]
    values[size] = 1.0
    for j in range(size - 1, -1, -1):
        first, end = table[_HEADER + j], table[_HEADER + j + 1]
        value, k = noise[j] / math.sqrt(a[first]), first + 1
        while k < end:
            value -= a[k] * values[table[_HEADER + size + 1 + k]]
            k += 1
        values[j] = value


def eliminate(source: Pointer, table: Pointer, target: Pointer) -> None:
    """`source` is the entries, the least that each pivot may be, then any noise.

    `target` gets a value, the factors, then a gradient or a draw.
    """
    mode, entries = table[0], table[2]
    a, rest = shift(target, 1), shift(target, 1 + entries)
    for k in range(entries):
        a[k] = source[k]
    target[0] = -0.5 * _factor(table, shift(source, entries), a)
    if mode == _GRADIENT:
        _differentiate(table, a, rest)
    elif mode == _DRAW and math.isnan(target[0]):
        for j in range(table[1] + 1):
            rest[j] = math.nan
    elif mode == _DRAW:
        _draw(table, a, shift(source, entries + table[1]), rest)
