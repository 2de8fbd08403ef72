"""Native code for `ir.dense`: plain loops for small matrices, and SciPy's BLAS and LAPACK for the rest.

Matrices lie row by row, so Fortran sees their transposes: our lower triangle is its upper one. A reverse pass uses the
gradient in its target as scratch, since nothing reads that afterwards.
"""

import math
from functools import cache
from typing import Any

from llvmlite import binding
from numba import cfunc, types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from ppl.backend.callbacks import Link
from ppl.backend.kernels.entry import _compile
from ppl.backend.kernels.native import Pointer, kernel
from ppl.ir.dense import CHOLESKY, FIRST_NUDGE, GAUSSIAN, GENERAL, LAST_NUDGE, NUDGED, PRODUCT, UPPER
from ppl.ir.plates import Call

# Up to this size a call of BLAS costs more than its arithmetic saves.
_SMALL = 16
# Triangles are inverted by halves down to this size, which puts the work in BLAS's fastest routines.
_BLOCK = 32
_DOUBLES, _INTEGERS = types.CPointer(types.float64), types.CPointer(types.int32)
_N, _T, _U, _L, _R = map(ord, "NTULR")


def _fortran(library: str, name: str, arguments: int) -> Any:
    """Linked by name, since Numba cannot cache code that holds an address."""
    binding.add_symbol(f"ppl_{name}", get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(f"ppl_{name}", types.void(*[types.voidptr] * arguments))


_dgemm, _dtrsm, _dtrmm = _fortran("blas", "dgemm", 13), _fortran("blas", "dtrsm", 11), _fortran("blas", "dtrmm", 11)
_dpotrf, _dtrtri = _fortran("lapack", "dpotrf", 5), _fortran("lapack", "dtrtri", 6)
_dgetrf, _dgetrs = _fortran("lapack", "dgetrf", 6), _fortran("lapack", "dgetrs", 9)
_dlauum = _fortran("lapack", "dlauum", 5)


@intrinsic
def _ref(_, value):  # type: ignore[no-untyped-def]
    """A pointer to a copy on the stack: a double, or a 32-bit integer, which also serves as a character."""
    kind = types.float64 if isinstance(value, types.Float) else types.int32

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once_value(builder, context.cast(builder, args[0], signature.args[0], kind))

    return types.CPointer(kind)(value), generate


@intrinsic
def _at(_, pointer, offset):  # type: ignore[no-untyped-def]
    return pointer(pointer, types.intp), lambda _context, builder, _signature, args: builder.gep(args[0], [args[1]])


@intrinsic
def _integers(_, pointer):  # type: ignore[no-untyped-def]
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(_INTEGERS))

    return _INTEGERS(pointer), generate


@intrinsic
def _raw(_, pointer):  # type: ignore[no-untyped-def]
    return types.voidptr(pointer), lambda _c, builder, _s, args: builder.bitcast(args[0], cgutils.voidptr_t)


@kernel
def _copy(source: Pointer, target: Pointer, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@kernel
def _fill(target: Pointer, value: float, size: int) -> None:
    for i in range(size):
        target[i] = value


@kernel
def _add(source: Pointer, weight: float, target: Pointer, size: int) -> None:
    for i in range(size):
        target[i] += weight * source[i]


@kernel
def _identity(a: Pointer, n: int) -> None:
    _fill(a, 0.0, n * n)
    for i in range(n):
        a[i * n + i] = 1.0


@kernel
def _factor(a: Pointer, out: Pointer, n: int, nudge: float) -> bool:
    for i in range(n):
        _copy(_at(a, i * n), _at(out, i * n), i + 1)
        _fill(_at(out, i * n + i + 1), 0.0, n - i - 1)
        out[i * n + i] *= 1 + nudge
    good = True
    if n > _SMALL:
        failed = _ref(0)
        _dpotrf(_raw(_ref(_U)), _raw(_ref(n)), _raw(out), _raw(_ref(n)), _raw(failed))
        good = failed[0] == 0
    else:
        for j in range(n):
            row = _at(out, j * n)
            for i in range(j, n):
                rest = out[i * n + j]
                for k in range(j):
                    rest -= out[i * n + k] * row[k]
                out[i * n + j] = rest
            row[j] = math.sqrt(row[j])
            inverse = 1 / row[j]
            for i in range(j + 1, n):
                out[i * n + j] *= inverse
    for i in range(n):
        good = good and 0 < out[i * n + i] < math.inf
    if not good:
        _fill(out, math.nan, n * n)
    return good


@kernel
def _triangular(
    solve: bool, side: int, turn: int, n: int, m: int, weight: float, a: Pointer, b: Pointer, step: int
) -> None:
    """dtrsm or dtrmm, on arrays whose rows are `step` apart."""
    s, u, t, d = _raw(_ref(side)), _raw(_ref(_U)), _raw(_ref(turn)), _raw(_ref(_N))
    rows, columns, scale, lead = _raw(_ref(n)), _raw(_ref(m)), _raw(_ref(weight)), _raw(_ref(step))
    if solve:
        _dtrsm(s, u, t, d, rows, columns, scale, _raw(a), lead, _raw(b), lead)
    else:
        _dtrmm(s, u, t, d, rows, columns, scale, _raw(a), lead, _raw(b), lead)


@kernel
def _solve(factor: Pointer, vectors: Pointer, n: int, m: int, transpose: bool) -> None:
    """In place."""
    if n > _SMALL and m > 1:
        _triangular(True, _L, _N if transpose else _T, n, m, 1.0, factor, vectors, n)
        return
    for step in range(n):
        i = n - 1 - step if transpose else step
        row, inverse = _at(factor, i * n), 1 / factor[i * n + i]
        for r in range(m):
            x = _at(vectors, r * n)
            rest = x[i]
            if transpose:
                rest *= inverse
                for k in range(i):
                    x[k] -= row[k] * rest
                x[i] = rest
            else:
                for k in range(i):
                    rest -= row[k] * x[k]
                x[i] = rest * inverse


@kernel
def _multiply(
    a: Pointer, turn_a: bool, b: Pointer, turn_b: bool, weight: float, c: Pointer, m: int, n: int, k: int
) -> None:
    """Add to the (m, n) matrix `c` a product over `k`, of matrices that are stored transposed if turned."""
    if k:
        first, second = _raw(_ref(_T if turn_b else _N)), _raw(_ref(_T if turn_a else _N))
        lead_a, lead_b, columns = _raw(_ref(m if turn_a else k)), _raw(_ref(k if turn_b else n)), _raw(_ref(n))
        rows, inner, scale, one = _raw(_ref(m)), _raw(_ref(k)), _raw(_ref(weight)), _raw(_ref(1.0))
        _dgemm(first, second, columns, rows, inner, scale, _raw(b), lead_b, _raw(a), lead_a, one, _raw(c), columns)


@kernel
def _inverse(factor: Pointer, out: Pointer, n: int) -> None:
    """The lower triangle of the inverse of `factor @ factor.T`."""
    if n <= _SMALL:
        _identity(out, n)
        _solve(factor, out, n, n, False)
        _solve(factor, out, n, n, True)
        return
    _copy(factor, out, n * n)
    upper, lead, failed = _raw(_ref(_U)), _raw(_ref(n)), _raw(_ref(0))
    for start in range(0, n, _BLOCK):
        _dtrtri(
            upper, _raw(_ref(_N)), _raw(_ref(min(_BLOCK, n - start))), _raw(_at(out, start * (n + 1))), lead, failed
        )
    size = _BLOCK
    while size < n:
        for start in range(0, n - size, 2 * size):
            rest, corner = min(size, n - start - size), _at(out, (start + size) * n + start)
            _triangular(False, _L, _N, size, rest, -1.0, _at(out, start * (n + 1)), corner, n)
            _triangular(False, _R, _N, size, rest, 1.0, _at(corner, size), corner, n)
        size *= 2
    _dlauum(upper, lead, _raw(out), lead, failed)


@kernel
def _solve_general(lu: Pointer, vectors: Pointer, n: int, m: int, transpose: bool) -> None:
    turn, size, pivots = _raw(_ref(_N if transpose else _T)), _raw(_ref(n)), _raw(_at(lu, n * n))
    if m:
        _dgetrs(turn, size, _raw(_ref(m)), _raw(lu), size, pivots, _raw(vectors), size, _raw(_ref(0)))


@kernel
def _general(a: Pointer, vectors: Pointer, out: Pointer, n: int, m: int) -> None:
    solved, lu = _at(out, 2), _at(out, 2 + m * n)
    pivots, size, singular = _integers(_at(lu, n * n)), _raw(_ref(n)), _ref(0)
    _copy(a, lu, n * n)
    _dgetrf(size, size, _raw(lu), size, _raw(pivots), _raw(singular))
    out[0], out[1] = 0.0, 0.0 if singular[0] else 1.0
    for i in range(n):
        out[0] += math.log(abs(lu[i * n + i]))
        if (lu[i * n + i] < 0) != (pivots[i] != i + 1):
            out[1] = -out[1]
    _copy(vectors, solved, m * n)
    _solve_general(lu, solved, n, m, False)
    if singular[0]:
        _fill(solved, math.nan, m * n)


@kernel
def _gaussian(a: Pointer, vectors: Pointer, out: Pointer, n: int, m: int) -> None:
    factor, white = _at(out, 1 + m), _at(out, 1 + m + n * n)
    _factor(a, factor, n, 0.0)
    _copy(vectors, white, m * n)
    _solve(factor, white, n, m, False)
    log, running = 0.0, 1.0
    for i in range(n):
        running *= factor[i * n + i]
        if not 1e-100 < running < 1e100:
            log, running = log + math.log(running), 1.0
    out[0] = log + math.log(running)
    for r in range(m):
        squares = 0.0
        for i in range(n):
            squares += white[r * n + i] ** 2
        out[1 + r] = squares


def _forward(source: Pointer, table: Pointer, target: Pointer) -> None:
    kind, count, n, m, k = table[1], table[2] + 0, table[3] + 0, table[4] + 0, table[5] + 0
    first, second = (m * k, k * n) if kind == PRODUCT else (n * n, m * n)
    for item in range(count):
        a, b, out = _at(source, item * first), _at(source, count * first + item * second), _at(target, item * table[6])
        if kind <= NUDGED:
            nudge = 0.0
            while not _factor(a, out, n, nudge) and kind == NUDGED and 10 * nudge <= LAST_NUDGE:
                nudge = max(10 * nudge, FIRST_NUDGE)
        elif kind == GAUSSIAN:
            _gaussian(a, b, out, n, m)
        elif kind == GENERAL:
            _general(a, b, out, n, m)
        elif kind == PRODUCT:
            _fill(out, 0.0, m * n)
            _multiply(a, False, b, False, 1.0, out, m, n, k)
        else:
            _copy(b, out, m * n)
            _solve(a, out, n, m, kind == UPPER)


@kernel
def _factor_reversed(factor: Pointer, slopes: Pointer, into: Pointer, n: int) -> None:
    """L^-T M L^-1, where the symmetric M has the lower triangle of L' slopes."""
    if n > _SMALL:
        _triangular(False, _R, _T, n, n, 1.0, factor, slopes, n)
    else:
        for i in range(n):
            for j in range(i + 1):
                total = 0.0
                for k in range(i, n):
                    total += factor[k * n + i] * slopes[k * n + j]
                slopes[i * n + j] = total
    for i in range(n):
        for j in range(i):
            slopes[j * n + i] = slopes[i * n + j]
    _solve(factor, slopes, n, n, True)
    for i in range(n):
        for j in range(i):
            slopes[j * n + i], slopes[i * n + j] = slopes[i * n + j], slopes[j * n + i]
    _solve(factor, slopes, n, n, True)
    _add_symmetric(slopes, 1.0, into, n)


@kernel
def _add_symmetric(lower: Pointer, weight: float, into: Pointer, n: int) -> None:
    """An entry below the diagonal stands for two, so beside it one on the diagonal counts half."""
    for i in range(n):
        _add(_at(lower, i * n), weight, _at(into, i * n), i)
        into[i * n + i] += 0.5 * weight * lower[i * n + i]


@kernel
def _subtract_outer(left: Pointer, right: Pointer, into: Pointer, n: int, m: int) -> None:
    """The lower triangle of the sum of the outer products of `m` pairs of vectors."""
    for i in range(n):
        for r in range(m):
            _add(_at(right, r * n), -left[r * n + i], _at(into, i * n), i + 1)


@kernel
def _gaussian_reversed(out: Pointer, slopes: Pointer, into_a: Pointer, into_b: Pointer, n: int, m: int) -> None:
    factor, inverse, solved = _at(out, 1 + m), _at(slopes, 1 + m), _at(slopes, 1 + m + n * n)
    _copy(_at(factor, n * n), solved, m * n)
    _solve(factor, solved, n, m, True)
    _inverse(factor, inverse, n)
    _add_symmetric(inverse, slopes[0], into_a, n)
    for r in range(m):
        x, weight = _at(solved, r * n), 2 * slopes[1 + r]
        _add(x, weight, _at(into_b, r * n), n)
        for i in range(n):
            _add(x, -weight * x[i], _at(into_a, i * n), i)
            into_a[i * n + i] -= 0.5 * weight * x[i] ** 2


@kernel
def _general_reversed(out: Pointer, slopes: Pointer, into_a: Pointer, into_b: Pointer, n: int, m: int) -> None:
    lu, pulled, inverse = _at(out, 2 + m * n), _at(slopes, 2), _at(slopes, 2 + m * n)
    _solve_general(lu, pulled, n, m, True)
    _add(pulled, 1.0, into_b, m * n)
    _multiply(pulled, True, _at(out, 2), False, -1.0, into_a, n, n, m)
    if slopes[0]:
        _identity(inverse, n)
        _solve_general(lu, inverse, n, n, False)
        _add(inverse, slopes[0], into_a, n * n)


@kernel
def _any(values: Pointer, size: int) -> bool:
    i = 0
    while i < size and values[i] == 0:
        i += 1
    return i < size


def _reverse(source: Pointer, table: Pointer, target: Pointer, in_target: Pointer, in_source: Pointer) -> None:
    kind, count, n, m, k = table[1], table[2] + 0, table[3] + 0, table[4] + 0, table[5] + 0
    first, second = (m * k, k * n) if kind == PRODUCT else (n * n, m * n)
    for item in range(count):
        at_a, at_b = item * first, count * first + item * second
        a, b, into_a, into_b = _at(source, at_a), _at(source, at_b), _at(in_source, at_a), _at(in_source, at_b)
        out, slopes = _at(target, item * table[6]), _at(in_target, item * table[6])
        if not _any(slopes, table[6] + 0):
            continue  # a result that is not used may be NaN
        if kind == CHOLESKY or kind == NUDGED:  # noqa: SIM109
            _factor_reversed(out, slopes, into_a, n)
        elif kind == GAUSSIAN:
            _gaussian_reversed(out, slopes, into_a, into_b, n, m)
        elif kind == GENERAL:
            _general_reversed(out, slopes, into_a, into_b, n, m)
        elif kind == PRODUCT:
            _multiply(slopes, False, b, True, 1.0, into_a, m, k, n)
            _multiply(a, True, slopes, False, 1.0, into_b, k, n, m)
        else:
            _solve(a, slopes, n, m, kind != UPPER)
            _add(slopes, 1.0, into_b, m * n)
            _subtract_outer(out if kind == UPPER else slopes, slopes if kind == UPPER else out, into_a, n, m)


@cache
def _compiled(reverse: bool) -> Any:
    signature = types.void(_DOUBLES, _INTEGERS, *[_DOUBLES] * (3 if reverse else 1))
    return _compile(cfunc, signature, _reverse if reverse else _forward)


def link(call: Call) -> Link:
    return Link(_compiled(bool(call.adjoints)).address, call.routine)
