"""Linear algebra on expressions, batched over leading axes. NumPy's functions of the same names work too."""

from collections.abc import Callable

from ppl.dsl import numpy_names
from ppl.dsl.expression import Expr
from ppl.dsl.linalg import (
    add_diagonal,
    cho_solve,
    cholesky,
    det,
    diag,
    diagonal,
    diagonal_matrix,
    inv,
    logdet,
    matrix_transpose,
    slogdet,
    solve,
    solve_triangular,
    trace,
    tril,
    triu,
)

__all__ = [
    "add_diagonal",
    "cho_solve",
    "cholesky",
    "det",
    "diag",
    "diagonal",
    "diagonal_matrix",
    "inv",
    "logdet",
    "matrix_transpose",
    "slogdet",
    "solve",
    "solve_triangular",
    "trace",
    "tril",
    "triu",
]


def _of_one_matrix(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """Of a stack, NumPy's `trace` and `diagonal` take the first two axes, and those of `np.linalg` the last two."""

    def checked(a: Expr) -> Expr:
        if a.ndim > 2:
            raise TypeError(f"For a stack of matrices, use ppl.linalg.{function.__name__}.")
        return function(a)

    return checked


numpy_names._FUNCTIONS |= {
    **{f.__name__: f for f in (cholesky, solve, inv, det, slogdet, matrix_transpose, tril, triu)},
    **{f.__name__: _of_one_matrix(f) for f in (diag, diagonal, trace)},
}
