"""Changes of variables between the fixed effects and the group effects that share a linear predictor.

An intercept can rise by as much as a factor's levels fall, and no likelihood will notice. How far depends on the
factor's scale, which makes a funnel that standardising each level cannot undo. There are two cures. Any matrix M
makes either a valid change of variables.

- With `fixed = free - M effect`, where M regresses the effect's columns on the fixed ones, the likelihood does not see
  the levels' mean at all.
- With M the other way round, the likelihood of a level pins `effect + M fixed`, and the level is standardised for that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from ppl.analysis.affine import affine
from ppl.analysis.lower import Layout
from ppl.analysis.series_effects import Series
from ppl.analysis.vector_effects import Correlated
from ppl.ir.graph import Array, Node, walk

_MOST_FIXED, _MOST_OFFSETS = 100, 32

# For each effect, its M for each fixed unknown.
Matrices = Mapping[str, Mapping[str, Array]]


@dataclass(frozen=True)
class Couplings:
    absorbed: Matrices = field(default_factory=dict)
    offsets: Matrices = field(default_factory=dict)
    vectors: Mapping[str, Correlated] = field(default_factory=dict)
    series: Mapping[str, Series] = field(default_factory=dict)


def offsets(fixed: Mapping[str, Node], effects: Mapping[str, Node], likelihood: Sequence[Node]) -> Matrices:
    layout, count = Layout.of({**fixed, **effects}), sum(node.size for node in fixed.values())
    if not effects or not 0 < count <= _MOST_OFFSETS:
        return {}
    design, found = _design(likelihood, layout), {}
    for name in effects if np.isfinite(design.data).all() else ():
        own = design[:, layout.part(name)]
        slopes = (own.T @ design[:, :count]).toarray() / np.maximum(own.multiply(own).sum(axis=0), 1e-300)[:, None]
        found[name] = {other: slopes[:, layout.part(other)] for other in fixed if slopes[:, layout.part(other)].any()}
    return found


def absorption(fixed: Mapping[str, Node], effects: Mapping[str, Node], likelihood: Sequence[Node]) -> Matrices:
    layout, count = Layout.of({**fixed, **effects}), sum(node.size for node in fixed.values())
    if not effects or not 0 < count <= _MOST_FIXED:
        return {}
    design = _design(likelihood, layout)
    if not np.isfinite(design.data).all():
        return {}
    columns = design[:, :count]
    products = (columns.T @ design).toarray()
    norms = np.sqrt(np.maximum(products.diagonal(), 1e-300))[:, None]
    slopes = np.linalg.lstsq(products[:, :count] / norms / norms.T, products / norms, rcond=1e-10)[0] / norms
    found = {}
    for name in effects:
        own = slopes[:, layout.part(name)]
        level = design[:, layout.part(name)].sum(axis=1)
        if np.linalg.norm(level - columns @ own.sum(axis=1)) < 1e-6 * np.linalg.norm(level):
            found[name] = {other: own[layout.part(other)] for other in fixed if own[layout.part(other)].any()}
    return found


def _design(roots: Sequence[Node], layout: Layout) -> sparse.csr_array:
    """The coefficients of every linear predictor under `roots`, one below another."""
    names = layout.starts.keys()

    def is_free_of_them(node: Node) -> bool:
        return node.inputs.isdisjoint(names)

    linear: set[Node] = set()
    predictors: dict[Node, None] = {}
    for node in walk(roots, is_free_of_them):
        args = [arg for arg in node.args if not is_free_of_them(arg)]
        scaled = node.op == "multiply" and any(arg.known for arg in node.args)
        if (scaled or node.op in ("input", "add", "subtract", "negative", "take", "sum")) and linear.issuperset(args):
            linear.add(node)
        else:
            predictors.update(dict.fromkeys(arg for arg in args if arg in linear))

    designs = [sparse.csr_array((1, layout.size))]
    for node in predictors:
        designs.append(sparse.csr_array((node.size, layout.size)))
        for part in affine(node, is_free_of_them).parts:
            if part.atom.op == "input" and part.atom.detail in names:
                values, at = (
                    np.broadcast_to(a, (*node.shape, part.width)).ravel() for a in (part.coefficients, part.offsets)
                )
                places = np.arange(node.size).repeat(part.width), at + layout.starts[part.atom.detail]
                designs[-1] = designs[-1] + sparse.csr_array((values, places), designs[-1].shape)
    return sparse.csr_array(sparse.vstack(designs))
