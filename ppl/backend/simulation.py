"""Draw new values, in compiled code, once for each of some draws of the unknowns."""

from collections.abc import Hashable, Mapping

import numpy as np

from ppl.analysis.absorb import Couplings
from ppl.analysis.conditionals import Conditional
from ppl.analysis.forward import drawn
from ppl.analysis.lower import Layout
from ppl.backend import build
from ppl.backend.assemble import Target
from ppl.backend.job import Settings, check_memory
from ppl.backend.plan import Plan
from ppl.backend.rows import map_rows
from ppl.backend.run import working
from ppl.backend.scheme import Scheme
from ppl.dsl.axes import PLAIN, Axes
from ppl.dsl.distributions.base import Distribution
from ppl.dsl.expression import Expr, call
from ppl.dsl.math import maximum, minimum, where
from ppl.dsl.model import Statement
from ppl.errors import ModelError
from ppl.ir.graph import Array, Node, Shape, variable

_PURPOSE = 5


class Simulation:
    """Expressions of the unknowns `given` and of what `draw` adds. Each is computed from the same random numbers."""

    def __init__(self, given: Mapping[str, Statement], owner: object) -> None:
        self.given, self._owner, self._noises = given, owner, Conditional((), "simulation")

    def draw(self, dist: Distribution, shape: Shape, axes: Axes) -> Expr:
        """NaN where the parameters make no distribution."""
        if not dist.drawable:
            raise ModelError(f"{dist} cannot be drawn from" + ("" if dist.proper else ", since it is not normalised"))
        plain = (PLAIN,) * len(shape)
        value = Expr("noise", drawn(self._noises, dist, Expr("noise", variable(("shape",), shape), plain)), plain)
        if dist.support.whole:
            # Spelt so that it is known to be whole and in range, as an index must be.
            lowest, highest = dist.support.range()
            value = minimum(maximum(call("floor", value), lowest), highest)
        elif dist.parameter_tests():
            value = where(dist.is_defined()[..., *[None] * dist.event_rank], value, np.nan)
        return Expr("noise", value.node, axes, owner=self._owner)

    def inputs(self, node: Node) -> frozenset[Hashable]:
        """What running it reads."""
        noises = self._noises.noises if node.inputs - self.given.keys() else ()
        return node.inputs.union(*(parameter.inputs for noise in noises for parameter in noise.parameters))

    def run(self, node: Node, what: str, trace: Array, settings: Settings) -> Array:
        """(chain, draw, element), from a `trace` of the given unknowns."""
        chains, draws, _ = trace.shape
        check_memory(
            chains * draws * node.size, f"The draws of {what}", "Ask for fewer rows at a time, or use fit.thin."
        )
        if not node.size:
            return np.empty((chains, draws, 0))
        unknowns = {name: prior.value.node for name, prior in self.given.items()}
        if unknowns and node.inputs <= unknowns.keys():
            return map_rows(build.compiled(build.values_program(Layout.of(unknowns), [node]))[0], trace)
        steps = [Conditional(tuple(unknowns), "given")], [self._noises]
        scheme = Scheme(
            Plan(()), unknowns, (), (), *steps, frozenset(unknowns), frozenset(), Couplings(), frozenset(), None, {}
        )
        with working(Target(self.given, scheme, [node]), settings) as job:
            runs = job.chains(trace[:, 0], settings.generators(chains, _PURPOSE))
            job.populate(runs, draws)
            job.expect(draws)
            runs.place(trace)
            return runs.recover()
