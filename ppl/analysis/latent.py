"""Integrate out Gaussian processes that a Gaussian likelihood reads element by element.

The Gaussian block works with precisions, and that of a smooth process does not exist in floating point. This works with
the covariance of the data. Rows that read the same elements are pooled first, so repeated inputs cost nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.analysis.compress import split
from ppl.analysis.conditionals import Addend, Conditional, Declined
from ppl.analysis.lower import Layout
from ppl.analysis.quadratic import Form, expanded, gaussian_unknowns, product, read_form
from ppl.ir import graph, matrices
from ppl.ir.graph import Array, Node, constant
from ppl.ir.interpret import evaluate
from ppl.ir.matrices import part, solve_lower, times, transposed
from ppl.ir.rewrite import add_all, apply, broadcast, move, substitute


@dataclass(frozen=True)
class Process:
    """The likelihood reads `values`, of this mean, covariance and factor.

    They are the unknown itself or, if it is whitened, `root` times it.
    """

    unknown: Node
    values: Node
    mean: Node
    cov: Node
    root: Node


@dataclass(frozen=True)
class _Readings:
    """Each is `target`, with this precision, for the sum over the processes of `loading * values[index]`."""

    target: Node
    precision: Node
    indices: list[Array]
    loadings: list[Node]

    def of(self, values: Sequence[Node]) -> Node:
        each = zip(values, self.indices, self.loadings, strict=True)
        return add_all(apply("multiply", loading, _at(x, index)) for x, index, loading in each)


def _at(node: Node, index: Array) -> Node:
    return move(node, lambda a: a[index]) if node.shape else node


def integrated(processes: Sequence[Process], likelihood: Sequence[Addend]) -> Conditional:
    """The marginal takes the place of `likelihood` and of the processes' priors."""
    unknowns = {p.unknown.detail: p.unknown for p in processes}
    nodes = substitute([a.node for a in likelihood], {p.values: p.unknown for p in processes})
    likelihood = [replace(addend, node=node) for addend, node in zip(likelihood, nodes, strict=True)]
    if spoilt := gaussian_unknowns(likelihood, {name: node.size for name, node in unknowns.items()})[1]:
        raise Declined(next(iter(spoilt.values())))
    draw, layout = Conditional(tuple(unknowns), "Normal", sources=tuple(unknowns)), Layout.of(unknowns)
    found = []
    for node, weight in split([addend.weighted for addend in expanded(likelihood, unknowns.keys())]).items():
        if node.inputs.isdisjoint(unknowns):
            draw.marginal.append(apply("multiply", weight, node))
        else:
            found.append(_pooled(read_form(node, weight, layout.starts), layout, draw))
    count = sum(each.target.size for each in found)
    if not 0 < count <= 2 * layout.size + 100:
        raise Declined("too many rows read it in different ways")
    seen = _joined(found)

    shares = [_share(p.cov, seen.indices[k], seen.loadings[k]) for k, p in enumerate(processes)]
    cov = add_all([*shares, matrices.diagonal_matrix(apply("divide", 1.0, seen.precision))])
    squares, log = matrices.gaussian_parts(cov, apply("subtract", seen.target, seen.of([p.mean for p in processes])))
    draw.marginal += [apply("multiply", -0.5, node) for node in (squares, apply("log", seen.precision))]
    draw.marginal.append(apply("negative", log))
    # The noise can make the sum positive definite where the process's own covariance is not.
    draw.marginal += [apply("where", apply("less", 0.0, _pivot(p.root)), 0.0, -math.inf) for p in processes]

    # A draw from the prior, corrected by the difference between the data and those that it would have given.
    noises = [draw.noise("normal", p.unknown.shape) for p in processes]
    tried = [apply("add", p.mean, times(p.root, noise)) for p, noise in zip(processes, noises, strict=True)]
    error = apply("divide", draw.noise("normal", (count,)), apply("sqrt", seen.precision))
    factor, gap = matrices.cholesky(cov), apply("subtract", seen.target, apply("add", seen.of(tried), error))
    weights = solve_lower(factor, solve_lower(factor, gap), transpose=True)
    for k, p in enumerate(processes):
        pull = graph.scatter(apply("multiply", seen.loadings[k], weights), constant(seen.indices[k]), p.unknown.shape)
        start, matrix = (tried[k], p.cov) if p.values == p.unknown else (noises[k], transposed(p.root))
        draw.values[p.unknown.detail] = apply("add", start, times(matrix, pull))
    return draw


def _pivot(root: Node) -> Node:
    return apply("abs", part(matrices.scalar_and_matrix(root)[1], -1, -1))


def _share(cov: Node, index: Array, loading: Node) -> Node:
    picked = move(cov, lambda a: a[np.ix_(index, index)])
    if loading.known and abs(evaluate(loading)[0]) == 1 and np.ptp(evaluate(loading)) == 0:
        return picked
    return apply("multiply", apply("multiply", picked, loading), part(loading, None))


def _joined(found: Sequence[_Readings]) -> _Readings:
    def join(nodes: Sequence[Node]) -> Node:
        return graph.concatenate(nodes, 0) if len(nodes) > 1 else nodes[0]

    return _Readings(
        join([each.target for each in found]),
        join([each.precision for each in found]),
        [np.concatenate(column) for column in zip(*(each.indices for each in found), strict=True)],
        [join(column) for column in zip(*(each.loadings for each in found), strict=True)],
    )


def _pooled(form: Form, layout: Layout, draw: Conditional) -> _Readings:
    """What the rows differ by within a cell goes to the marginal of `draw`."""
    rows = np.flatnonzero(form.data)
    if not form.squared or not rows.size or not form.columns:
        raise Declined("its terms are not squares of linear forms")
    indices, loadings = zip(*(_reads(form, layout.part(name)) for name in layout.starts), strict=True)
    by_row = [constant(form.data[rows]), _at(form.varying, rows)]
    weights = product([form.scale, *by_row])
    target, precision = apply("negative", _at(form.offset, rows)), weights
    if not any(c.factor.shape for c in form.columns):
        keys = np.column_stack([*indices, *(c.coefficients for c in form.columns)])[rows]
        _, first, cells = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        if len(first) < len(rows):
            cells, own, relative = cells.ravel(), target, product(by_row)
            sizes = graph.scatter(relative, constant(cells), first.shape)
            sums = graph.scatter(apply("multiply", relative, own), constant(cells), first.shape)
            target, precision, rows = apply("divide", sums, sizes), apply("multiply", form.scale, sizes), rows[first]
            within = apply("square", apply("subtract", own, _at(target, cells)))
            draw.marginal.append(product([constant(-0.5), weights, within]))
    return _Readings(target, precision, [index[rows] for index in indices], [_at(x, rows) for x in loadings])


def _reads(form: Form, span: slice) -> tuple[Array, Node]:
    """For each row, the one element of a process that it reads, and with what weight."""
    masks = [(c.coefficients != 0) & (c.indices >= span.start) & (c.indices < span.stop) for c in form.columns]
    if np.hstack(masks).sum(axis=1).max() > 1:
        raise Declined("a row reads several of its elements")
    used = [(c, mask) for c, mask in zip(form.columns, masks, strict=True) if mask.any()]
    index = sum((((c.indices - span.start) * mask).sum(axis=1) for c, mask in used), np.zeros(len(form.data), np.intp))
    loading = add_all(matrices.total(apply("multiply", constant(c.coefficients * mask), c.factor)) for c, mask in used)
    return index, broadcast(loading, index.shape)
