"""The joint conditional of a Gaussian block, and the density with the block integrated out.

With u = centre + v the log density is -(v'Qv + 2 b'v + c) / 2. The centre is a solution at typical values of
the other unknowns, with weights that suit the data, which keeps b and c of the size of residuals.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from ppl.analysis import sparsity
from ppl.analysis.compress import compress, split
from ppl.analysis.conditionals import Addend, Conditional, Declined
from ppl.analysis.conditioning import Shear, fitted_weights, sheared
from ppl.analysis.least_squares import COLLINEAR, Point, Problem, as_sparse, stacked
from ppl.analysis.lower import Layout
from ppl.analysis.propriety import check_proper
from ppl.analysis.quadratic import Form, expanded, monomial, product, read_form
from ppl.analysis.sparsity import Pattern
from ppl.analysis.unroll import element
from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import ONE, add_all, apply, broadcast, move, substitute

KERNEL = "ppl_eliminate"
_LARGEST_DENSE = 1500
_FEW_COLUMNS = 8
_LEAST_CURVATURE = 1e-11


class TooCostly(Declined):
    pass


def gaussian(unknowns: Mapping[str, Node], addends: Sequence[Addend], typical: Point, effort: float) -> Conditional:
    """`typical` holds a value for every other unknown. An elimination may cost `effort` gradients."""
    layout = Layout.of(unknowns)
    draw = Conditional(tuple(unknowns), "Normal")
    addends = expanded(addends, unknowns.keys())
    forms = []
    for node, weight in split(compress([addend.weighted for addend in addends])).items():
        if node.inputs & unknowns.keys():
            forms.append(read_form(node, weight, layout.starts))
        else:
            draw.marginal.append(apply("multiply", weight, node))
    size, squares = layout.size, [form for form in forms if form.squared]
    can_rotate = size <= _LARGEST_DENSE and sum(len(form.data) for form in squares) * size <= 2e7
    can_rotate = can_rotate and len({form.scale for form in squares}) <= 2 and all(map(_plain, squares))
    pattern = _pattern(squares, size, effort, can_rotate)

    shears: list[Shear] = []
    with np.errstate(all="ignore"):
        check_proper(squares, layout, typical)
        reading = [addend.weighted for addend in addends if addend.node.inputs & unknowns.keys()]
        boost = fitted_weights(squares, reading, layout, typical)
        if pattern is None:
            whitener, centre = Problem.at(squares, size, typical, boost).whitened()
        else:
            forms, shears, problem = sheared(forms, size, typical, boost)
            if problem.curvature < _LEAST_CURVATURE:
                raise Declined(COLLINEAR)
            centre = problem.solution
    forms = [_centred(form, centre) for form in forms]
    for form in forms:
        rest = apply("multiply", -0.5, apply("square", form.offset)) if form.squared else form.offset
        draw.marginal.append(apply("multiply", form.scale, _total(product([constant(form.data), form.varying, rest]))))
    draw.marginal.append(constant(0.5 * size * math.log(2 * math.pi)))

    noise, first = draw.noise("normal", (size,)), forms[0]
    if pattern is None:
        step, integral = _by_rotation(forms, whitener, lambda f: boost(f) * float(evaluate(f.scale, typical)), noise)
    else:
        pattern = _pattern([form for form in forms if form.squared], size, math.inf, False) if shears else pattern
        assert pattern is not None
        step, integral = _by_elimination(forms, pattern, noise)
    if all(form.squared and _plain(form) and form.offset.known and form.scale == first.scale for form in forms):
        # The centre is then the solution at every scale. In this form the scale may itself be conjugate.
        log_determinant = -2 * np.linalg.slogdet(whitener)[1] if pattern is None else problem.log_determinant
        log_determinant -= size * math.log(boost(first) * evaluate(first.scale, typical))
        integral = [apply("multiply", -0.5 * size, apply("log", first.scale)), constant(-0.5 * log_determinant)]
    draw.marginal += integral

    values = apply("add", constant(centre), step)
    for shear in reversed(shears):
        values = shear.undone(values)
    for name, node in unknowns.items():
        draw.values[name] = graph.take(values, np.arange(size)[layout.part(name)].reshape(node.shape))
    return draw


def _pattern(squares: Sequence[Form], size: int, effort: float, can_rotate: bool) -> Pattern | None:
    """The plan of an elimination, or None if a rotation is cheaper."""
    by_row = sum(len(f.data) * sum(c.indices.shape[1] for c in f.columns) ** 2 / 2 for f in squares if not _fixed(f))
    allowed = effort * (2000 + sum(c.indices.size for form in squares for c in form.columns)) - by_row
    if allowed < 0:
        raise TooCostly("every row's weights change with the other unknowns, which makes it costly to factor")
    if can_rotate:
        allowed = min(allowed, size * size / 8 if size > 16 else 0)
    ones = stacked([as_sparse(size, form.columns, None) for form in squares], size)
    pattern = sparsity.plan_elimination(sparse.csr_array(ones.T @ ones), allowed) if allowed else None
    if pattern is None and not can_rotate:
        raise TooCostly("its factors cross, which makes it costly to factor")
    return pattern


def translation(
    factors: Mapping[str, Node], shared: Mapping[str, Node], addends: Sequence[Addend], typical: Point, effort: float
) -> Conditional:
    """Draw the `shared` unknowns together with one shift for all the levels of each factor.

    The data cannot tell one factor's mean from another's, so draws factor by factor barely move them. A draw
    along a group of translations leaves the posterior as it is (Liu and Sabatti 2000).
    """
    shifts = {name: graph.variable(("shift", name), ()) for name in factors}
    moved = {node: apply("add", node, shifts[name]) for name, node in factors.items()}
    nodes = substitute([addend.node for addend in addends], moved)
    shifted = [replace(addend, node=node) for addend, node in zip(addends, nodes, strict=True)]
    draw = gaussian({**{shift.detail: shift for shift in shifts.values()}, **shared}, shifted, typical, effort)
    values = {name: apply("add", node, draw.values[shifts[name].detail]) for name, node in factors.items()}
    values.update({name: draw.values[name] for name in shared})
    return Conditional(tuple(values), "Normal", values, draw.noises)


def with_gradient(addends: Sequence[Node]) -> list[Node]:
    """The same sum, with each elimination also handing in its gradient."""
    calls = [node for node in graph.walk(addends, lambda node: node.known) if node.op == "extern"]
    replacements = {}
    for call in (call for call in calls if call.detail[1][0] == sparsity.VALUE):
        table, entries = call.detail[1].copy(), call.args[0].size
        table[0] = sparsity.GRADIENT
        both = graph.extern(KERNEL, call.args[0], table, 1 + 2 * entries)
        handed = apply("multiply", graph.take(both, 1 + entries + np.arange(entries)), apply("tangent", call.args[0]))
        value = apply("add", graph.take(both, np.array(0)), _total(handed))
        # Only the first element is ever read, but in whatever shape later passes gave it.
        replacements[call] = broadcast(value, call.shape)
    return substitute(addends, replacements) if replacements else list(addends)


def _total(node: Node) -> Node:
    return graph.reduce("sum", node, range(len(node.shape)))


def _fixed(form: Form) -> bool:
    """Whether the form's share of Q is a few fixed matrices times scalars."""
    return not form.varying.shape and not any(columns.factor.shape for columns in form.columns)


def _plain(form: Form) -> bool:
    """Whether the form's share of Q is one fixed matrix times its scale."""
    return _fixed(form) and all(columns.factor == ONE for columns in form.columns)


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
        slopes = _slopes(form)
        for c in form.columns:
            scalars = [form.scale] if c.factor.shape else [form.scale, c.factor]
            by_row = [move(slopes, lambda a: a[:, None]), *([c.factor] if c.factor.shape else [])]
            values = product([constant(c.coefficients), *by_row])
            if values.known or c.indices.shape[1] > _FEW_COLUMNS:
                self.add(scalars, values, place[c.indices])
                continue
            # Column by column, one that every row shares is a plain sum rather than a scatter.
            for k, indices in enumerate(c.indices.T):
                self.add(scalars, element(values, -1, k), place[indices])

    def node(self) -> Node:
        known = [apply("multiply", scale, constant(values)) for scale, values in self.known.items()]
        return broadcast(add_all([*known, *self.others]), (self.size,))


def _by_rotation(
    forms: Sequence[Form], whitener: Array, typical_scale: Callable[[Form], float], noise: Node
) -> tuple[Node, list[Node]]:
    """With at most two scales, one fixed basis makes Q diagonal at every value of them.

    Returns the draw of v, and addends of (b'Q^-1 b - log|Q|) / 2.
    """
    size = len(whitener)
    shares: dict[Node, list[Array]] = defaultdict(list)
    slopes = _Sums(size)
    for form in forms:
        slopes.add_slopes(form, np.arange(size))
        if form.squared:
            values = [np.sqrt(form.data)[:, None] * c.coefficients for c in form.columns]
            shares[form.scale].append(as_sparse(size, form.columns, values) @ whitener)
    roots = {scale: np.vstack(parts) for scale, parts in shares.items()}
    # The two shares add up to the identity, so the smaller one's axes serve both, and it knows them best.
    typical = {form.scale: typical_scale(form) for form in forms if form.squared}
    smaller = roots[min(roots, key=lambda scale: typical[scale] * np.square(roots[scale]).sum())]
    turn = np.linalg.svd(smaller, full_matrices=len(smaller) < size)[2].T
    basis = whitener @ turn

    def times(matrix: Array, vector: Node) -> Node:
        return graph.reduce("sum", apply("multiply", constant(matrix), vector), [1])

    diagonals = {scale: constant(np.square(root @ turn).sum(axis=0)) for scale, root in roots.items()}
    precision = add_all(apply("multiply", scale, diagonal) for scale, diagonal in diagonals.items())
    known = [apply("multiply", scale, constant(basis.T @ values)) for scale, values in slopes.known.items()]
    slope = add_all([*known, *([times(basis.T, add_all(slopes.others))] if slopes.others else [])])
    gain = apply("subtract", apply("divide", apply("square", slope), precision), apply("log", precision))
    turned = apply("divide", apply("subtract", apply("multiply", noise, apply("sqrt", precision)), slope), precision)
    return times(basis, turned), [apply("multiply", 0.5, gain), constant(np.linalg.slogdet(basis)[1])]


def _by_elimination(forms: Sequence[Form], pattern: Pattern, noise: Node) -> tuple[Node, list[Node]]:
    """Assemble Q and b for the sparse kernel. Returns what `_by_rotation` does."""
    size, sums = pattern.size, _Sums(pattern.entries)
    right_side = pattern.position(np.arange(size), np.array(size))
    for form in forms:
        sums.add_slopes(form, right_side)
        for a, b in ((a, b) for a in form.columns for b in form.columns) if form.squared else ():
            scalars = [form.scale, *(c.factor for c in (a, b) if not c.factor.shape)]
            if not (form.varying.shape or a.factor.shape or b.factor.shape):
                left = as_sparse(size, [a], [form.data[:, None] * a.coefficients])
                block = sparse.coo_array(sparse.tril(left.T @ as_sparse(size, [b], [b.coefficients])))
                sums.add(scalars, constant(block.data), pattern.position(block.row, block.col))
                continue
            data = form.data[:, None, None] * a.coefficients[:, :, None] * b.coefficients[:, None, :]
            k, m, row = np.nonzero(((a.indices[:, :, None] >= b.indices[:, None, :]) & (data != 0)).transpose(1, 2, 0))
            reads = ((form.varying, (row,)), (a.factor, (row, k)), (b.factor, (row, m)))
            parts = [graph.take(n, np.ravel_multi_index(at, n.shape)) for n, at in reads if n.shape]
            values = product([constant(data[row, k, m]), *parts])
            sums.add(scalars, values, pattern.position(a.indices[row, k], b.indices[row, m]))
    matrix = sums.node()
    value = graph.extern(KERNEL, matrix, pattern.table(sparsity.VALUE), 1 + matrix.size)
    source = graph.concatenate([matrix, noise], 0)
    drawn = graph.extern(KERNEL, source, pattern.table(sparsity.DRAW), 2 + matrix.size + size)
    return graph.take(drawn, 1 + matrix.size + pattern.rank[:size]), [graph.take(value, np.array(0))]
