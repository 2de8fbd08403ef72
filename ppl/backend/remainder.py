"""Markov kernels for the unknowns that have no exact conditional."""

from collections.abc import Hashable, Mapping, Sequence

from ppl.analysis.absorb import Couplings, Matrices, absorption, offsets
from ppl.analysis.effects import location_and_scale
from ppl.analysis.vector_effects import spread_of
from ppl.backend.multivariate import correlated_effects, whitened_effects
from ppl.backend.planning import Planning, distribution
from ppl.backend.requested import assign_requests, discrete_step
from ppl.backend.scheme import Block
from ppl.dsl.model import Statement
from ppl.ir.graph import Node
from ppl.ir.rewrite import substitute

_LARGEST_SLICED = 8
_ROWS_PER_LEVEL = 8
_MOST_BENT = 32


def assign_remainder(work: Planning) -> None:
    for name in filter(work.discrete, work.asking("auto", "gibbs")):
        discrete_step(work, name, f"One element at a time: {work.spoilt.get(name)}.")
    assign_requests(work)
    causes = {
        n: f"{work.jumping[n]!r} jumps as {n} moves, which a gradient cannot see."
        for n in work.left
        if n in work.jumping
    }
    causes = causes if work.size(causes) <= _LARGEST_SLICED else {}
    advice = "Warm-up may change to independence Metropolis or an ensemble."
    causes |= {name: f"{work.blind[name]} gives no gradient. {advice}" for name in work.left if name in work.blind}
    if rough := tuple(name for name in work.left if name in causes):
        block = Block(rough, "slice", work.addends(), smooth=False, choose=not work.jumping.keys() & rough)
        work.assign(block, "\n".join(dict.fromkeys(causes.values())))
    if names := tuple(work.left):
        parents = work.effect_parents(())
        work.effects = [name for name in names if name in parents and parents[name] <= set(names)]
        vectors, products = correlated_effects(work), {}
        for name, (product, effect) in whitened_effects(work, names).items():
            vectors[name], parents[name], products[product] = effect, effect.parents, work.unknowns[name]
            work.effects.append(name)
        work.bent = _bent(work, names)
        absorbed = _absorption(work, names, set().union(*(parents[name] for name in work.effects)))
        series = {name: work.series[name] for name in work.effects if name in work.series}
        work.couplings = Couplings(absorbed, _offsets(work, names, absorbed, products), vectors, series)
        reasons = [f"{work.size(names):,} left. Warm-up picks the metric, and a cheaper kernel if one wins."]
        if work.effects:
            reasons.append(
                f"Standardised by their approximate conditionals, against funnels: {', '.join(work.effects)}."
            )
        for cause in dict.fromkeys(work.spoilt[name] for name in names if name in work.spoilt):
            reasons.append(f"No Gibbs step for {', '.join(n for n in names if work.spoilt.get(n) == cause)}: {cause}.")
        work.assign(Block(names, "nuts", work.addends(), smooth=True, choose=True), "\n".join(reasons))


def _bent(work: Planning, names: Sequence[str]) -> list[str]:
    """The bounded unknowns above the groups, if some prior has an unknown scale."""
    if not (work.series or any(location_and_scale(prior) or _has_groups(prior) for prior in work.priors.values())):
        return []
    supports = {name: distribution(work.priors[name]).support for name in names if name not in work.effects}
    bounded = [name for name, support in supports.items() if support.lower is not None and support.is_interval]
    chosen = [name for name in bounded if work.unknowns[name].size <= _MOST_BENT and not supports[name].inputs()]
    return chosen if work.size(chosen) <= _MOST_BENT else []


def _has_groups(prior: Statement) -> bool:
    return prior.value.ndim > 1 and (found := spread_of(prior)) is not None and not found[1].matrix.known


def _absorption(work: Planning, names: Sequence[str], parents: set[Hashable]) -> Matrices:
    """Only effects with many rows for each level are pinned tightly enough for their mean to matter."""
    plain = {name: work.unknowns[name] for name in names if name not in parents and work.on_real_line(name)}
    fixed = {name: node for name, node in plain.items() if name not in work.effects}
    effects = {
        name: node
        for name, node in plain.items()
        if name in work.effects and (pair := location_and_scale(work.priors[name]))
        if pair[0].node.known and not pair[1].shape and node.size > 1
        if max(addend.node.size for addend in work.density.of(name)) >= _ROWS_PER_LEVEL * node.size
    }
    likelihood = [addend.node for addend in work.density.of(*effects) if addend.source not in plain]
    return absorption(fixed, effects, likelihood)


def _offsets(work: Planning, names: Sequence[str], absorbed: Matrices, products: Mapping[Node, Node]) -> Matrices:
    """An offset may read only unknowns whose values no effect changes. `products` count as their effects."""
    taken = {*work.effects, *(fixed for matrices in absorbed.values() for fixed in matrices)}
    effects = {name: work.unknowns[name] for name in work.effects if name not in absorbed and work.on_real_line(name)}
    likelihood = [addend.node for addend in work.density.of(*effects) if addend.source not in effects]
    likelihood = substitute(likelihood, products) if products else likelihood
    read = {name for node in likelihood for name in node.inputs}
    fixed = {
        name: work.unknowns[name]
        for name in names
        if name in read and name not in taken and not distribution(work.priors[name]).support.inputs()
    }
    return offsets(fixed, effects, likelihood)
