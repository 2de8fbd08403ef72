"""Find the ridges along which a few shared values trade against thousands of others.

Draws cannot show such a direction, since their noise grows with the number of values. Curvature can: the ridge of value
k runs along the solution of H v = e_k, which conjugate gradients find from a few hundred gradients.
"""

from collections.abc import Callable

import numpy as np

from ppl.ir.graph import Array

_NUDGE, _MOST_ITERATIONS, _TOLERANCE = 1e-4, 30, 0.05
_AT_ONCE = 2**20


Curvature = Callable[[Array], Array]


def curvature(gradients: Callable[[Array], Array], points: Array, scale: Array) -> Curvature:
    """What multiplies rows by H, the mean curvature at `points` in units of `scale`."""
    here = gradients(points)

    def times(rows: Array) -> Array:
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        moved = gradients(points + (_NUDGE * scale * rows / lengths)[:, None])
        return np.asarray((here - moved).mean(axis=1) * scale * lengths / _NUDGE)

    step = _AT_ONCE // points.size + 1
    return lambda rows: np.concatenate([times(rows[k : k + step]) for k in range(0, len(rows), step)])


def stretches(curved: Curvature, rows: Array) -> tuple[Array, Array]:
    """The principal directions of H within the span of `rows`, and the width along each. It needs no draws."""
    basis = np.linalg.qr(rows.T)[0].T
    within = np.nan_to_num(curved(basis) @ basis.T, posinf=0, neginf=0)
    values, vectors = np.linalg.eigh(0.5 * (within + within.T))
    convex = values > 1e-14
    return vectors.T[convex] @ basis, values[convex] ** -0.5


def ridges(curved: Curvature, size: int, shared: Array) -> Array:
    """Rows that span the values `shared` and their ridges."""
    found, residuals = np.zeros((2, len(shared), size))
    residuals[np.arange(len(shared)), shared] = 1
    axes, ways, going = residuals.copy(), residuals.copy(), np.arange(len(shared))
    for _ in range(_MOST_ITERATIONS):
        pushed, before = curved(ways[going]), np.square(residuals[going]).sum(axis=1)
        curvatures = (ways[going] * pushed).sum(axis=1)
        convex = curvatures > 0
        going, pushed, before, steps = (
            going[convex],
            pushed[convex],
            before[convex],
            (before / curvatures)[convex, None],
        )
        found[going] += steps * ways[going]
        residuals[going] -= steps * pushed
        after = np.square(residuals[going]).sum(axis=1)
        ways[going] = residuals[going] + (after / before)[:, None] * ways[going]
        if not (going := going[after > _TOLERANCE**2]).size:
            break
    return np.vstack([axes, found[np.isfinite(found).all(axis=1) & (np.count_nonzero(found, axis=1) > 1)]])
