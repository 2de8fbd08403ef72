"""Say in plain words what is wrong with a fit, where, and what to try."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ppl import markup
from ppl.dsl.model import Statement
from ppl.ir.graph import Array
from ppl.results.variables import Labels

LARGEST_R_HAT = 1.01
SMALLEST_ESS_PER_CHAIN = 100


@dataclass(frozen=True)
class Variable:
    """`draws` is (chain, draw, element), and has the worst of `count` elements that were diagnosed.

    An `exact` unknown is drawn from its conditional, and cannot diverge.
    """

    statement: Statement
    labels: Labels
    draws: Array
    diagnostics: Mapping[str, Array]
    count: int
    exact: bool = False


def complaints(variables: Sequence[Variable], statistics: Mapping[str, Array], max_depth: int) -> list[str]:
    variables = [v for v in variables if v.draws.size]
    if not variables:
        return []
    unknowns = [v for v in variables if v.statement.kind == "prior"]
    moved = [v for v in unknowns if not v.exact]
    return [
        *_runaways(unknowns),
        *_collapses(moved),
        *_undefined(variables),
        *_stuck(unknowns),
        *_divergences(moved or variables, statistics["diverging"]),
        *_disagreement(variables),
        *_few_effective(variables),
        *_deep_trees(moved or variables, statistics["reached_max_treedepth"], max_depth),
    ]


def _listed(names: Sequence[str]) -> str:
    return markup.listed(names, 5)


def _worst(variables: Sequence[Variable], scores: Sequence[Array], limit: float) -> list[tuple[float, str]]:
    """Each variable's worst element, if it scores above `limit`; the worst first."""
    found = []
    for variable, score in zip(variables, scores, strict=True):
        if (score > limit).any():
            at = int(np.nanargmax(score))
            found.append((float(score[at]), variable.labels.row(at)))
    return sorted(found, reverse=True)


def _runaways(unknowns: Sequence[Variable]) -> Iterator[str]:
    names = []
    for v in unknowns:
        sd, improper = v.diagnostics["sd"], v.statement.dist is not None and not v.statement.dist.proper
        drifting = ~(v.diagnostics["r_hat"] < 1.05) & (sd > (1e6 if improper else 1e30))
        if (away := drifting | ~(np.abs(v.diagnostics["mean"]) < 1e100)).any():
            names.append(v.labels.row(int(away.argmax())))
    if names:
        yield (
            f"The draws of {_listed(names)} run off towards infinity, so the posterior is probably improper. "
            "Give them proper priors of a realistic scale, or check that the data can tell them apart."
        )


def _collapses(unknowns: Sequence[Variable]) -> Iterator[str]:
    """A scale under a flat prior that spreads over many powers of ten has run off towards its bound."""
    for v in unknowns:
        if v.statement.dist is not None and not v.statement.dist.proper and v.statement.dist.support.range()[0] == 0:
            low, high = np.quantile(v.draws, [0.2, 0.99], axis=(0, 1))
            if (collapsed := low < 1e-6 * high).any() and high.max() < 1e6:
                yield (
                    f"The draws of {v.labels.row(int(collapsed.argmax()))} run off towards 0, so the posterior is "
                    "probably improper. Give it a proper prior."
                )


def _undefined(variables: Sequence[Variable]) -> Iterator[str]:
    for v in variables:
        if v.statement.kind == "derive" and np.isnan(v.diagnostics["mean"]).any() and np.isnan(v.draws).any():
            name = v.labels.row(int(np.isnan(v.draws).any(axis=(0, 1)).argmax()))
            yield f"Some draws of {name} are NaN. Check the domains of the functions in its definition."


def _stuck(unknowns: Sequence[Variable]) -> Iterator[str]:
    chains: set[int] = set()
    names = []
    # A discrete unknown may rightly keep one value. If its chains keep different ones, R-hat says so.
    for v in (v for v in unknowns if v.draws.shape[1] >= 20 and v.statement.value.node.whole_range is None):
        assert v.statement.dist is not None
        fixed = v.statement.dist.support.fixed(v.labels.shape).ravel()
        if (fixed := fixed if v.labels.chosen is None else fixed[v.labels.chosen]).all():
            continue
        changes = v.draws[:, 1:] != v.draws[:, :-1]
        pauses = np.array([np.diff(np.flatnonzero(np.r_[True, moved, True])).max() for moved in changes.any(axis=2)])
        paused, frozen = pauses > max(v.draws.shape[1] // 5, 15), ~changes.any(axis=1) & ~fixed
        if paused.any() or frozen.any():
            chains.update(np.flatnonzero(paused | frozen.any(axis=1)).tolist())
            names.append(v.labels.name if paused.any() else v.labels.row(int(frozen.any(axis=0).argmax())))
    if names:
        numbers = _listed([str(k) for k in sorted(chains)])
        yield (
            f"{f'Chain {numbers} is' if len(chains) == 1 else f'Chains {numbers} are'} stuck: {_listed(names)} did not "
            "move for a long stretch. Look for a jump or a narrow funnel in the density, or start elsewhere with init=."
        )


def _divergences(unknowns: Sequence[Variable], diverging: Array) -> Iterator[str]:
    flags = diverging > 0
    if not flags.any():
        return
    # The culprit is the element whose divergent draws stand furthest to one side of the rest.
    shares = [(v.draws <= np.median(v.draws[flags], axis=0)).mean(axis=(0, 1)) for v in unknowns]
    v, share = max(zip(unknowns, shares, strict=True), key=lambda pair: np.abs(pair[1] - 0.5).max())
    at = int(np.abs(share - 0.5).argmax())
    place = f"mostly where {v.labels.row(at)} is {'low' if share[at] < 0.5 else 'high'}"
    if abs(share[at] - 0.5) < 1.25 / math.sqrt(flags.sum()):  # no further than chance would put them
        place = f"in sampling {_listed([v.labels.name for v in unknowns])}"
    yield (
        f"{int(flags.sum())} of {flags.size} draws diverged, {place}, so the draws may miss part of the posterior. "
        "Try method=ppl.NUTS(target_accept=0.99), tighter priors, "
        "or write group effects as mean + scale * z with a standard normal z."
    )


def _disagreement(variables: Sequence[Variable]) -> Iterator[str]:
    # Among many elements some pass the usual limit by chance, so an array's limit grows with its size.
    limits = [1 + (LARGEST_R_HAT - 1) * max(1, math.log10(v.count)) for v in variables]
    scores = [
        np.where(v.diagnostics["r_hat"] > limit, v.diagnostics["r_hat"], 0)
        for v, limit in zip(variables, limits, strict=True)
    ]
    if worst := _worst(variables, scores, LARGEST_R_HAT):
        yield (
            f"The chains have not converged: R-hat is above {LARGEST_R_HAT} for "
            f"{_listed([f'{name} ({score:.3f})' for score, name in worst])}. "
            "Run longer with more draws and warmup; if that does not help, the posterior may have several modes."
        )


def _few_effective(variables: Sequence[Variable]) -> Iterator[str]:
    chains, length, _ = variables[0].draws.shape
    least = SMALLEST_ESS_PER_CHAIN * chains
    scores = [-np.minimum(v.diagnostics["ess_bulk"], v.diagnostics["ess_tail"]) for v in variables]
    if length < 4:
        yield f"There are too few draws to check {_listed([v.labels.name for v in variables])}. Ask for more draws."
    elif worst := _worst(variables, scores, -least):
        yield (
            f"The effective sample size (ESS) is below {least} for "
            f"{_listed([f'{name} ({-score:.0f})' for score, name in worst])}, so the summary is imprecise. "
            "Ask for more draws."
        )


def _deep_trees(unknowns: Sequence[Variable], saturated: Array, max_depth: int) -> Iterator[str]:
    if (share := float((saturated > 0).mean())) > 0.01:
        slowest = _worst(unknowns, [-np.nan_to_num(v.diagnostics["ess_bulk"]) for v in unknowns], -np.inf)
        yield (
            f"{share:.0%} of draws stopped at the maximum tree depth of {max_depth}, so the chains move slowly, "
            f"most of all in {slowest[0][1]}. Use tighter priors, or method=ppl.NUTS(max_depth={max_depth + 2})."
        )
