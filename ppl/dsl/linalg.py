"""Linear algebra on expressions. Matrices lie along the last two axes, and the axes before them broadcast."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ppl.dsl import axes as labelled
from ppl.dsl.arrays import first_true
from ppl.dsl.axes import PLAIN, Axes, Labelled
from ppl.dsl.checks import locate
from ppl.dsl.expression import Expr, as_expr, make
from ppl.dsl.math import log
from ppl.dsl.operations import Result, operation
from ppl.errors import ModelError
from ppl.ir import matrices
from ppl.ir.graph import Array, Node
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import apply, broadcast, move

# How far apart a_ij and a_ji may be, beside sqrt(a_ii a_jj). Single precision passes.
ASYMMETRY = 1e-6


def cholesky(a: Any) -> Expr:
    """The lower triangular L with `L @ L.T == a`. Where `a` is not positive definite, the point is rejected."""
    return make("cholesky", as_expr(a))


def solve(a: Any, b: Any) -> Expr:
    """x with `a @ x == b`. As in NumPy, `b` is one vector if it has one axis, and otherwise matrices."""
    return make("solve", as_expr(a), as_expr(b), triangle=None)


def solve_triangular(a: Any, b: Any, *, lower: bool) -> Expr:
    """`solve` for a triangular matrix, whose other triangle is not read."""
    return make("solve", as_expr(a), as_expr(b), triangle="lower" if lower else "upper")


def cho_solve(factor: Any, b: Any) -> Expr:
    """`solve(factor @ factor.T, b)`, from the lower Cholesky factor."""
    factor, b = as_expr(factor), as_expr(b)
    if b.ndim == 1:
        return cho_solve(factor, b[:, None])[..., 0]
    return solve_triangular(matrix_transpose(factor), solve_triangular(factor, b, lower=True), lower=False)


def inv(a: Any) -> Expr:
    """The inverse."""
    return make("inv", as_expr(a))


def det(a: Any) -> Expr:
    """The determinant."""
    return make("det", as_expr(a), which=None)


def slogdet(a: Any) -> tuple[Expr, Expr]:
    """The sign of the determinant, and the logarithm of its absolute value."""
    return make("det", as_expr(a), which=0), make("det", as_expr(a), which=1)


def logdet(a: Any) -> Expr:
    """The logarithm of the determinant. Where that is not positive, the point is rejected."""
    sign, size = slogdet(a)
    return size + log(sign)


def diag(a: Any) -> Expr:
    """The diagonal matrix of a vector, or the diagonal of each matrix."""
    return diagonal_matrix(a) if as_expr(a).ndim == 1 else diagonal(a)


def diagonal(a: Any) -> Expr:
    """The diagonal of each matrix."""
    return make("diagonal", as_expr(a))


def diagonal_matrix(v: Any) -> Expr:
    """A diagonal matrix for each vector along the last axis."""
    return make("diagonal_matrix", as_expr(v))


def add_diagonal(a: Any, v: Any) -> Expr:
    """`a` with a number or a vector added to its diagonal. Unlike `np.eye(n)`, it suits new data of any length."""
    return make("add_diagonal", as_expr(a), as_expr(v))


def trace(a: Any) -> Expr:
    """The sum of the diagonal of each matrix."""
    return diagonal(a).sum(-1)


def matrix_transpose(a: Any) -> Expr:
    """Each matrix transposed. `.T` reverses all the axes."""
    a = as_expr(a)
    return a.transpose(*range(a.ndim - 2), -1, -2)


def tril(a: Any, k: int = 0) -> Expr:
    """Zeros above the diagonal `k`."""
    return make("tril", as_expr(a), k=k)


def triu(a: Any, k: int = 0) -> Expr:
    """Zeros below the diagonal `k`."""
    return matrix_transpose(tril(matrix_transpose(a), -k))


def side(x: Labelled, subject: str = "the matrix") -> int:
    """The size of square matrices."""
    shape = x.node.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ModelError(f"{subject} must be square along its last two axes, but has shape {shape}")
    return shape[-1]


def asymmetric(values: Array) -> Array:
    roots = np.sqrt(np.abs(np.diagonal(values, axis1=-2, axis2=-1)))
    return np.asarray(np.abs(values - values.swapaxes(-1, -2)) > ASYMMETRY * roots[..., None] * roots[..., None, :])


def check_positive_definite(x: Labelled, subject: str) -> None:
    """Of a known matrix."""
    values = evaluate(x.node)
    if (bad := ~np.isfinite(values)).any():
        raise ModelError(f"{subject} must be finite, but is {values[bad][0]}{locate(first_true(bad), x.axes)}")
    if (bad := asymmetric(values)).any():
        at = first_true(bad)
        raise ModelError(
            f"{subject} must be symmetric, but is {values[at]:.15g}{locate(at, x.axes)} "
            f"and {values[*at[:-2], at[-1], at[-2]]:.15g} across the diagonal"
        )
    if (bad := _failures(matrices.cholesky(x.node))).any():
        at = first_true(bad)
        least, most = np.linalg.eigvalsh(values[at])[[0, -1]]
        remedy = ". Add a small number to its diagonal" if most > 0 and least > -1e-10 * most else ""
        raise ModelError(
            f"{subject} must be positive definite, but has the eigenvalue {least:.3g}{locate(at, x.axes)}{remedy}"
        )


def _failures(result: Node) -> Array:
    return np.asarray(~np.isfinite(evaluate(result)).all(axis=(-2, -1)))


def _check_regular(x: Labelled, invert: Callable[[Node], Node]) -> None:
    if x.node.known and (bad := _failures(invert(x.node))).any():
        raise ModelError(f"the matrix is singular or not finite{locate(first_true(bad), x.axes)}")


@operation("cholesky")
def _cholesky(a: Labelled) -> Result:
    if side(a) and a.node.known:
        check_positive_definite(a, "the matrix")
    factor = matrices.cholesky(a.node)
    if 1 < side(a) <= matrices.TINY:
        # Written out, only the rows from the one that fails are NaN, and the model might not read those.
        last = matrices.part(factor, slice(-1, None), slice(-1, None))
        factor = apply("where", apply("less", 0.0, last), factor, np.nan)
    return factor, a.axes


@operation("solve")
def _solve(a: Labelled, b: Labelled, *, triangle: str | None) -> Result:
    left, right = a.node.shape, b.node.shape
    if right[-2:][:1] != (side(a),):
        raise ModelError(f"shapes {left} and {right} do not fit a linear system")
    labelled.merge(a.axes[-2], b.axes[-2:][0])
    _, batch = labelled.broadcast([(left[:-2], a.axes[:-2]), (right[:-2], b.axes[:-2])])
    turn = matrices.transposed if triangle == "upper" else lambda node: node
    _check_regular(a, (lambda node: matrices.lower_inverse(turn(node))) if triangle else matrices.inverse)
    solver = partial(matrices.solve_lower, transpose=triangle == "upper") if triangle else matrices.solve
    if len(right) == 1:
        return solver(turn(a.node), b.node), (*batch, a.axes[-1])
    return matrices.by_columns(solver, turn(a.node), b.node), (*batch, a.axes[-1], b.axes[-1])


@operation("inv")
def _inv(a: Labelled) -> Result:
    side(a)
    _check_regular(a, matrices.inverse)
    return matrices.inverse(a.node), (*a.axes[:-2], a.axes[-1], a.axes[-2])


@operation("det")
def _det(a: Labelled, *, which: int | None) -> Result:
    side(a)
    node = matrices.determinant(a.node) if which is None else matrices.signed_log_determinant(a.node)[which]
    return node, a.axes[:-2]


def _matrix_axes(a: Labelled) -> Axes:
    if len(a.axes) < 2:
        raise ModelError(f"a matrix has two axes, but this has shape {a.node.shape}")
    return a.axes


@operation("diagonal")
def _diagonal(a: Labelled) -> Result:
    axes = _matrix_axes(a)
    return matrices.diagonal(a.node), (*axes[:-2], axes[-2] if a.node.shape[-2] <= a.node.shape[-1] else axes[-1])


@operation("diagonal_matrix")
def _diagonal_matrix(v: Labelled) -> Result:
    if not v.axes:
        raise ModelError("a diagonal is a vector, but this is a scalar")
    labelled.check_size(v.node.shape + v.node.shape[-1:])
    return matrices.diagonal_matrix(v.node), (*v.axes, PLAIN)


@operation("add_diagonal")
def _add_diagonal(a: Labelled, v: Labelled) -> Result:
    n = side(a)
    shape, axes = labelled.broadcast([(a.node.shape[:-1], a.axes[:-1]), (v.node.shape, v.axes)])
    if shape[-1] != n:
        raise ModelError(f"shape {v.node.shape} does not fit the diagonal of shape {a.node.shape}")
    along = move(v.node, lambda values: values[..., None, :]) if v.axes else v.node
    return broadcast(apply("add", a.node, matrices.masked(np.eye(n), along)), (*shape, n)), (*axes, a.axes[-1])


@operation("tril")
def _tril(a: Labelled, *, k: int) -> Result:
    axes = _matrix_axes(a)
    return matrices.masked(np.tri(a.node.shape[-2], a.node.shape[-1], k), a.node), axes
