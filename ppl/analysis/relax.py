"""Plan a zero-sum vector as what it is: independent normal values, less their mean.

Those can join a Gaussian block or be standardised, which a vector that is tied to a plane cannot.
"""

from collections.abc import Container, Mapping
from dataclasses import replace

from ppl.dsl.distributions.real import Normal
from ppl.dsl.distributions.vectors import ZeroSumNormal
from ppl.dsl.expression import Expr, replay
from ppl.dsl.model import Statement
from ppl.ir.graph import Node


def relaxed(statements: Mapping[str, Statement], names: Container[str]) -> tuple[dict[str, Statement], dict[str, Node]]:
    """The statements with each such unknown among `names` set free, and its declared value in terms of that."""
    found: dict[str, Statement] = {}
    centred: dict[str, Node] = {}
    done: dict[int, Expr] = {}

    def again(x: Expr) -> Expr:
        return x if x.node.inputs.isdisjoint(centred) else replay(x, lambda leaf: leaf, done)

    for name, s in statements.items():
        found[name] = s = replace(s, dist=s.dist and s.dist.replaced(again), value=again(s.value)) if centred else s
        if s.kind == "prior" and type(s.dist) is ZeroSumNormal and name in names:
            found[name] = replace(s, dist=Normal(0.0, s.dist["sd"]))
            done[id(s.value)] = s.value - s.value.mean(-1, keepdims=True)
            centred[name] = done[id(s.value)].node
    return found, centred
