"""Call a user's function once, on stand-ins for its arguments, and keep what it did."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from ppl.dsl.axes import Axes
from ppl.dsl.expression import TRACED, Expr, replay
from ppl.ir import graph
from ppl.ir.graph import ANY_VALUE, Range, Shape


def stand_in(shape: Shape, axes: Axes, within: Range = ANY_VALUE) -> Expr:
    """It combines with the expressions of any model."""
    return Expr("traced", graph.variable(("traced", os.urandom(8)), shape, within), axes, owner=TRACED)


@dataclass(frozen=True, eq=False)
class Traced:
    """`results` in terms of the stand-ins `inputs` and of the expressions that the function `captured` from outside.

    An operation takes those as its last arguments, so that new data reach them and the checks see them.
    """

    inputs: Sequence[Expr]
    captured: Sequence[Expr]
    results: Sequence[Expr]

    @staticmethod
    def of(inputs: Sequence[Expr], results: Sequence[Expr]) -> "Traced":
        inner, captured = set(map(id, inputs)), {}
        names = {x.node.detail for x in inputs}
        for x in graph.walk(
            results, lambda x: x.owner is None or ("name" in x.detail and x.node.inputs.isdisjoint(names))
        ):
            if any(id(arg) in inner for arg in x.args):
                inner.add(id(x))
                captured.update({id(arg): arg for arg in x.args if id(arg) not in inner})
        captured.update({id(x): x for x in results if id(x) not in inner})
        return Traced(inputs, list(captured.values()), results)

    def again(self, inputs: Sequence[Expr], captured: Sequence[Expr]) -> list[Expr]:
        """The results for other stand-ins, which may have other shapes."""
        done = {id(old): new for old, new in zip([*self.inputs, *self.captured], [*inputs, *captured], strict=True)}
        return [replay(x, lambda leaf: leaf, done) for x in self.results]
