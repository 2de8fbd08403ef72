"""Integrate out a Gaussian block with at most two scales: one fixed basis makes Q diagonal at every value of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ppl.analysis.least_squares import as_sparse
from ppl.analysis.normal_equations import Sums, log_density
from ppl.analysis.quadratic import Form
from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant
from ppl.ir.rewrite import add_all, apply


def _times(matrix: Array, vector: Node) -> Node:
    return graph.reduce("sum", apply("multiply", constant(matrix), vector), [1])


def by_rotation(
    forms: Sequence[Form], whitener: Array, typical_scale: Callable[[Form], float], noise: Node
) -> tuple[Node, list[Node]]:
    """The draw of v, and addends of the log integral, less its powers of 2 pi."""
    size = len(whitener)
    squares = [form for form in forms if form.squared]
    designs = [as_sparse(size, form.columns, [c.coefficients for c in form.columns]) @ whitener for form in squares]
    shares: dict[Node, list[Array]] = defaultdict(list)
    for form, design in zip(squares, designs, strict=True):
        shares[form.scale].append(np.sqrt(form.data)[:, None] * design)
    roots = {scale: np.vstack(parts) for scale, parts in shares.items()}
    # The two shares add up to the identity, so the smaller one's axes serve both, and it knows them best.
    typical = {form.scale: typical_scale(form) for form in squares}
    smaller = roots[min(roots, key=lambda scale: typical[scale] * np.square(roots[scale]).sum())]
    turn = np.linalg.svd(smaller, full_matrices=len(smaller) < size)[2].T
    basis = whitener @ turn

    def slope_of(some: Sequence[Form]) -> Node:
        sums = Sums(size)
        for form in some:
            sums.add_slopes(form, np.arange(size))
        known = [apply("multiply", scale, constant(basis.T @ values)) for scale, values in sums.known.items()]
        return add_all([*known, *([_times(basis.T, add_all(sums.others))] if sums.others else [])])

    diagonals = (
        apply("multiply", scale, constant(np.square(root @ turn).sum(axis=0))) for scale, root in roots.items()
    )
    precision = add_all(diagonals)
    linear = [form for form in forms if not form.squared]
    mean = apply("negative", apply("divide", slope_of(forms), precision))
    # The density is taken at the mean, as a sum of squares. Written as c - b'Q^-1 b it would cancel at a vanishing
    # scale, and the rounding error left over would be a peak for chains to stick on.
    at_mean = [
        log_density(replace(form, offset=apply("add", form.offset, _times(design @ turn, mean))))
        for form, design in zip(squares, designs, strict=True)
    ]
    at_mean += [*map(log_density, linear), apply("negative", apply("multiply", slope_of(linear), mean))] * bool(linear)
    volume = [apply("multiply", -0.5, apply("log", precision)), constant(np.linalg.slogdet(basis)[1])]
    return _times(basis, apply("add", mean, apply("divide", noise, apply("sqrt", precision)))), at_mean + volume
