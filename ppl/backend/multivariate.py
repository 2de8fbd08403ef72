"""The planner's rules for Gaussian processes, covariance matrices and correlated effects."""

from collections.abc import Hashable, Sequence

from ppl.analysis.conditionals import Addend, Declined
from ppl.analysis.latent import Process, integrated
from ppl.analysis.quadratic import gaussian_unknowns
from ppl.analysis.vector_effects import Correlated, correlated, whitened
from ppl.backend.planning import Planning, distribution
from ppl.dsl.distributions.covariances import Covariance
from ppl.dsl.distributions.multivariate import MvNormal
from ppl.ir import matrices
from ppl.ir.graph import Node
from ppl.ir.rewrite import ZERO, apply, broadcast, substitute
from ppl.ir.whitening import Spread


def _likelihood(work: Planning, *names: str) -> list[Addend]:
    return [addend for addend in work.density.of(*names) if addend.source not in names]


def _whitened(work: Planning, name: str) -> tuple[Node, Node] | None:
    return whitened(work.priors[name], [addend.node for addend in _likelihood(work, name)])


def _process(work: Planning, name: str) -> Process | None:
    dist, x = work.priors[name].dist, work.unknowns[name]
    if len(x.shape) != 1 or x.size <= matrices.TINY or not work.on_real_line(name):
        return None
    if type(dist) is MvNormal:
        mean, matrix = work.in_support([dist["mean"].node, dist.matrix.node])
        spread = Spread.of(dist.kind, matrix)
        if spread.separated()[1].matrix.known:
            return None
        return Process(x, x, broadcast(mean, x.shape), spread.covariance(), spread.root(nudged=True))
    if found := _whitened(work, name):
        scalar, factor = matrices.scalar_and_matrix(found[1])
        cov = apply("multiply", apply("square", scalar), Spread.of("chol", factor).matrix)
        return Process(x, found[0], ZERO, cov, found[1])
    return None


def collapse_processes(work: Planning, names: Sequence[str]) -> None:
    """Those that the data read together go together."""
    found = {name: process for name in names if (process := _process(work, name))}
    above = {name for process in found.values() for name in process.mean.inputs | process.cov.inputs}
    left = [name for name in found if name not in above]
    while left:
        near = work.density.neighbours(left[0])
        for chosen in dict.fromkeys([tuple(name for name in left if name in near or name == left[0]), (left[0],)]):
            try:
                draw = integrated([found[name] for name in chosen], _likelihood(work, *chosen))
            except Declined:
                continue
            work.integrate_out(
                draw, "A Gaussian process under a Gaussian likelihood: integrated out, then drawn exactly."
            )
            break
        left = [name for name in left[1:] if name in work.left]


def alternating_covariances(work: Planning) -> list[str]:
    """Conjugate matrices that only a Gaussian mean keeps from an exact draw. Gibbs steps mix at once between those.

    The covariance of group effects is not among them, since it would crawl wherever the effects are near 0.
    """
    found = []
    for name in work.asking("auto"):
        if not isinstance(work.priors[name].dist, Covariance) or not (draw := work.exact(name)):
            continue
        neighbours = work.density.neighbours(name)
        near = {other: work.unknowns[other].size for other in work.asking("auto") if other in neighbours}
        closed = all(isinstance(work.priors[str(n)].dist, Covariance) for n in work.density.neighbours(name, *near))
        flat = all(work.unknowns[source].shape[:-1] == () for source in draw.sources[1:] if source in work.unknowns)
        plain = near and closed and flat and all(map(work.on_real_line, near))
        if plain and not gaussian_unknowns(work.density.of(*near), near)[1]:
            found.append(name)
    return found


def whitened_effects(work: Planning, names: Sequence[str]) -> dict[str, tuple[Node, Correlated]]:
    """Each unknown z of a block that stands for an effect `L @ z`, with that product."""
    found = {}
    declared = {node: work.priors[name].value.node for name, node in work.unknowns.items()}
    for name in work.asking("auto"):
        if (pair := _whitened(work, name)) and pair[1].inputs <= set(names) and name not in _read_by_priors(work):
            found[name] = pair[0], Correlated(ZERO, substitute([pair[1]], declared)[0], "whitened")
    return {name: pair for name, pair in found.items() if pair[1].parents.isdisjoint(found)}


def _read_by_priors(work: Planning) -> set[Hashable]:
    """What the transforms of other unknowns may read."""
    parameters = (p.node.inputs for name in work.left for p in distribution(work.priors[name]).parameters.values())
    return set[Hashable]().union(*parameters, *(distribution(p).support.inputs() for p in work.priors.values()))


def correlated_effects(work: Planning) -> dict[str, Correlated]:
    """Those among the group effects. A normal one's prior moves from the density into its transform."""
    found = {name: effect for name in work.effects if (effect := correlated(work.priors[name]))}
    work.density.drop([name for name, effect in found.items() if effect.form == "normal"])
    return found
