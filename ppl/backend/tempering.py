"""The path of densities that SMC follows: from one that can be drawn from, at power 0, to the posterior at 1."""

import operator
from collections.abc import Mapping, Sequence

import numpy as np

from ppl.analysis.conditionals import Conditional
from ppl.analysis.forward import drawn
from ppl.analysis.lower import Layout
from ppl.analysis.proposals import from_prior
from ppl.analysis.unconstrain import Transform
from ppl.analysis.wrap import wrap
from ppl.backend.planning import distribution
from ppl.backend.scheme import Scheme
from ppl.backend.spread import LARGEST_DENSE
from ppl.dsl.distributions.real import StudentT
from ppl.dsl.math import log
from ppl.errors import ModelError
from ppl.ir.foreign import packed
from ppl.ir.graph import Node, variable
from ppl.ir.rewrite import apply

POWER = variable(("power",), ())
_FREEDOM = 4.0


class Path:
    """An unknown starts from its prior. Those that cannot are `adrift`, and start from a Student-t, when free.

    Those have the inputs `centre`, `root` and `whitener`, the root's inverse. Both are triangular matrices, or for many
    values their diagonals. `declared` and `free` are the first density's addends, on those two scales.
    """

    def __init__(self, scheme: Scheme, transforms: Mapping[str, Transform]) -> None:
        moved = {name for step in scheme.sweep for name in step.names}
        self.draws: list[Conditional] = []
        self.adrift: dict[str, Node] = {}
        self.inputs = [POWER]
        self.declared: list[Node] = []
        self.free: list[Node] = []
        for term in (term for term in scheme.terms if term.statement.name in moved):
            prior, dist = term.statement, distribution(term.statement)
            if dist.drawable and all(p.node.inputs <= moved for p in dist.parameters.values()):
                self.draws.append(from_prior(prior, transforms))
                self.declared += term.addends()
                self.free.append(transforms[prior.name].log_jacobian)
            elif dist.support.whole:
                raise ModelError(f"smc starts from the prior, but that of {prior.name!r} cannot be drawn from alone.")
            else:
                self.adrift[prior.name] = prior.value.node
        if self.adrift:
            self._set_adrift()

    def _set_adrift(self) -> None:
        layout, x = Layout.of(self.adrift), wrap(packed(list(self.adrift.values())))
        dense = x.size <= LARGEST_DENSE
        shapes = {"centre": x.shape, "root": x.shape * (1 + dense), "whitener": x.shape * (1 + dense)}
        self.inputs += [variable((part,), shape) for part, shape in shapes.items()]
        centre, root, whitener = map(wrap, self.inputs[1:])
        times, scores = operator.matmul if dense else operator.mul, StudentT(_FREEDOM)
        draw = Conditional(tuple(self.adrift), "prior")
        value = centre + times(root, wrap(drawn(draw, scores, x)))
        draw.values.update({name: value[layout.part(name)].reshape(layout.shapes[name]).node for name in self.adrift})
        self.draws.insert(0, draw)
        diagonal = root[np.diag_indices(x.size)] if dense else root
        self.free.append((scores.formula(times(whitener, x - centre)) - log(diagonal)).node)


def mixed(first: Sequence[Node], last: Sequence[Node]) -> list[Node]:
    rest = apply("subtract", 1.0, POWER)
    return [*(apply("multiply", rest, node) for node in first), *(apply("multiply", POWER, node) for node in last)]
