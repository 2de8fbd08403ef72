"""Draw exactly along the directions in which only Gaussian priors hold some unknowns.

An intercept can rise by as much as a factor's levels fall, and no likelihood will notice. How far depends on the
factor's scale, which makes a funnel that standardising each level cannot undo.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from ppl.analysis.affine import affine
from ppl.analysis.conditionals import Addend, Conditional, Declined
from ppl.analysis.gaussian import gaussian
from ppl.analysis.least_squares import Point
from ppl.analysis.lower import Layout
from ppl.analysis.quadratic import gaussian_unknowns
from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant, walk
from ppl.ir.rewrite import apply, substitute

_MOST_VALUES, _MOST_DIRECTIONS = 1000, 40


def ridge(unknowns: Mapping[str, Node], addends: Sequence[Addend], typical: Point, effort: float) -> Conditional:
    """`addends` are all that read `unknowns`. Raises Declined if there is no such direction."""
    sizes = {name: node.size for name, node in unknowns.items()}
    if sum(sizes.values()) > _MOST_VALUES:
        raise Declined("there are too many values")
    is_gaussian = [not gaussian_unknowns([addend], sizes)[1] for addend in addends]
    layout = Layout.of(unknowns)
    directions = _unseen([addend.node for addend, own in zip(addends, is_gaussian, strict=True) if not own], layout)
    if not 0 < directions.shape[1] <= _MOST_DIRECTIONS:
        raise Declined("the likelihood sees every direction, or very few")
    along = graph.variable(("ridge",), directions.shape[1:])

    def moved(steps: Node) -> dict[str, Node]:
        parts = {name: directions[layout.part(name)].reshape(*node.shape, -1) for name, node in unknowns.items()}
        shifts = {
            name: graph.reduce("sum", apply("multiply", constant(part), steps), [part.ndim - 1])
            for name, part in parts.items()
            if part.any()
        }
        return {name: apply("add", unknowns[name], shift) for name, shift in shifts.items()}

    priors = [addend for addend, own in zip(addends, is_gaussian, strict=True) if own]
    nodes = substitute(
        [addend.node for addend in priors], {unknowns[name]: node for name, node in moved(along).items()}
    )
    shifted = [replace(addend, node=node) for addend, node in zip(priors, nodes, strict=True)]
    draw = gaussian({along.detail: along}, shifted, typical, effort)
    values = moved(draw.values[along.detail])
    return Conditional(tuple(values), "Normal", values, draw.noises)


def _unseen(roots: Sequence[Node], layout: Layout) -> Array:
    """A basis, as columns, of the moves that change none of `roots`, among the values that they read."""
    names = layout.starts.keys()
    linear: set[Node] = set()
    predictors: dict[Node, None] = {}
    for node in walk(roots, lambda node: node.inputs.isdisjoint(names)):
        args = [arg for arg in node.args if not arg.inputs.isdisjoint(names)]
        scaled = node.op == "multiply" and any(arg.known for arg in node.args)
        if (scaled or node.op in ("input", "add", "subtract", "negative", "take", "sum")) and linear.issuperset(args):
            linear.add(node)
        else:
            predictors.update(dict.fromkeys(arg for arg in args if arg in linear and not node.inputs.isdisjoint(names)))
    predictors.update(dict.fromkeys(root for root in roots if root in linear))

    designs = [sparse.csr_array((1, layout.size))]
    for node in predictors:
        design = sparse.csr_array((node.size, layout.size))
        for part in affine(node, lambda below: below.inputs.isdisjoint(names)).parts:
            if part.atom.inputs.isdisjoint(names):
                continue
            if part.atom.op != "input":
                raise Declined("its linear predictor is too long")
            values, at = (
                np.broadcast_to(a, (*node.shape, part.width)).ravel() for a in (part.coefficients, part.offsets)
            )
            rows = np.arange(node.size).repeat(part.width)
            design += sparse.csr_array((values, (rows, at + layout.starts[part.atom.detail])), design.shape)
        designs.append(design)
    whole = sparse.csr_array(sparse.vstack(designs))
    norms = np.sqrt(np.bincount(whole.indices, whole.data**2, layout.size))
    if not np.isfinite(norms).all():
        raise Declined("its linear predictor is not finite")
    read = np.flatnonzero(norms)
    scaled_design = whole[:, read] @ sparse.diags_array(1 / norms[read])
    eigenvalues, vectors = np.linalg.eigh((scaled_design.T @ scaled_design).toarray())
    # Squaring hides the gap between collinear and nearly so, and only an exact ridge will do.
    vectors = vectors[:, eigenvalues < 1e-10][:, : _MOST_DIRECTIONS + 1]
    vectors = vectors[:, np.linalg.norm(scaled_design @ vectors, axis=0) < 1e-12]
    basis = np.zeros((layout.size, vectors.shape[1]))
    basis[read] = np.where(np.abs(vectors) > 1e-14, vectors, 0) / norms[read, None]
    return np.asarray(basis / np.abs(basis).max(axis=0))
