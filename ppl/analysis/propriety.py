"""Find a direction in which nothing holds a Gaussian block, whatever the other unknowns are."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ppl.analysis.least_squares import Point, Problem, as_sparse, stacked
from ppl.analysis.lower import Layout
from ppl.analysis.quadratic import Columns, Form
from ppl.errors import ModelError
from ppl.ir.graph import Array
from ppl.ir.interpret import evaluate

_LARGEST_DENSE = 200
_ROUNDING = 1e-13


def check_proper(squares: Sequence[Form], layout: Layout, typical: Point) -> None:
    """Weights play no part: a prior holds its unknown however vague it is beside the data."""
    loose = np.ones(layout.size, bool)
    designs = []
    for form in squares:
        values = [np.sqrt(form.data)[:, None] * c.coefficients * _factor(c, typical, loose) for c in form.columns]
        designs.append(as_sparse(layout.size, form.columns, values))
    while held := [found for design in designs if (found := _held(design, loose)).size]:
        loose[np.concatenate(held)] = False
    if not loose.any():
        return
    parts = [design[:, loose] for design in designs]
    design = stacked([part / abs(part).max() for part in parts if part.count_nonzero()], int(loose.sum()))
    if not np.isfinite(design.data).all():
        return
    direction = np.zeros(layout.size)
    direction[loose] = np.abs(_free_direction(design))
    names = [repr(name) for name in layout.starts if (direction[layout.part(name)] > 1e-4 * direction.max()).any()]
    if names:
        what = names[0] if len(names) == 1 else f"a combination of {', '.join(names)}"
        raise ModelError(
            f"The posterior is improper: neither the priors nor the data hold {what} in place. "
            "Use proper priors, or drop a redundant term."
        )


def _factor(columns: Columns, typical: Point, loose: Array) -> float:
    """One value stands for all only if it is a scalar of ordinary size. Otherwise its unknowns count as held."""
    if not columns.factor.shape and 1e-6 < abs(value := float(evaluate(columns.factor, typical))) < 1e6:
        return value
    loose[columns.indices[columns.coefficients != 0]] = False
    return 0.0


def _held(design: sparse.csr_array, loose: Array) -> Array:
    """The loose unknowns of a form that has at most one in a row, as a prior does.

    A single such row would not do: in the triangular factor of collinear columns, it is rounding error.
    """
    rows, columns = design.nonzero()
    rows, columns = rows[loose[columns]], columns[loose[columns]]
    return np.asarray(columns if np.diff(rows).all() else columns[:0])


def _free_direction(design: sparse.csr_array) -> Array:
    """Zeros, if there is none."""
    size = design.shape[1]
    norms = np.sqrt(np.bincount(design.indices, design.data**2, size))
    if not norms.all():
        return np.asarray(norms == 0, float)
    scaled = design @ sparse.diags_array(1 / norms)
    if size > _LARGEST_DENSE or scaled.shape[0] * size > 2e7:
        weakest = Problem(scaled, 1 / norms, np.zeros(0)).weakest
    else:
        weakest = np.linalg.svd(np.linalg.qr(scaled.toarray(), mode="r"))[2][-1]
    return np.asarray(weakest * (np.linalg.norm(scaled @ weakest) < _ROUNDING))
