"""Draw an unknown that no data depends on straight from its prior, with the family's own `draw`."""

from ppl.analysis.conditionals import Conditional
from ppl.analysis.wrap import wrap
from ppl.dsl.distributions.base import Distribution
from ppl.dsl.distributions.noise import NamedNoise, NoiseKind
from ppl.dsl.expression import Expr
from ppl.dsl.model import Statement
from ppl.ir.graph import Node
from ppl.ir.rewrite import broadcast


class _Inputs(NamedNoise):
    """Noises as inputs for the sampler to fill."""

    def __init__(self, draw: Conditional, value: Expr) -> None:
        self._draw, self.shape = draw, value.shape

    def named(self, kind: NoiseKind, *parameters: Expr) -> Expr:
        return wrap(self._draw.noise(kind, self.shape, *(parameter.node for parameter in parameters)))


def drawn(draw: Conditional, dist: Distribution, like: Expr) -> Node:
    """A value of `dist`, over noises that `draw` is given."""
    return broadcast(dist.draw(_Inputs(draw, like)).node, like.shape)


def forward(prior: Statement) -> Conditional:
    """Unlike other conditionals, its value is on the declared scale."""
    assert prior.dist is not None
    draw = Conditional((prior.name,), type(prior.dist).__name__)
    draw.values[prior.name] = drawn(draw, prior.dist, prior.value)
    return draw
