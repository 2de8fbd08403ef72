"""Markov kernels for the unknowns that have no exact conditional."""

from collections.abc import Hashable, Sequence

from ppl.analysis.absorb import Couplings, Matrices, absorption, offsets
from ppl.analysis.effects import location_and_scale
from ppl.backend.planning import Planning, distribution
from ppl.backend.scheme import Block
from ppl.errors import ModelError

_LARGEST_SLICED = 8
_ROWS_PER_LEVEL = 8
_MOST_BENT = 32


def assign_remainder(work: Planning) -> None:
    for name in [name for name in work.left if work.discrete(name)]:
        _discrete_step(work, name)
    for request in work.requests:
        names = tuple(name for name in request.names if name in work.left)
        if names and request.method not in ("auto", "gibbs"):
            smooth = request.method == "nuts" or not work.jumping.keys() & names
            work.assign(Block(names, request.method, work.addends(), smooth, request.settings), "Asked for by method=.")
    rough = tuple(name for name in work.left if name in work.jumping)
    if rough and work.size(rough) <= _LARGEST_SLICED:
        causes = "\n".join(
            f"{work.jumping[name]!r} jumps as {name} moves, which a gradient cannot see." for name in rough
        )
        work.assign(Block(rough, "slice", work.addends(), smooth=False), causes)
    if names := tuple(work.left):
        parents = work.effect_parents(())
        work.effects = [name for name in names if name in parents and parents[name] <= set(names)]
        work.bent = _bent(work, names)
        absorbed = _absorption(work, names, set().union(*(parents[name] for name in work.effects)))
        work.couplings = Couplings(absorbed, _offsets(work, names, absorbed))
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
    if not any(map(location_and_scale, work.priors.values())):
        return []
    supports = {name: distribution(work.priors[name]).support for name in names if name not in work.effects}
    bounded = [name for name, support in supports.items() if support.lower is not None and support.total is None]
    chosen = [name for name in bounded if work.unknowns[name].size <= _MOST_BENT]
    return chosen if work.size(chosen) <= _MOST_BENT else []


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


def _offsets(work: Planning, names: Sequence[str], absorbed: Matrices) -> Matrices:
    """An offset may read only unknowns whose values no effect changes."""
    taken = {*work.effects, *(fixed for matrices in absorbed.values() for fixed in matrices)}
    effects = {name: work.unknowns[name] for name in work.effects if name not in absorbed and work.on_real_line(name)}
    likelihood = [addend.node for addend in work.density.of(*effects) if addend.source not in effects]
    read = {name for node in likelihood for name in node.inputs}
    fixed = {
        name: work.unknowns[name]
        for name in names
        if name in read and name not in taken and not distribution(work.priors[name]).support.inputs()
    }
    return offsets(fixed, effects, likelihood)


def _discrete_step(work: Planning, name: str) -> None:
    method = work.asked[name].method
    if method in ("nuts", "slice"):
        raise ModelError(
            f"{name!r} is discrete, and {method} moves only continuous unknowns. "
            "Name the continuous ones in a dict, or use method='auto'."
        )
    why = "Asked for by method=." if method == "metropolis" else f"One element at a time: {work.spoilt.get(name)}."
    kind = "enumerate" if method != "metropolis" and work.enumerable(name) else "metropolis"
    work.assign(Block((name,), kind, work.addends(), smooth=False), why)
