"""The path of densities that SMC follows: from one that can be drawn from, at power 0, to the posterior at 1."""

from collections.abc import Mapping, Sequence

from ppl.analysis.conditionals import Conditional
from ppl.analysis.forward import can_draw, drawn
from ppl.analysis.proposals import from_prior
from ppl.analysis.unconstrain import Transform
from ppl.backend.planning import distribution
from ppl.backend.scheme import Scheme
from ppl.dsl.axes import PLAIN
from ppl.dsl.distributions.real import StudentT
from ppl.dsl.expression import Expr
from ppl.dsl.model import Statement
from ppl.errors import ModelError
from ppl.ir.graph import Node, variable
from ppl.ir.rewrite import apply, broadcast

POWER = variable(("power",), ())
_FREEDOM = 4.0


class Path:
    """An unknown starts from its prior. If it is `adrift`, it cannot, and starts from a Student-t on the free scale.

    That has the inputs ("centre", name) and ("width", name). `declared` and `free` are the first density's addends.
    """

    def __init__(self, priors: Mapping[str, Statement], scheme: Scheme, transforms: Mapping[str, Transform]) -> None:
        moved = {name for step in scheme.sweep for name in step.names}
        self.draws: list[Conditional] = []
        self.adrift: list[str] = []
        self.inputs = [POWER]
        self.declared: list[Node] = []
        self.free: list[Node] = []
        for term in (term for term in scheme.terms if term.statement.name in moved):
            prior, dist = term.statement, distribution(term.statement)
            if can_draw(dist) and all(p.node.inputs <= moved for p in dist.parameters.values()):
                self.draws.append(from_prior(prior, transforms))
                self.declared += term.addends()
                self.free.append(transforms[prior.name].log_jacobian)
            elif dist.support.whole:
                raise ModelError(f"smc starts from the prior, but that of {prior.name!r} cannot be drawn from alone.")
            else:
                self._set_adrift(priors[prior.name])

    def _set_adrift(self, prior: Statement) -> None:
        x = prior.value
        slots = [variable((part, prior.name), x.shape) for part in ("centre", "width")]
        dist = StudentT(_FREEDOM, *(Expr("noise", slot, (PLAIN,) * x.ndim) for slot in slots))
        draw = Conditional((prior.name,), "prior")
        draw.values[prior.name] = drawn(draw, dist, x)
        self.draws.append(draw)
        self.adrift.append(prior.name)
        self.inputs += slots
        self.free.append(broadcast(dist.formula(x).node, x.shape))


def mixed(first: Sequence[Node], last: Sequence[Node]) -> list[Node]:
    rest = apply("subtract", 1.0, POWER)
    return [*(apply("multiply", rest, node) for node in first), *(apply("multiply", POWER, node) for node in last)]
