"""Keep a Gaussian block accurate when its scales are far from 1, or its columns nearly collinear."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.analysis.least_squares import Point, Problem
from ppl.analysis.lower import Layout
from ppl.analysis.quadratic import Columns, Form, parse
from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import apply

_MOST_ROUNDS, _MOST_SHEARS = 8, 12
_ENOUGH_CURVATURE, _LARGEST_MISFIT = 1e-7, 1e3

Boost = Callable[[Form], float]


def _scaled_by(form: Form) -> frozenset[Hashable]:
    return form.scale.inputs | form.varying.inputs


def fitted_weights(squares: Sequence[Form], addends: Sequence[Node], layout: Layout, typical: Point) -> Boost:
    """What to multiply each unknown weight by, so that its residuals are of about unit size.

    The other unknowns' typical values know nothing of the data's units, and a centre that is k standard
    deviations out costs k^2 rounding errors. Rows are counted in `addends`, which are not compressed.
    """
    groups: dict[frozenset[Hashable], list[Node]] = defaultdict(list)
    for node in addends:
        outside, _, squared = parse(node, layout.starts.keys())
        if squared and (key := frozenset().union(*(part.inputs for part in outside))):
            groups[key].append(node)
    rows = {key: sum(node.size for node in nodes) for key, nodes in groups.items()}
    boosts: dict[frozenset[Hashable], float] = {}

    def boost(form: Form) -> float:
        return boosts.get(_scaled_by(form), 1.0)

    def can_be_met(key: frozenset[Hashable]) -> bool:
        read = [c.indices.ravel() for form in squares if _scaled_by(form) == key for c in form.columns]
        return not read or rows[key] <= int(np.count_nonzero(np.bincount(np.concatenate(read))))

    def misfits(centre: Array) -> dict[frozenset[Hashable], float]:
        point = {**typical, **{name: centre[layout.part(name)].reshape(shape) for name, shape in layout.shapes.items()}}
        return {key: -2 * sum(float(evaluate(n, point).sum()) for n in nodes) for key, nodes in groups.items()}

    # Rows that the block can meet exactly, as those of a prior, would gain weight without end.
    soft = [key for key in groups if can_be_met(key)]
    centre = None
    for _ in range(_MOST_ROUNDS if groups else 0):
        problem = Problem.at(squares, layout.size, typical, boost)
        before, centre = centre, problem.solution
        moved = np.inf if before is None else np.square(problem.scaled @ ((centre - before) / problem.scales)).sum()
        if moved < 0.1 * min(rows.values()):
            break
        for key, misfit in misfits(centre).items():
            if misfit > 0:
                boosts[key] = min(rows[key] / misfit, 1.0 if key in soft else 1e24)
    # A scale's own prior may keep it far below the noise. Unless the data object strongly, allow for that.
    if len(soft) < len(groups) and (eased := {key: boosts.pop(key) for key in soft if boosts.get(key, 1) < 1e-4}):
        after = misfits(Problem.at(squares, layout.size, typical, boost).solution)
        if any(boosts[key] * after[key] > _LARGEST_MISFIT * rows[key] for key in boosts if key not in soft):
            boosts.update(eased)
    return boost


@dataclass(frozen=True)
class Shear:
    """The change of variables u = w + direction * w[pivot]. `direction[pivot]` is 0, so volumes are kept."""

    pivot: int
    direction: Array

    def of_form(self, form: Form) -> Form:
        return replace(form, columns=[self._of_columns(c) for c in form.columns])

    def _of_columns(self, c: Columns) -> Columns:
        at_pivot = c.indices == self.pivot
        terms = c.coefficients * (self.direction[c.indices] + at_pivot)
        if not terms.any():
            return c
        total = terms.sum(axis=1, keepdims=True)
        total[np.abs(total) < 1e-15 * np.abs(terms).sum(axis=1, keepdims=True)] = 0
        indices = np.hstack([c.indices, np.full(total.shape, self.pivot)])
        return Columns(np.hstack([c.coefficients * ~at_pivot, total]), indices, c.factor)

    def undone(self, w: Node) -> Node:
        return apply("add", w, apply("multiply", constant(self.direction), graph.take(w, np.array(self.pivot))))


def sheared(forms: list[Form], size: int, typical: Point, boost: Boost) -> tuple[list[Form], list[Shear], Problem]:
    """Give each weak direction a coordinate of its own, as centring a predictor does.

    What cancels along it then does so once, row by row, rather than in Q, where the loss is squared.
    """

    def problem_of(forms: list[Form]) -> Problem:
        return Problem.at([form for form in forms if form.squared], size, typical, boost)

    # A factor that differs by row and column leaves nothing to add up in advance.
    movable = np.ones(size, bool)
    for c in (c for form in forms for c in form.columns if c.factor.shape):
        movable[c.indices] = False
    problem, shears = problem_of(forms), list[Shear]()
    best = forms, shears, problem
    while problem.curvature < _ENOUGH_CURVATURE and len(shears) < _MOST_SHEARS:
        weakest = problem.weakest * movable
        pivot = int(np.abs(weakest).argmax())
        if abs(weakest[pivot]) < 0.1 * np.abs(problem.weakest).max():
            break
        direction = weakest * problem.scales / (weakest[pivot] * problem.scales[pivot])
        direction[pivot] = 0
        shears = [*shears, Shear(pivot, direction)]
        forms = [shears[-1].of_form(form) for form in forms]
        problem = problem_of(forms)
        if problem.curvature > 10 * best[2].curvature:
            best = forms, shears, problem
    return best
