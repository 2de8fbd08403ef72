"""A plan in the making: the density that is left, and the steps chosen so far."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ppl.analysis import density as terms_of
from ppl.analysis.absorb import Couplings
from ppl.analysis.conditionals import Conditional, Declined, Density
from ppl.analysis.conjugacy import conjugate, support_name
from ppl.analysis.effects import location_and_scale
from ppl.analysis.enumeration import enumerated, value_count
from ppl.analysis.jumps import jumps
from ppl.analysis.proposals import read_proposal
from ppl.analysis.scatter_matrices import wishart
from ppl.analysis.series_effects import Series, series_of
from ppl.analysis.unconstrain import transforms
from ppl.analysis.vector_effects import spread_of
from ppl.backend.plan import Step
from ppl.backend.samplers import Request
from ppl.backend.scheme import Block
from ppl.dsl.distributions.base import Distribution
from ppl.dsl.distributions.covariances import Covariance
from ppl.dsl.model import Statement
from ppl.errors import ModelError
from ppl.ir.foreign import externals
from ppl.ir.graph import Array, Node, variable
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import substitute

_MOST_ENUMERATED = 1024


def distribution(prior: Statement) -> Distribution:
    assert prior.dist is not None
    return prior.dist


def _in_support(prior: Statement) -> Node:
    node = variable(prior.name, prior.value.shape, distribution(prior).support.range())
    node.whole_range = prior.value.node.whole_range
    return node


class Planning:
    def __init__(self, statements: Mapping[str, Statement], requests: Sequence[Request]) -> None:
        self.statements, self.requests = statements, requests
        self.priors = {name: s for name, s in statements.items() if s.kind == "prior"}
        if not any(prior.value.size for prior in self.priors.values()):
            raise ModelError("The model has no unknowns to sample. Declare one with m.prior.")
        self.asked = {name: request for request in requests for name in request.names}
        self.unknowns = {name: _in_support(prior) for name, prior in self.priors.items()}
        self._ranged = ranged = {prior.value.node: self.unknowns[name] for name, prior in self.priors.items()}
        self.terms = terms_of.substituted(terms_of.terms(statements.values(), in_support=True), ranged)
        self.left = {name: None for name, node in self.unknowns.items() if node.size}
        self.density = Density()
        self.sweep: list[tuple[Conditional | Block, Step]] = []
        self.recovery: list[tuple[Conditional, Step]] = []
        self.spoilt: dict[str, str] = {}
        self.effects: list[str] = []
        self.bent: list[str] = []
        self.couplings = Couplings()
        self.integrals: set[str] = set()
        offers = {name: self.asked[name].sampler.proposal for name in self.left}
        self.proposals = {n: read_proposal(self.priors[n], offer) for n, offer in offers.items() if offer is not None}

    @property
    def reads_everything(self) -> bool:
        """Whether a step that the user wrote may read other unknowns, so that none may be integrated out."""
        read = (p.node.inputs - {name} for name, dist in self.proposals.items() for p in dist.parameters.values())
        return bool(self.asking("conditional")) or any(read)

    def in_support(self, nodes: Sequence[Node]) -> list[Node]:
        """Nodes of the model's own expressions, in `unknowns`."""
        return substitute(nodes, self._ranged)

    def asking(self, *methods: str) -> list[str]:
        return [name for name in self.left if self.asked[name].method in methods]

    def discrete(self, name: Hashable) -> bool:
        return self.unknowns[str(name)].whole_range is not None

    def size(self, names: Iterable[str]) -> int:
        return sum(self.unknowns[name].size for name in names)

    def addends(self) -> list[Node]:
        return [addend.weighted for addend in self.density.addends.values()]

    @cached_property
    def typical(self) -> dict[Hashable, Array]:
        """An arbitrary point, with no zeros or ties in it, on the declared scale."""
        free: dict[Hashable, Array] = {}
        for k, (name, node) in enumerate(self.unknowns.items()):
            values = 0.3 + 0.2 * np.sin(k + np.arange(node.size)).reshape(node.shape)
            free[name] = np.clip(np.ones(node.shape), *node.whole_range) if node.whole_range else values
        return {name: evaluate(t.value, free) for name, t in transforms(self.priors.values()).items()}

    @cached_property
    def bounding(self) -> dict[Hashable, str]:
        """Unknowns that move the support of another."""
        found: dict[Hashable, str] = {}
        for name in self.left:
            support = distribution(self.priors[name]).support
            found.update(dict.fromkeys(() if support.whole else support.inputs(), name))
        return found

    @cached_property
    def jumping(self) -> dict[Hashable, str]:
        return jumps(self.terms, self.typical)

    @cached_property
    def blind(self) -> dict[Hashable, str]:
        """Unknowns that reach a user's function which has no gradient, with its name."""
        found: dict[Hashable, str] = {}
        for routine, source in externals([term.density for term in self.terms]):
            found.update(dict.fromkeys(() if routine.grad else source.inputs, routine.name))
        for name in filter(found.__contains__, reversed(self.priors)):
            found.update(dict.fromkeys(distribution(self.priors[name]).support.inputs() - found.keys(), found[name]))
        return found

    def on_real_line(self, name: str) -> bool:
        free = not self.discrete(name) and name not in self.bounding
        return free and support_name(distribution(self.priors[name]).support) == "the real line"

    def enumerable(self, name: str) -> bool:
        return self.discrete(name) and value_count(self.unknowns[name]) <= _MOST_ENUMERATED

    @cached_property
    def series(self) -> dict[str, Series]:
        return {name: found for name, prior in self.priors.items() if (found := series_of(prior))}

    def effect_parents(self, exact: Iterable[str]) -> dict[str, set[Hashable]]:
        """Each group effect that is not among `exact`, with the unknowns in its prior."""
        names = set(self.asking("auto")) - set(exact) - self.blind.keys()
        pairs = {name: location_and_scale(self.priors[name]) for name in names}
        found = {name: {*pair[0].node.inputs, *pair[1].node.inputs} for name, pair in pairs.items() if pair}
        vectors = {name: spread_of(self.priors[name]) for name in names}
        found |= {name: self.series[name].parents for name in names & self.series.keys()}
        return found | {name: {*pair[0].inputs, *pair[1].matrix.inputs} for name, pair in vectors.items() if pair}

    def exact(self, name: str) -> Conditional | None:
        """The unknown's own conditional. If it has none, note what spoils it."""
        x, addends = self.unknowns[name], self.density.of(name)
        try:
            if name in self.bounding:
                raise Declined(f"it is a bound of {self.bounding[name]!r}")
            if isinstance(self.priors[name].dist, Covariance):
                return wishart(self.priors[name], self.statements, addends, self.in_support)
            if self.discrete(name):
                return enumerated(x, addends)
            return conjugate(self.priors[name], x, addends, asked=self.asked[name].method == "gibbs")
        except Declined as declined:
            reason = str(declined)
            integral = next(
                (a.source for a in addends if a.source in self.integrals and repr(a.source) in reason), None
            )
            self.spoilt.setdefault(name, f"{integral} is not conjugate in it" if integral else reason)
            return None

    def assign(self, step: Conditional | Block, reason: str) -> None:
        """Make it a step of the sweep."""
        method, family = ("gibbs", step.family) if isinstance(step, Conditional) else (step.method, None)
        if isinstance(step, Block) and step.settings.method in ("smc", "population"):
            method = step.settings.method
        elif method in ("enumerate", "conditional"):
            method, family = "gibbs", "Categorical" if method == "enumerate" else None
        self.sweep.append((step, Step(step.names, method, reason, family)))
        for name in step.names:
            self.left.pop(name, None)

    def integrate_out(self, draw: Conditional, reason: str) -> None:
        self.integrals.add(source := f"the integral over {', '.join(draw.names)}")
        self.density.replace(draw, source)
        self.recovery.append((draw, Step(draw.names, "gibbs", reason, draw.family)))
        for name in draw.names:
            del self.left[name]
