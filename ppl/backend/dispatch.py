"""The planner: decide from a model's structure how each unknown is sampled. docs/planner.md gives the rules."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from ppl.analysis import density as terms_of
from ppl.analysis.conditionals import Conditional, Declined
from ppl.analysis.enumeration import value_count
from ppl.analysis.forward import forward
from ppl.analysis.gaussian import TooCostly, gaussian, translation
from ppl.analysis.quadratic import gaussian_unknowns
from ppl.analysis.scatter_matrices import summarised
from ppl.analysis.vector_effects import spread_of
from ppl.backend.multivariate import alternating_covariances, collapse_processes
from ppl.backend.plan import Plan, Step
from ppl.backend.planning import Planning, distribution
from ppl.backend.remainder import assign_remainder
from ppl.backend.requested import sole_sampler
from ppl.backend.samplers import Request
from ppl.backend.scheme import Block, Scheme
from ppl.dsl.model import Statement
from ppl.errors import ModelError

# Summing out multiplies the cost of every gradient by the number of values.
_MOST_SUMMED = 16
# A Gaussian block may take this many multiplications for each of a gradient's. Few remaining unknowns need
# few evaluations a draw, so each may cost more.
_EFFORT, _EFFORT_WHEN_FEW, _FEW = 2, 12, 20
_SMALLEST_FACTOR = 30
_TIED = "it moves with the group effects that depend on it"


def dispatch(statements: Mapping[str, Statement], requests: Sequence[Request]) -> Scheme:
    work = Planning(statements, requests)
    handwritten = work.reads_everything
    barren = [] if handwritten else _draw_forward(work)
    terms = [term for term in work.terms if term.statement.name not in barren]
    for term in terms:
        short = summarised(term.statement)
        addends = [*work.in_support(short), *term.guards()] if short else term.addends()
        work.density.add(addends, term.statement.name)
    _check_supports(work)
    if handwritten:
        _gibbs_steps(work, work.asking("auto", "gibbs"))
    else:
        _exact_steps(work)
    assign_remainder(work)
    sole = sole_sampler(work)

    if len(work.sweep) == 1 and isinstance(only := work.sweep[0][0], Conditional):
        work.density.replace(only, "the last conditional")
        work.recovery.append((only, work.sweep.pop()[1]))
    work.recovery.reverse()
    steps = [step for _, step in [*work.sweep, *work.recovery]]
    if not work.sweep:
        exact = "Every conditional is exact, so the draws are independent, with no warm-up."
        steps[0] = replace(steps[0], reason=f"{steps[0].reason}\n{exact}")
    empty = tuple(name for name, node in work.unknowns.items() if not node.size)
    return Scheme(
        Plan((*steps, *([Step(empty, "gibbs", "Empty.")] if empty else []))),
        work.unknowns,
        terms,
        work.addends(),
        [step for step, _ in work.sweep],
        [step for step, _ in work.recovery],
        frozenset(barren),
        frozenset(work.effects),
        work.couplings,
        frozenset(work.bent),
        sole,
        work.proposals,
    )


def _exact_steps(work: Planning) -> None:
    pinned = [*_sum_out(work), *work.asking("gibbs"), *alternating_covariances(work)]
    beside_gibbs = work.density.neighbours(*pinned)
    collapse_processes(work, [name for name in work.asking("auto") if name not in beside_gibbs])
    crossed = _collapse_gaussian(work, [name for name in work.asking("auto") if name not in beside_gibbs])
    _collapse_leaves(work, {*pinned, *beside_gibbs, *crossed, *work.density.neighbours(*crossed)})
    _gibbs_steps(work, [name for name in work.asking("auto", "gibbs") if name in pinned or name in beside_gibbs])
    if crossed:
        _gibbs_by_factor(work, crossed)


def _draw_forward(work: Planning) -> list[str]:
    read: set[Hashable] = set()
    barren = []
    for term in reversed(work.terms):
        s = term.statement
        free = s.name in work.left and work.asked[s.name].method in ("auto", "gibbs") and s.name not in read
        if free and distribution(s).drawable and not terms_of.may_be_undefined(term):
            reason = "No data depend on it, so it is drawn from its prior."
            work.recovery.append((draw := forward(s), Step((s.name,), "gibbs", reason, draw.family)))
            barren.append(s.name)
            del work.left[s.name]
        else:
            parts = distribution(s).parameters.values() if s.dist else [s.value]
            read.update(*(part.node.inputs for part in parts))
    return barren


def _check_supports(work: Planning) -> None:
    for name in work.left:
        support = distribution(work.priors[name]).support
        if support.whole and support.total is not None:
            raise ModelError(f"{name!r} is a vector of counts with a fixed total, which can only be observed.")


def _sum_out(work: Planning) -> list[str]:
    """Returns the discrete unknowns that are left for Gibbs steps of their own."""
    stepped = []
    nested: dict[Hashable, float] = {}
    beside_gibbs = work.density.neighbours(*work.asking("gibbs"))
    for name in filter(work.discrete, reversed(work.asking("auto"))):
        if draw := work.exact(name):
            # Sums nest, so one over an unknown that meets an earlier sum costs their product.
            cost = value_count(work.unknowns[name]) * nested.get(name, 1)
            neighbours = work.density.neighbours(name)
            if not neighbours or (cost <= _MOST_SUMMED and name not in beside_gibbs):
                nested.update({other: max(cost, nested.get(other, 1)) for other in neighbours})
                work.integrate_out(draw, "Its elements are independent, so it is summed out and then drawn.")
            else:
                stepped.append(name)
    return stepped


def _gaussian(work: Planning, names: Sequence[str], effort: float) -> Conditional:
    unknowns = {name: work.unknowns[name] for name in names}
    return gaussian(unknowns, work.density.of(*names), work.typical, effort)


def _gaussian_unknowns(work: Planning, names: Iterable[str]) -> list[str]:
    sizes = {name: work.unknowns[name].size for name in names if work.on_real_line(name)}
    chosen, spoilt = gaussian_unknowns(work.density.of(*sizes), sizes)
    work.spoilt = spoilt | work.spoilt
    return chosen


def _collapse_gaussian(work: Planning, names: Sequence[str]) -> list[str]:
    """Returns a block that is too costly to integrate out, but can be drawn factor by factor."""
    block = _gaussian_unknowns(work, names)
    # The mean of a non-Gaussian effect has to move with it.
    while tied := set(block) & set().union(*work.effect_parents(block).values()):
        work.spoilt.update(dict.fromkeys(tied, _TIED))
        block = [name for name in block if name not in tied]
    if not block:
        return []
    # Left in, correlated effects would cost a factorisation for each group anyway.
    worth_more = work.size(work.left) - work.size(block) <= _FEW or any(spread_of(work.priors[n]) for n in block)
    try:
        draw = _gaussian(work, block, _EFFORT_WHEN_FEW if worth_more else _EFFORT)
    except Declined as declined:
        work.spoilt.update(dict.fromkeys(block, f"as a Gaussian block, {declined}"))
        factors = [name for name in block if work.unknowns[name].size >= _SMALLEST_FACTOR]
        if (
            len(factors) == 1
            and factors != block
            and work.priors[factors[0]].value.ndim == 1
            and spread_of(work.priors[factors[0]])
        ):
            # A dense prior is cheap only in a fixed basis, and the other unknowns' priors may be one scale too many.
            return _collapse_gaussian(work, factors)
        return block if isinstance(declined, TooCostly) and len(factors) > 1 else []
    others = " while the rest is sampled" if len(block) < len(work.left) else ""
    work.integrate_out(
        draw, f"A Gaussian block of size {work.size(block):,}: integrated out{others}, then drawn exactly."
    )
    return []


def _collapse_leaves(work: Planning, kept: set[Hashable]) -> None:
    parents = work.effect_parents(())
    for name in reversed(work.asking("auto")):
        if work.discrete(name) or name in kept:
            continue
        if any(name in of for effect, of in parents.items() if effect in work.left):
            work.spoilt.setdefault(name, _TIED)
        elif draw := work.exact(name):
            how = "as a whole matrix" if draw.sources else "with independent elements"
            work.integrate_out(draw, f"Conjugate, {how}: integrated out, then drawn exactly.")


def _gibbs_steps(work: Planning, names: Sequence[str]) -> None:
    while block := _gaussian_unknowns(work, names):
        names = [name for name in names if name not in block]
        try:
            work.assign(_gaussian(work, block, 10 * _EFFORT_WHEN_FEW), "Jointly Gaussian given the rest.")
        except Declined as declined:
            work.spoilt.update(dict.fromkeys(block, f"as a Gaussian block, {declined}"))
            _each_alone(work, block)
    _each_alone(work, names)


def _each_alone(work: Planning, names: Iterable[str]) -> None:
    for name in names:
        if draw := work.exact(name):
            how = "Every value is tried" if work.discrete(name) else "Conjugate"
            whole = f"{how}, as a whole matrix."
            work.assign(draw, whole if draw.sources else f"{how}, and its elements are independent given the rest.")
        elif work.asked[name].method == "gibbs" and work.asked[name].insistent and not work.enumerable(name):
            raise ModelError(f"{name!r} has no exact conditional for Gibbs to draw from: {work.spoilt[name]}.")


def _gibbs_by_factor(work: Planning, block: Sequence[str]) -> None:
    """Each factor goes with the shared effects. Its scales move while it is integrated out; then it is drawn."""
    factors = sorted(
        (n for n in block if work.unknowns[n].size >= _SMALLEST_FACTOR), key=lambda n: work.unknowns[n].size
    )
    try:
        parts = [[name for name in block if name == factor or name not in factors] for factor in factors]
        draws = [_gaussian(work, part, 10 * _EFFORT_WHEN_FEW) for part in parts]
        large, shared = ({n: work.unknowns[n] for n in block if (n in factors) == side} for side in (True, False))
        shift = translation(large, shared, work.density.of(*block), work.typical, 10 * _EFFORT_WHEN_FEW)
    except Declined:
        return
    for factor, draw in zip(factors, draws, strict=True):
        own = work.density.neighbours(factor)
        if factor != factors[-1]:
            own -= work.density.neighbours(factors[-1])
        scales = [n for n in work.asking("auto") if n in own and n not in block and not work.discrete(n)]
        scales = [name for name in scales if name not in work.jumping and name not in work.blind]
        if scales:
            replaced = {id(addend) for addend in work.density.of(*draw.names)}
            others = [a.weighted for a in work.density.addends.values() if id(a) not in replaced]
            step = Block(tuple(scales), "nuts", [*others, *draw.marginal], smooth=True, choose=True)
            work.assign(step, f"Sampled with {', '.join(draw.names)} integrated out.")
        work.assign(draw, "One of several crossed factors, drawn jointly with the effects that they share.")
    work.assign(shift, "The factors' means, drawn jointly.")
