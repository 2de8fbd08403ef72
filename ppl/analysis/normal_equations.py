"""The parts of -(v'Qv + 2 b'v + c) / 2 that a Gaussian block's forms add up to, as graphs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ppl.analysis.quadratic import Form, monomial, product
from ppl.analysis.unroll import element
from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import add_all, apply, broadcast, move

_FEW_COLUMNS = 8


def log_density(form: Form) -> Node:
    """The form's share of the log density at v = 0."""
    rows = apply("multiply", -0.5, apply("square", form.offset)) if form.squared else form.offset
    return apply("multiply", form.scale, graph.reduce("sum", product([constant(form.data), form.varying, rows]), [0]))


def _slopes(form: Form) -> Node:
    """For each row, the derivative of minus its log density in the form, at the centre, without `scale`."""
    return product([constant(form.data), form.varying, form.offset if form.squared else constant(-1.0)])


class Sums:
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

    def at(self, offsets: Array) -> Node:
        parts = {scale: values[offsets] for scale, values in self.known.items()}
        known = [apply("multiply", scale, constant(values)) for scale, values in parts.items() if values.any()]
        others = [graph.take(add_all(self.others), offsets)] if self.others else []
        return broadcast(add_all([*known, *others]), offsets.shape)
