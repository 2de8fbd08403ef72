"""A Gaussian block at one value of the other unknowns, as least squares: its solution, and whether it has one."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ppl.analysis.conditionals import Declined
from ppl.analysis.lower import Layout
from ppl.analysis.quadratic import Columns, Form
from ppl.errors import ModelError
from ppl.ir.graph import Array
from ppl.ir.interpret import evaluate

# Elimination loses about the condition number times 1e-16 of the log density.
_LARGEST_CONDITION = 1e11

Point = Mapping[Hashable, Array]


def as_sparse(size: int, columns: Sequence[Columns], values: Sequence[Array] | None) -> sparse.csr_array:
    """The rows as a sparse matrix of the given values, or of ones where they can be other than zero."""
    entries = np.hstack([c.coefficients != 0 for c in columns] if values is None else values).astype(float)
    rows, kept = np.broadcast_to(np.arange(len(entries))[:, None], entries.shape), entries != 0
    indices = np.hstack([c.indices for c in columns])
    return sparse.csr_array((entries[kept], (rows[kept], indices[kept])), (len(entries), size))


def problem_at(squares: Sequence[Form], size: int, point: Point) -> tuple[sparse.csr_array, Array]:
    """Z and r of the least-squares problem |Z u + r| at one point."""
    designs, residuals = [sparse.csr_array((1, size))], [np.zeros(1)]
    for form in squares:
        root = np.sqrt(evaluate(form.scale, point) * evaluate(form.varying, point) * form.data)
        values = [root[:, None] * c.coefficients * evaluate(c.factor, point) for c in form.columns]
        designs.append(as_sparse(size, form.columns, values))
        residuals.append(root * evaluate(form.offset, point))
    return sparse.csr_array(sparse.vstack(designs)), np.concatenate(residuals)


def _improper(direction: Array, layout: Layout) -> ModelError:
    loose = np.abs(direction) > 1e-4 * np.abs(direction).max()
    names = [repr(name) for name in layout.starts if loose[layout.part(name)].any()]
    what = names[0] if len(names) == 1 else f"a combination of {', '.join(names)}"
    return ModelError(
        f"The posterior is improper: neither the priors nor the data hold {what} in place. "
        "Use proper priors, or drop a redundant term."
    )


def _column_scales(design: sparse.csr_array, layout: Layout) -> Array:
    norms = np.sqrt(np.bincount(design.indices, design.data**2, layout.size))
    if not norms.all():
        raise _improper(norms == 0, layout)
    return np.asarray(1 / norms)


def dense_solution(design: sparse.csr_array, residuals: Array, layout: Layout) -> tuple[Array, Array]:
    """T with T'QT = I, and the least-squares solution."""
    scales = _column_scales(design, layout)
    scaled = design.toarray() * scales
    left, singular, right = np.linalg.svd(scaled, full_matrices=len(scaled) < layout.size)
    if len(singular) < layout.size or singular[-1] < 1e-14 * singular[0]:
        raise _improper(right[-1], layout)
    whitener = scales[:, None] * right.T / singular
    return whitener, -whitener @ (left.T @ residuals)


def sparse_solution(design: sparse.csr_array, residuals: Array, layout: Layout) -> Array:
    scales = _column_scales(design, layout)
    scaled = design @ sparse.diags_array(scales)
    matrix = sparse.csr_array(scaled.T @ scaled + 1e-14 * sparse.eye_array(layout.size))
    order = np.argsort(np.diff(matrix.indptr), kind="stable")
    factor = splu(matrix[order][:, order].tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0)

    def solve(vector: Array) -> Array:
        return np.asarray(factor.solve(vector[order])[np.argsort(order)])

    weakest = np.cos(np.arange(layout.size) * 1.7)
    for _ in range(4):
        weakest = solve(weakest)
        weakest /= np.linalg.norm(weakest)
    curvature = np.linalg.norm(scaled @ weakest) ** 2
    if curvature < 1e-27:
        raise _improper(weakest, layout)
    if curvature < 1 / _LARGEST_CONDITION:
        raise Declined("its columns are too nearly collinear to factor accurately")
    centre = -solve(scaled.T @ residuals)
    return np.asarray(scales * (centre - solve(scaled.T @ (residuals + scaled @ centre))))
