"""The joint conditional of a Gaussian block, and the density with the block integrated out.

With u = centre + v the log density is -(v'Qv + 2 b'v + c) / 2. The centre is a solution at typical values of
the other unknowns, which keeps b and c of the size of residuals rather than of the data.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ppl.analysis import sparsity
from ppl.analysis.compress import compress, split
from ppl.analysis.conditionals import Addend, Conditional, Declined
from ppl.analysis.lower import Layout
from ppl.analysis.quadratic import Columns, Form, monomial, product, read_form
from ppl.analysis.sparsity import Pattern
from ppl.errors import ModelError
from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import ONE, add_all, apply, broadcast, move, substitute

KERNEL = "ppl_eliminate"
_LARGEST_DENSE = 1500
# Elimination loses about the condition number times 1e-16 of the log density.
_LARGEST_CONDITION = 1e11

Point = Mapping[Hashable, Array]


class TooCostly(Declined):
    pass


def gaussian(unknowns: Mapping[str, Node], addends: Sequence[Addend], typical: Point, effort: float) -> Conditional:
    """`typical` holds a value for every other unknown. An elimination may cost `effort` gradients."""
    layout = Layout.of(unknowns)
    draw = Conditional(tuple(unknowns), "Normal")
    forms = []
    for node, weight in split(compress([addend.weighted for addend in addends])).items():
        if node.inputs & unknowns.keys():
            forms.append(read_form(node, weight, layout.starts))
        else:
            draw.marginal.append(apply("multiply", weight, node))
    squares = [form for form in forms if form.squared]
    by_row = sum(len(f.data) * sum(c.indices.shape[1] for c in f.columns) ** 2 / 2 for f in squares if not _fixed(f))
    budget = effort * (2000 + sum(c.indices.size for form in squares for c in form.columns))
    if by_row > budget:
        raise TooCostly("every row's weights change with the other unknowns, which makes it costly to factor")

    size, rows = layout.size, sum(len(form.data) for form in squares)
    ones = sparse.vstack([_matrix(size, f.columns, None) for f in squares] or [sparse.csr_array((1, size))], "csr")
    can_rotate = size <= _LARGEST_DENSE and rows * size <= 2e7 and len({form.scale for form in squares}) <= 2
    can_rotate = can_rotate and all(_fixed(form) and all(c.factor == ONE for c in form.columns) for form in squares)
    allowed = min(budget - by_row, size * size / 8 if size > 16 else 0) if can_rotate else budget - by_row
    pattern = sparsity.plan_elimination(ones.T @ ones, allowed) if allowed else None
    if pattern is None and not can_rotate:
        raise TooCostly("its factors cross, which makes it costly to factor")

    with np.errstate(all="ignore"):
        design, residuals = _weighted(squares, size, typical)
        if not (np.isfinite(design.data).all() and np.isfinite(residuals).all()):
            raise Declined("its terms are not finite at typical values of the other unknowns")
        if pattern is None:
            whitener, centre = _dense_solution(design, residuals, layout)
        else:
            centre = _sparse_solution(design, residuals, layout)
    forms = [_centred(form, centre) for form in forms]
    for form in forms:
        rest = apply("multiply", -0.5, apply("square", form.offset)) if form.squared else form.offset
        draw.marginal.append(apply("multiply", form.scale, _total(product([constant(form.data), form.varying, rest]))))
    draw.marginal.append(constant(0.5 * size * math.log(2 * math.pi)))

    noise = draw.noise("normal", (size,))
    if pattern is None:
        step = _by_rotation(forms, whitener, typical, noise, draw.marginal)
    else:
        step = _by_elimination(forms, pattern, noise, draw.marginal)
    for name, node in unknowns.items():
        at = np.arange(size)[layout.part(name)].reshape(node.shape)
        draw.values[name] = apply("add", constant(centre[at]), graph.take(step, at))
    return draw


def with_gradient(addends: Sequence[Node]) -> list[Node]:
    """The same sum, with each elimination also handing in its gradient."""
    calls = [node for node in graph.walk(addends, lambda node: node.known) if node.op == "extern"]
    replacements = {}
    for call in (call for call in calls if call.detail[1][0] == sparsity.VALUE):
        table, entries = call.detail[1].copy(), call.args[0].size
        table[0] = sparsity.GRADIENT
        both = graph.extern(KERNEL, call.args[0], table, 1 + 2 * entries)
        handed = apply("multiply", graph.take(both, 1 + entries + np.arange(entries)), apply("tangent", call.args[0]))
        replacements[graph.take(call, np.array(0))] = apply("add", graph.take(both, np.array(0)), _total(handed))
    return substitute(addends, replacements) if replacements else list(addends)


def _total(node: Node) -> Node:
    return graph.reduce("sum", node, range(len(node.shape)))


def _fixed(form: Form) -> bool:
    """Whether the form's share of Q is a few fixed matrices times scalars."""
    return not form.varying.shape and not any(columns.factor.shape for columns in form.columns)


def _matrix(size: int, columns: Sequence[Columns], values: Sequence[Array] | None) -> sparse.csr_array:
    """The rows as a sparse matrix of the given values, or of ones where they can be other than zero."""
    entries = np.hstack([c.coefficients != 0 for c in columns] if values is None else values).astype(float)
    rows, kept = np.broadcast_to(np.arange(len(entries))[:, None], entries.shape), entries != 0
    indices = np.hstack([c.indices for c in columns])
    return sparse.csr_array((entries[kept], (rows[kept], indices[kept])), (len(entries), size))


def _weighted(squares: Sequence[Form], size: int, point: Point) -> tuple[sparse.csr_array, Array]:
    """Z and r of the least-squares problem |Z u + r| at one point."""
    designs, residuals = [sparse.csr_array((1, size))], [np.zeros(1)]
    for form in squares:
        root = np.sqrt(evaluate(form.scale, point) * evaluate(form.varying, point) * form.data)
        values = [root[:, None] * c.coefficients * evaluate(c.factor, point) for c in form.columns]
        designs.append(_matrix(size, form.columns, values))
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


def _dense_solution(design: sparse.csr_array, residuals: Array, layout: Layout) -> tuple[Array, Array]:
    """T with T'QT = I, and the least-squares solution."""
    scales = _column_scales(design, layout)
    scaled = design.toarray() * scales
    left, singular, right = np.linalg.svd(scaled, full_matrices=len(scaled) < layout.size)
    if len(singular) < layout.size or singular[-1] < 1e-14 * singular[0]:
        raise _improper(right[-1], layout)
    whitener = scales[:, None] * right.T / singular
    return whitener, -whitener @ (left.T @ residuals)


def _sparse_solution(design: sparse.csr_array, residuals: Array, layout: Layout) -> Array:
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


def _centred(form: Form, centre: Array) -> Form:
    shifts = [
        graph.reduce("sum", apply("multiply", constant(c.coefficients * centre[c.indices]), c.factor), [1])
        if c.factor.shape
        else apply("multiply", constant((c.coefficients * centre[c.indices]).sum(axis=1)), c.factor)
        for c in form.columns
    ]
    return replace(form, offset=add_all([form.offset, *shifts]))


def _slopes(form: Form) -> Node:
    """For each row, the derivative of minus its log density in the form, at the centre, without `scale`."""
    return product([constant(form.data), form.varying, form.offset if form.squared else constant(-1.0)])


class _Sums:
    """A vector that is built up as scalars times scattered values. Known values are added up here, once."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.known: dict[Node, Array] = defaultdict(lambda: np.zeros(size))
        self.others: list[Node] = []

    def add(self, scalars: Sequence[Node], values: Node, offsets: Array) -> None:
        number, scale = monomial(scalars)
        if values.known:
            self.known[scale] += number * np.bincount(offsets.ravel(), evaluate(values).ravel(), self.size)
        else:
            scattered = graph.scatter(values, constant(offsets), (self.size,))
            self.others.append(apply("multiply", apply("multiply", number, scale), scattered))

    def add_slopes(self, form: Form, place: Array) -> None:
        """The form's share of b, with unknown i at `place[i]`."""
        slopes = move(_slopes(form), lambda a: a[:, None])
        for c in form.columns:
            scalars, by_row = ([form.scale], [c.factor]) if c.factor.shape else ([form.scale, c.factor], [])
            for k in range(c.indices.shape[1]) if c.indices.shape[1] <= 8 and not slopes.known else [slice(None)]:
                parts = [
                    move(n, lambda a, k=k: a[:, k if a.shape[1] > 1 or k == slice(None) else 0])
                    for n in (slopes, *by_row)
                ]  # type: ignore[misc]
                self.add(scalars, product([constant(c.coefficients[:, k]), *parts]), place[c.indices[:, k]])

    def node(self) -> Node:
        known = [apply("multiply", scale, constant(values)) for scale, values in self.known.items()]
        return broadcast(add_all([*known, *self.others]), (self.size,))


def _by_rotation(forms: Sequence[Form], whitener: Array, typical: Point, noise: Node, marginal: list[Node]) -> Node:
    """With at most two scales, one fixed basis makes Q diagonal at every value of them. Returns the draw of v."""
    size = len(whitener)
    shares: dict[Node, list[Array]] = defaultdict(list)
    slopes = _Sums(size)
    for form in forms:
        slopes.add_slopes(form, np.arange(size))
        if form.squared:
            values = [np.sqrt(form.data)[:, None] * c.coefficients for c in form.columns]
            shares[form.scale].append(_matrix(size, form.columns, values) @ whitener)
    roots = {scale: np.vstack(parts) for scale, parts in shares.items()}
    # The two shares add up to the identity, so the smaller one's axes serve both, and it knows them best.
    smaller = roots[min(roots, key=lambda scale: float(evaluate(scale, typical)) * np.square(roots[scale]).sum())]
    turn = np.linalg.svd(smaller, full_matrices=len(smaller) < size)[2].T
    basis = whitener @ turn

    def times(matrix: Array, vector: Node) -> Node:
        return graph.reduce("sum", apply("multiply", constant(matrix), vector), [1])

    diagonals = {scale: constant(np.square(root @ turn).sum(axis=0)) for scale, root in roots.items()}
    precision = add_all(apply("multiply", scale, diagonal) for scale, diagonal in diagonals.items())
    known = [apply("multiply", scale, constant(basis.T @ values)) for scale, values in slopes.known.items()]
    slope = add_all([*known, *([times(basis.T, add_all(slopes.others))] if slopes.others else [])])
    marginal.append(constant(np.linalg.slogdet(basis)[1]))
    if len(roots) == 1 and not slopes.others and slopes.known.keys() == roots.keys():
        # The centre is then the solution at every scale. In this form the scale may itself be conjugate.
        ((scale, diagonal),) = diagonals.items()
        marginal += [apply("multiply", -0.5 * size, apply("log", scale)), constant(-0.5 * np.log(evaluate(diagonal)))]
    else:
        gain = apply("subtract", apply("divide", apply("square", slope), precision), apply("log", precision))
        marginal.append(apply("multiply", 0.5, gain))
    return times(
        basis, apply("divide", apply("subtract", apply("multiply", noise, apply("sqrt", precision)), slope), precision)
    )


def _by_elimination(forms: Sequence[Form], pattern: Pattern, noise: Node, marginal: list[Node]) -> Node:
    """Assemble Q and b for the sparse kernel. Returns the draw of v."""
    size, sums = pattern.size, _Sums(pattern.entries)
    right_side = pattern.position(np.arange(size), np.array(size))
    for form in forms:
        sums.add_slopes(form, right_side)
        for a, b in ((a, b) for a in form.columns for b in form.columns) if form.squared else ():
            scalars = [form.scale, *(c.factor for c in (a, b) if not c.factor.shape)]
            if not (form.varying.shape or a.factor.shape or b.factor.shape):
                left = _matrix(size, [a], [form.data[:, None] * a.coefficients])
                block = sparse.coo_array(sparse.tril(left.T @ _matrix(size, [b], [b.coefficients])))
                sums.add(scalars, constant(block.data), pattern.position(block.row, block.col))
                continue
            data = form.data[:, None, None] * a.coefficients[:, :, None] * b.coefficients[:, None, :]
            k, m, row = np.nonzero(((a.indices[:, :, None] >= b.indices[:, None, :]) & (data != 0)).transpose(1, 2, 0))
            reads = ((form.varying, (row,)), (a.factor, (row, k)), (b.factor, (row, m)))
            parts = [graph.take(n, np.ravel_multi_index(at, n.shape)) for n, at in reads if n.shape]
            values = product([constant(data[row, k, m]), *parts])
            sums.add(scalars, values, pattern.position(a.indices[row, k], b.indices[row, m]))
    matrix = sums.node()
    marginal.append(
        graph.take(graph.extern(KERNEL, matrix, pattern.table(sparsity.VALUE), 1 + matrix.size), np.array(0))
    )
    source = graph.concatenate([matrix, noise], 0)
    drawn = graph.extern(KERNEL, source, pattern.table(sparsity.DRAW), 2 + matrix.size + size)
    return graph.take(drawn, 1 + matrix.size + pattern.rank[:size])
