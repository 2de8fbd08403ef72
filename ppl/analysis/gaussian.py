"""The joint conditional of a Gaussian block, and the density with the block integrated out.

With u = centre + v the log density is -(v'Qv + 2 b'v + c) / 2. The centre is a solution at typical values of
the other unknowns, with weights that suit the data, which keeps b and c of the size of residuals.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from ppl.analysis import sparsity
from ppl.analysis.compress import compress, split
from ppl.analysis.conditionals import Addend, Conditional, Declined
from ppl.analysis.conditioning import Shear, fitted_weights, sheared
from ppl.analysis.elimination import by_elimination
from ppl.analysis.least_squares import COLLINEAR, Point, Problem, as_sparse, stacked
from ppl.analysis.lower import Layout
from ppl.analysis.normal_equations import log_density
from ppl.analysis.propriety import check_proper
from ppl.analysis.quadratic import Form, expanded, read_form
from ppl.analysis.rotation import by_rotation
from ppl.analysis.sparsity import Pattern
from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import ONE, add_all, apply, substitute

_LARGEST_DENSE = 1500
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
    draw.marginal.append(constant(0.5 * size * math.log(2 * math.pi)))

    noise, first = draw.noise("normal", (size,)), forms[0]
    if pattern is None:
        step, integral = by_rotation(forms, whitener, lambda f: boost(f) * float(evaluate(f.scale, typical)), noise)
    else:
        pattern = _pattern([form for form in forms if form.squared], size, math.inf, False) if shears else pattern
        assert pattern is not None
        step, integral = by_elimination(forms, pattern, noise)
    if all(form.squared and _plain(form) and form.offset.known and form.scale == first.scale for form in forms):
        # The centre is then the solution at every scale. In this form the scale may itself be conjugate.
        log_determinant = -2 * np.linalg.slogdet(whitener)[1] if pattern is None else problem.log_determinant
        log_determinant -= size * math.log(boost(first) * evaluate(first.scale, typical))
        integral = [apply("multiply", -0.5 * size, apply("log", first.scale)), constant(-0.5 * log_determinant)]
        integral += map(log_density, forms)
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
