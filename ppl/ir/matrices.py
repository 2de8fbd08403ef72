"""Linear algebra on nodes, batched over leading axes. A factorisation that fails gives NaN.

Tiny matrices are written out element by element, which vectorises over the batch and lets the analyses see through
them. Others go to `dense`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.ir import dense, graph
from ppl.ir.foreign import packed
from ppl.ir.graph import Array, Node, Shape, constant, positions
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import ONE, ZERO, add_all, apply, broadcast, move

TINY = 4
_REACH = 24
# The shortest side from which a product goes to BLAS. One with data stays linear, for the planner, for longer.
_SHORTEST_SIDE, _SHORTEST_WITH_DATA, _MOST_TERMS = 8, 48, 30_000_000


def part(node: Node, *key: Any) -> Node:
    """`node[..., *key]`"""
    return move(node, lambda a: np.asarray(a[..., *key]))


def transposed(matrix: Node) -> Node:
    return move(matrix, lambda a: np.swapaxes(a, -1, -2))


def diagonal(matrix: Node) -> Node:
    return move(matrix, lambda a: np.diagonal(a, axis1=-2, axis2=-1))


def total(node: Node, rank: int = 1) -> Node:
    """The sum over the last `rank` axes."""
    return graph.reduce("sum", node, range(len(node.shape) - rank, len(node.shape)))


def masked(mask: Array, node: Node | float, otherwise: Node | float = 0.0) -> Node:
    return apply("where", constant(mask), node, otherwise)


def diagonal_matrix(vector: Node) -> Node:
    return masked(np.eye(vector.shape[-1]), part(vector, None, slice(None)))


def log_diagonal(factor: Node) -> Node:
    """The log determinant of a triangle."""
    return total(apply("log", diagonal(factor)))


def _stacked(elements: Sequence[Node], shape: Shape) -> Node:
    batch = np.broadcast_shapes(*(element.shape for element in elements))
    joined = graph.concatenate([part(broadcast(element, batch), None) for element in elements], len(batch))
    return _reshaped(joined, batch + shape)


def _reshaped(node: Node, shape: Shape) -> Node:
    return move(node, lambda a: a.reshape(shape))


def _picked(target: Node, offsets: Array) -> Node:
    return constant(evaluate(target)[offsets]) if target.known else graph.take(target, offsets)


def _less_products(start: Node, pairs: Sequence[tuple[Node, Node]]) -> Node:
    return apply("subtract", start, add_all(apply("multiply", a, b) for a, b in pairs))


def once_each(function: Callable[[Node], Node], matrix: Node) -> Node:
    """`function(matrix)`, computed once for each of the matrices that an index such as `cov[group]` repeats."""
    if matrix.op != "take" or matrix.size <= matrix.args[0].size:
        return function(matrix)
    flat = matrix.detail.reshape(-1, *matrix.shape[-2:])
    distinct, which = np.unique(flat, axis=0, return_inverse=True)
    return move(function(graph.take(matrix.args[0], distinct)), lambda a: a[which.reshape(matrix.shape[:-2])])


def scalar_and_matrix(matrix: Node) -> tuple[Node, Node]:
    """A scalar that is not known, or 1, and what it multiplies."""
    if matrix.op in ("multiply", "divide") and not matrix.known:
        for scalar, rest in (matrix.args[::-1], matrix.args)[: 1 + (matrix.op == "multiply")]:
            if not scalar.shape:
                inner, core = scalar_and_matrix(rest)
                return apply(matrix.op, inner, scalar), core
    return ONE, matrix


def cholesky(matrix: Node, *, nudged: bool = False) -> Node:
    """The lower factor, from the lower triangle. If `nudged`, a matrix that is singular to rounding has one too."""
    scalar, core = scalar_and_matrix(matrix)
    if core.known and scalar != ONE and np.isfinite(evaluate(factor := cholesky(core, nudged=nudged))).all():
        return apply("multiply", _root(scalar), factor)
    return once_each(lambda each: _cholesky(each, nudged), matrix) if matrix.size else matrix


def _root(pivot: Node) -> Node:
    return apply("sqrt", apply("where", apply("less", 0.0, pivot), pivot, math.nan))


def _cholesky(matrix: Node, nudged: bool) -> Node:
    n = matrix.shape[-1]
    if n > TINY or (nudged and n > 1):
        target, _ = dense.call(dense.NUDGED if nudged else dense.CHOLESKY, matrix, matrix.size // n**2, n)
        return _picked(target, positions(matrix.shape))
    rows = [[ZERO] * n for _ in range(n)]
    for i in range(n):
        for j in range(i + 1):
            rest = _less_products(part(matrix, i, j), [(rows[i][k], rows[j][k]) for k in range(j)])
            rows[i][j] = _root(rest) if i == j else apply("divide", rest, rows[j][j])
    return _stacked([element for row in rows for element in row], (n, n))


def factored(factor: Node) -> Node | None:
    """The matrix of which `factor` is the Cholesky factor, if a routine computes it."""
    if factor.op != "take" or (call := factor.args[0]).op != "extern":
        return None
    routine, matrix = call.detail[0], call.args[0]
    if not isinstance(routine, dense.Dense) or routine.kind != dense.CHOLESKY or matrix.shape != factor.shape:
        return None
    return matrix if np.array_equal(factor.detail, positions(factor.shape)) else None


def _by_matrix(kind: int, matrix: Node, vectors: Node) -> tuple[Node, Array, Array]:
    """Call a routine once for each matrix, with all the vectors that broadcast against it.

    Returns its target and, in the shape of the whole batch, each vector's number among those and its matrix's start.
    """
    n, batch = matrix.shape[-1], np.broadcast_shapes(matrix.shape[:-2], vectors.shape[:-1])
    owners = np.broadcast_to(positions(matrix.shape[:-2]), batch)
    order, count = np.argsort(owners, axis=None, kind="stable"), matrix.size // n**2
    rows = move(vectors, lambda a: np.broadcast_to(a, (*batch, n)).reshape(-1, n)[order])
    target, starts = dense.call(kind, packed([matrix, rows]), count, n, order.size // count)
    return target, np.argsort(order).reshape(batch) % (order.size // count), np.asarray(starts[owners])


def _solutions(kind: int, matrix: Node, vectors: Node, skip: int = 0) -> Node:
    n, shape = matrix.shape[-1], np.broadcast_shapes(matrix.shape[:-1], vectors.shape)
    if not math.prod(shape):
        return constant(np.zeros(shape))
    target, numbers, starts = _by_matrix(kind, matrix, vectors)
    return _picked(target, np.asarray(starts + skip + n * numbers)[..., None] + np.arange(n))


def solve_lower(factor: Node, vectors: Node, *, transpose: bool = False) -> Node:
    """x with `factor @ x = vector`, or its transpose's, for the vectors along the last axis."""
    n = factor.shape[-1]
    if factor.known and not vectors.known:
        inverse = lower_inverse(factor)
        return times(transposed(inverse) if transpose else inverse, vectors)
    if not 0 < n <= TINY:
        return _solutions(dense.UPPER if transpose else dense.LOWER, factor, vectors)
    found: dict[int, Node] = {}
    for i in reversed(range(n)) if transpose else range(n):
        pairs = [(part(factor, *((k, i) if transpose else (i, k))), x) for k, x in found.items()]
        found[i] = apply("divide", _less_products(part(vectors, i), pairs), part(factor, i, i))
    return _stacked([found[i] for i in range(n)], (n,))


def by_columns(solver: Callable[[Node, Node], Node], matrix: Node, columns: Node) -> Node:
    """Apply a solver of vectors to each column of a matrix."""
    return transposed(solver(part(matrix, None, slice(None), slice(None)), transposed(columns)))


def lower_inverse(factor: Node) -> Node:
    return once_each(lambda each: by_columns(solve_lower, each, constant(np.eye(factor.shape[-1]))), factor)


def solve(matrix: Node, vectors: Node) -> Node:
    """For any square matrix."""
    if matrix.known and not vectors.known:
        return times(inverse(matrix), vectors)
    if matrix.shape[-1] == 1:
        return apply("divide", vectors, part(matrix, 0))
    if matrix.shape[-1] != 2:
        return _solutions(dense.GENERAL, matrix, vectors, skip=2)
    tops = [_cross(part(matrix, 1 - i, 1 - i), part(vectors, i), part(matrix, i, 1 - i), part(vectors, 1 - i))
            for i in range(2)]  # fmt: skip
    return _stacked([apply("divide", top, determinant(matrix)) for top in tops], (2,))


def _cross(a: Node, b: Node, c: Node, d: Node) -> Node:
    return _less_products(apply("multiply", a, b), [(c, d)])


def inverse(matrix: Node) -> Node:
    return once_each(lambda each: by_columns(solve, each, constant(np.eye(matrix.shape[-1]))), matrix)


def determinant(matrix: Node) -> Node:
    if matrix.shape[-1] == 1:
        return part(matrix, 0, 0)
    if matrix.shape[-1] == 2:
        return _cross(*(part(matrix, i, j) for i, j in ((0, 0), (1, 1), (0, 1), (1, 0))))
    sign, log = signed_log_determinant(matrix)
    return apply("multiply", sign, apply("exp", log))


def signed_log_determinant(matrix: Node) -> tuple[Node, Node]:
    n, batch = matrix.shape[-1], matrix.shape[:-2]
    if not matrix.size:
        return constant(np.ones(batch)), constant(np.zeros(batch))
    if n <= 2:
        value = determinant(matrix)
        sign = apply("subtract", apply("less", 0.0, value), apply("less", value, 0.0))
        return sign, apply("log", apply("abs", value))
    target, starts = dense.call(dense.GENERAL, matrix, math.prod(batch), n)
    return _picked(target, (starts + 1).reshape(batch)), _picked(target, starts.reshape(batch))


def gaussian_parts(matrix: Node, vectors: Node) -> tuple[Node, Node]:
    """Each v'A^-1 v, and half of log det A. Their gradient takes one inversion, and not that of a factorisation."""
    target, numbers, starts = _by_matrix(dense.GAUSSIAN, matrix, vectors)
    firsts = np.unique(starts).reshape(matrix.shape[:-2])
    return _picked(target, np.asarray(starts + 1 + numbers)), _picked(target, firsts)


def times(matrix: Node, vectors: Node) -> Node:
    """`matrix @ vector` for the vectors along the last axis."""
    if matrix.known and len(matrix.shape) == 2 and len(vectors.shape) == 1 and matrix.shape[1] > TINY:
        return _known_times(evaluate(matrix), vectors, _REACH)
    if len(matrix.shape) == 2 == len(vectors.shape) and is_large(vectors, other := transposed(matrix)):
        return product(vectors, other)
    return total(apply("multiply", matrix, part(vectors, None, slice(None))))


def _known_times(matrix: Array, vector: Node, reach: int) -> Node:
    """Multiplied into a linear predictor's data, so that a regression with correlated errors costs no more."""
    length = matrix.shape[1]
    if vector.known:
        return constant(matrix @ np.broadcast_to(evaluate(vector), length))
    if vector.size == 1:
        return apply("multiply", constant(matrix.sum(axis=1)), vector)
    if reach and vector.op in ("add", "subtract", "negative"):
        return apply(vector.op, *(_known_times(matrix, arg, reach - 1) for arg in vector.args))
    if reach and vector.op == "take" and 2 * vector.args[0].size <= length:
        design = vector.detail[:, None] == np.arange(vector.args[0].size)
        return total(apply("multiply", constant(matrix @ design), move(vector.args[0], np.ravel)))
    inner = vector.args[0] if vector.op == "sum" and vector.detail == (1,) else vector
    for one, other in (inner.args, inner.args[::-1]) if reach and inner.op == "multiply" else ():
        if inner is vector and not one.shape:
            return apply("multiply", one, _known_times(matrix, other, reach - 1))
        if inner is not vector and one.known and one.shape == inner.shape and len(other.shape) < 2:
            return total(apply("multiply", constant(matrix @ evaluate(one)), other))
    return total(apply("multiply", constant(matrix), vector))


def is_large(a: Node, b: Node) -> bool:
    """Whether the product of two matrices is one for BLAS."""
    linear = (a.known or b.known) and a.size * b.shape[-1] <= _MOST_TERMS
    shortest = _SHORTEST_WITH_DATA if linear else _SHORTEST_SIDE
    return bool(a.size and b.size) and min(*a.shape[-2:], b.shape[-1]) >= shortest


def product(a: Node, b: Node) -> Node:
    """`a @ b`, for arrays of two or more axes."""
    if a.known and b.known:
        return constant(evaluate(a) @ evaluate(b))
    if not is_large(a, b):
        terms = apply("multiply", part(a, None), part(b, None, slice(None), slice(None)))
        return graph.reduce("sum", terms, [len(terms.shape) - 2])
    (m, k), n, batch = a.shape[-2:], b.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    count = math.prod(batch)
    if b.size == k * n:
        count, rows, source = 1, m * count, packed([a, b])
    else:
        rows, source = m, packed([broadcast(a, (*batch, m, k)), broadcast(b, (*batch, k, n))])
    return graph.take(dense.call(dense.PRODUCT, source, count, n, rows, k)[0], positions((*batch, m, n)))


def outer_square(factor: Node) -> Node:
    """`factor @ factor.T`"""
    return product(factor, transposed(factor))
