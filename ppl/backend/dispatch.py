"""The planner: decide from a model's structure how each unknown is sampled. docs/planner.md gives the rules."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ppl.analysis import density as terms_of
from ppl.analysis.conditionals import Conditional, Declined, Density
from ppl.analysis.conjugacy import conjugate, support_name
from ppl.analysis.effects import location_and_scale
from ppl.analysis.enumeration import enumerated, value_count
from ppl.analysis.forward import can_draw, forward
from ppl.analysis.gaussian import TooCostly, gaussian, translation
from ppl.analysis.jumps import jumps
from ppl.analysis.quadratic import gaussian_unknowns
from ppl.analysis.unconstrain import transforms
from ppl.backend.plan import Plan, Step
from ppl.backend.samplers import Request
from ppl.backend.scheme import Block, Scheme
from ppl.dsl.distributions.base import Distribution
from ppl.dsl.expression import as_expr
from ppl.dsl.model import Statement
from ppl.errors import ModelError
from ppl.ir.graph import Array, Node, variable
from ppl.ir.interpret import evaluate

# Summing out multiplies the cost of every gradient by the number of values.
_MOST_SUMMED = 16
_MOST_ENUMERATED = 1024
# A Gaussian block may take this many multiplications for each of a gradient's. Few remaining unknowns need
# few evaluations a draw, so each may cost more.
_EFFORT, _EFFORT_WHEN_FEW, _FEW = 2, 12, 20
_SMALLEST_FACTOR = 30
_LARGEST_SLICED = 8


def dispatch(statements: Mapping[str, Statement], requests: Sequence[Request]) -> Scheme:
    return _Planner(statements, requests).scheme()


def _dist(prior: Statement) -> Distribution:
    assert prior.dist is not None
    return prior.dist


def _in_support(prior: Statement) -> Node:
    node = variable(prior.name, prior.value.shape, _dist(prior).support.range())
    node.whole_range = prior.value.node.whole_range
    return node


class _Planner:
    def __init__(self, statements: Mapping[str, Statement], requests: Sequence[Request]) -> None:
        self.statements, self.requests = statements, requests
        self.priors = {name: s for name, s in statements.items() if s.kind == "prior"}
        if not any(prior.value.size for prior in self.priors.values()):
            raise ModelError("The model has no unknowns to sample. Declare one with m.prior.")
        self.asked = {name: request for request in requests for name in request.names}
        self.unknowns = {name: _in_support(prior) for name, prior in self.priors.items()}
        ranged = {prior.value.node: self.unknowns[name] for name, prior in self.priors.items()}
        self.terms = terms_of.substituted(terms_of.terms(statements.values(), in_support=True), ranged)
        self.left = {name: None for name, node in self.unknowns.items() if node.size}
        self.density = Density()
        self.sweep: list[tuple[Conditional | Block, Step]] = []
        self.recovery: list[tuple[Conditional, Step]] = []
        self.spoilt: dict[str, str] = {}
        self.effects: list[str] = []
        self.integrals: set[str] = set()

    def scheme(self) -> Scheme:
        barren = self._draw_forward()
        for term in self.terms:
            if term.statement.name not in barren:
                self.density.add(term.addends(), term.statement.name)
        self._check_supports()
        pinned = [*self._sum_out(), *self._left("gibbs")]
        beside_gibbs = self.density.neighbours(*pinned)
        crossed = self._collapse_gaussian([name for name in self._left("auto") if name not in beside_gibbs])
        self._collapse_leaves({*beside_gibbs, *crossed, *self.density.neighbours(*crossed)})
        self._gibbs_steps([name for name in self._left("auto", "gibbs") if name in pinned or name in beside_gibbs])
        if crossed:
            self._gibbs_by_factor(crossed)
        self._remainder()

        if len(self.sweep) == 1 and isinstance(only := self.sweep[0][0], Conditional):
            self.recovery.append((only, self.sweep.pop()[1]))
        self.recovery.reverse()
        steps = [step for _, step in [*self.sweep, *self.recovery]]
        if not self.sweep:
            steps[0] = _with_reason(
                steps[0], "Every conditional is exact, so the draws are independent, with no warm-up."
            )
        empty = tuple(name for name, node in self.unknowns.items() if not node.size)
        return Scheme(
            Plan((*steps, *([Step(empty, "gibbs", "Empty.")] if empty else []))),
            self.unknowns,
            [term for term in self.terms if term.statement.name not in barren],
            self._addends(),
            [step for step, _ in self.sweep],
            [step for step, _ in self.recovery],
            frozenset(barren),
            frozenset(self.effects),
        )

    # What the rules share

    def _left(self, *methods: str) -> list[str]:
        return [name for name in self.left if self.asked[name].method in methods]

    def _discrete(self, name: Hashable) -> bool:
        return self.unknowns[str(name)].whole_range is not None

    def _size(self, names: Iterable[str]) -> int:
        return sum(self.unknowns[name].size for name in names)

    def _addends(self) -> list[Node]:
        return [addend.weighted for addend in self.density.addends.values()]

    @cached_property
    def _typical(self) -> dict[Hashable, Array]:
        """An arbitrary point, with no zeros or ties in it, on the declared scale."""
        free: dict[Hashable, Array] = {}
        for k, (name, node) in enumerate(self.unknowns.items()):
            values = 0.3 + 0.2 * np.sin(k + np.arange(node.size)).reshape(node.shape)
            free[name] = np.clip(np.ones(node.shape), *node.whole_range) if node.whole_range else values
        return {name: evaluate(t.value, free) for name, t in transforms(self.priors.values()).items()}

    @cached_property
    def _bounding(self) -> dict[Hashable, str]:
        """Unknowns that move the support of another."""
        found = {}
        for name in self.left:
            support = _dist(self.priors[name]).support
            for bound in (support.lower, support.upper) if not support.whole else ():
                found.update(dict.fromkeys(as_expr(0.0 if bound is None else bound).node.inputs, name))
        return found

    @cached_property
    def _jumps(self) -> dict[Hashable, str]:
        return jumps(self.terms, self._typical)

    def _exact(self, name: str) -> Conditional | None:
        """The unknown's own conditional. If it has none, note what spoils it."""
        x, addends = self.unknowns[name], self.density.of(name)
        try:
            if name in self._bounding:
                raise Declined(f"it is a bound of {self._bounding[name]!r}")
            return enumerated(x, addends) if self._discrete(name) else conjugate(self.priors[name], x, addends)
        except Declined as declined:
            reason = str(declined)
            integral = next(
                (a.source for a in addends if a.source in self.integrals and repr(a.source) in reason), None
            )
            self.spoilt.setdefault(name, f"{integral} is not conjugate in it" if integral else reason)
            return None

    def _assign(self, step: Conditional | Block, reason: str) -> None:
        """Make it a step of the sweep."""
        method, family = ("gibbs", step.family) if isinstance(step, Conditional) else (step.method, None)
        if method == "enumerate":
            method, family = "gibbs", "Categorical"
        self.sweep.append((step, Step(step.names, method, reason, family)))
        for name in step.names:
            self.left.pop(name, None)

    def _integrate_out(self, draw: Conditional, reason: str) -> None:
        self.integrals.add(source := f"the integral over {', '.join(draw.names)}")
        self.density.replace(draw.names, draw.marginal, source)
        self.recovery.append((draw, Step(draw.names, "gibbs", reason, draw.family)))
        for name in draw.names:
            del self.left[name]

    # The rules, in order

    def _draw_forward(self) -> list[str]:
        read: set[Hashable] = set()
        barren = []
        for term in reversed(self.terms):
            s = term.statement
            free = s.name in self.left and self.asked[s.name].method in ("auto", "gibbs") and s.name not in read
            if free and can_draw(_dist(s)) and not terms_of.may_be_undefined(term):
                reason = "No data depend on it, so it is drawn from its prior."
                self.recovery.append((draw := forward(s), Step((s.name,), "gibbs", reason, draw.family)))
                barren.append(s.name)
                del self.left[s.name]
            else:
                parts = _dist(s).parameters.values() if s.dist else [s.value]
                read.update(*(part.node.inputs for part in parts))
        return barren

    def _check_supports(self) -> None:
        for name in self.left:
            support = _dist(self.priors[name]).support
            if support.whole and support.total is not None:
                raise ModelError(f"{name!r} is a vector of counts with a fixed total, which can only be observed.")

    def _sum_out(self) -> list[str]:
        """Returns the discrete unknowns that are left for Gibbs steps of their own."""
        stepped = []
        nested: dict[Hashable, float] = {}
        beside_gibbs = self.density.neighbours(*self._left("gibbs"))
        for name in filter(self._discrete, reversed(self._left("auto"))):
            if draw := self._exact(name):
                # Sums nest, so one over an unknown that meets an earlier sum costs their product.
                cost = value_count(self.unknowns[name]) * nested.get(name, 1)
                neighbours = self.density.neighbours(name)
                if not neighbours or (cost <= _MOST_SUMMED and name not in beside_gibbs):
                    nested.update({other: max(cost, nested.get(other, 1)) for other in neighbours})
                    self._integrate_out(draw, "Its elements are independent, so it is summed out and then drawn.")
                else:
                    stepped.append(name)
        return stepped

    def _gaussian(self, names: Sequence[str], effort: float) -> Conditional:
        unknowns = {name: self.unknowns[name] for name in names}
        return gaussian(unknowns, self.density.of(*names), self._typical, effort)

    def _gaussian_unknowns(self, names: Iterable[str]) -> list[str]:
        sizes = {
            name: self.unknowns[name].size
            for name in names
            if not self._discrete(name)
            and name not in self._bounding
            and support_name(_dist(self.priors[name]).support) == "the real line"
        }
        chosen, spoilt = gaussian_unknowns(self.density.of(*sizes), sizes)
        self.spoilt = spoilt | self.spoilt
        return chosen

    def _effect_parents(self, exact: Iterable[str]) -> dict[str, set[Hashable]]:
        """Each group effect that is not among `exact`, with the unknowns in its prior."""
        pairs = {name: location_and_scale(self.priors[name]) for name in set(self._left("auto")) - set(exact)}
        return {name: {*pair[0].node.inputs, *pair[1].node.inputs} for name, pair in pairs.items() if pair}

    def _collapse_gaussian(self, names: Sequence[str]) -> list[str]:
        """Returns a block that is too costly to integrate out, but can be drawn factor by factor."""
        block = self._gaussian_unknowns(names)
        # The mean of a non-Gaussian effect has to move with it.
        while tied := set(block) & set().union(*self._effect_parents(block).values()):
            self.spoilt.update(dict.fromkeys(tied, "it moves with the group effects that depend on it"))
            block = [name for name in block if name not in tied]
        if not block:
            return []
        try:
            draw = self._gaussian(
                block, _EFFORT_WHEN_FEW if self._size(self.left) - self._size(block) <= _FEW else _EFFORT
            )
        except Declined as declined:
            self.spoilt.update(dict.fromkeys(block, f"as a Gaussian block, {declined}"))
            factors = [name for name in block if self.unknowns[name].size >= _SMALLEST_FACTOR]
            return block if isinstance(declined, TooCostly) and len(factors) > 1 else []
        others = " while the rest is sampled" if len(block) < len(self.left) else ""
        self._integrate_out(
            draw, f"Jointly Gaussian ({self._size(block):,} values): integrated out{others}, then drawn exactly."
        )
        return []

    def _collapse_leaves(self, kept: set[Hashable]) -> None:
        parents = self._effect_parents(())
        for name in reversed(self._left("auto")):
            if self._discrete(name) or name in kept:
                continue
            if any(name in of for effect, of in parents.items() if effect in self.left):
                self.spoilt.setdefault(name, "it moves with the group effects that depend on it")
            elif draw := self._exact(name):
                self._integrate_out(draw, "Conjugate, with independent elements: integrated out, then drawn exactly.")

    def _gibbs_steps(self, names: Sequence[str]) -> None:
        names = list(names)
        while block := self._gaussian_unknowns(names):
            names = [name for name in names if name not in block]
            try:
                self._assign(self._gaussian(block, 10 * _EFFORT_WHEN_FEW), "Jointly Gaussian given the rest.")
            except Declined as declined:
                self.spoilt.update(dict.fromkeys(block, f"as a Gaussian block, {declined}"))
                self._each_alone(block)
        self._each_alone(names)

    def _each_alone(self, names: Iterable[str]) -> None:
        for name in names:
            if draw := self._exact(name):
                how = "Every value is tried" if self._discrete(name) else "Conjugate"
                self._assign(draw, f"{how}, and its elements are independent given the rest.")
            elif self.asked[name].method == "gibbs" and self.asked[name].insistent and not self._enumerable(name):
                raise ModelError(f"{name!r} has no exact conditional for Gibbs to draw from: {self.spoilt[name]}.")

    def _enumerable(self, name: str) -> bool:
        return self._discrete(name) and value_count(self.unknowns[name]) <= _MOST_ENUMERATED

    def _gibbs_by_factor(self, block: Sequence[str]) -> None:
        """Each factor goes with the shared effects. Its scales move while it is integrated out; then it is drawn."""
        factors = sorted(
            (n for n in block if self.unknowns[n].size >= _SMALLEST_FACTOR), key=lambda n: self.unknowns[n].size
        )
        try:
            parts = [[name for name in block if name == factor or name not in factors] for factor in factors]
            draws = [self._gaussian(part, 10 * _EFFORT_WHEN_FEW) for part in parts]
            large, shared = ({n: self.unknowns[n] for n in block if (n in factors) == side} for side in (True, False))
            shift = translation(large, shared, self.density.of(*block), self._typical, 10 * _EFFORT_WHEN_FEW)
        except Declined:
            return
        for factor, draw in zip(factors, draws, strict=True):
            own = self.density.neighbours(factor)
            if factor != factors[-1]:
                own -= self.density.neighbours(factors[-1])
            scales = [n for n in self._left("auto") if n in own and n not in block and not self._discrete(n)]
            scales = [name for name in scales if name not in self._jumps]
            if scales:
                replaced = {id(addend) for addend in self.density.of(*draw.names)}
                others = [a.weighted for a in self.density.addends.values() if id(a) not in replaced]
                step = Block(tuple(scales), "nuts", [*others, *draw.marginal], smooth=True, choose=True)
                self._assign(step, f"Sampled with {', '.join(draw.names)} integrated out.")
            self._assign(draw, "One of several crossed factors, drawn jointly with the effects that they share.")
        self._assign(shift, "The factors' means, drawn jointly.")

    def _remainder(self) -> None:
        for name in [name for name in self.left if self._discrete(name)]:
            self._discrete_step(name)
        for request in self.requests:
            names = tuple(name for name in request.names if name in self.left)
            if names and request.method not in ("auto", "gibbs"):
                smooth = request.method == "nuts" or not self._jumps.keys() & names
                self._assign(
                    Block(names, request.method, self._addends(), smooth, request.settings), "Asked for by method=."
                )
        rough = tuple(name for name in self.left if name in self._jumps)
        if rough and self._size(rough) <= _LARGEST_SLICED:
            causes = "\n".join(
                f"{self._jumps[name]!r} jumps as {name} moves, which a gradient cannot see." for name in rough
            )
            self._assign(Block(rough, "slice", self._addends(), smooth=False), causes)
        if names := tuple(self.left):
            parents = self._effect_parents(())
            self.effects = [name for name in names if name in parents and parents[name] <= set(names)]
            reasons = [f"{self._size(names):,} left. Warm-up picks the metric, and a cheaper kernel if one wins."]
            if self.effects:
                reasons.append(
                    f"Standardised by their approximate conditionals, against funnels: {', '.join(self.effects)}."
                )
            for cause in dict.fromkeys(self.spoilt[name] for name in names if name in self.spoilt):
                reasons.append(
                    f"No Gibbs step for {', '.join(n for n in names if self.spoilt.get(n) == cause)}: {cause}."
                )
            self._assign(Block(names, "nuts", self._addends(), smooth=True, choose=True), "\n".join(reasons))

    def _discrete_step(self, name: str) -> None:
        method = self.asked[name].method
        if method in ("nuts", "slice"):
            raise ModelError(
                f"{name!r} is discrete, and {method} moves only continuous unknowns. "
                "Name the continuous ones in a dict, or use method='auto'."
            )
        why = "Asked for by method=." if method == "metropolis" else f"One element at a time: {self.spoilt.get(name)}."
        kind = "enumerate" if method != "metropolis" and self._enumerable(name) else "metropolis"
        self._assign(Block((name,), kind, self._addends(), smooth=False), why)


def _with_reason(step: Step, sentence: str) -> Step:
    return Step(step.variables, step.method, f"{step.reason}\n{sentence}", step.conditional)
