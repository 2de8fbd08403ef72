"""The steps that `method=` asks for by name, and the requests that cannot be met."""

from ppl.backend import samplers
from ppl.backend.planning import Planning
from ppl.backend.samplers import Request, Sampler
from ppl.backend.scheme import Block
from ppl.errors import ModelError
from ppl.ir.rewrite import apply

_ASKED = "Asked for by method=."


def assign_requests(work: Planning) -> None:
    for request in work.requests:
        names = tuple(name for name in request.names if name in work.left)
        if names and request.method not in ("auto", "gibbs"):
            _check(work, request, names)
            _assign(work, request.sampler, names)


def discrete_step(work: Planning, name: str, reason: str) -> None:
    sampler = work.asked[name].sampler
    kind = "enumerate" if work.enumerable(name) and not isinstance(sampler, samplers.Metropolis) else "metropolis"
    work.assign(Block((name,), kind, work.addends(), False, sampler), reason)


def sole_sampler(work: Planning) -> Sampler | None:
    """The one that makes all the draws by itself, if one was asked for. Whatever it leaves must be integrated out."""
    for request in (request for request in work.requests if request.sampler.alone and request.names):
        if others := [name for step, _ in work.sweep for name in step.names if name not in request.names]:
            raise ModelError(
                f"{request.method} cannot take turns with another sampler, and {', '.join(map(repr, others))} "
                "cannot be integrated out. Give it every unknown."
            )
        return request.sampler
    return None


def _check(work: Planning, request: Request, names: tuple[str, ...]) -> None:
    sampler = request.sampler
    for name in names:
        if work.discrete(name) and not sampler.moves_discrete:
            raise ModelError(
                f"{name!r} is discrete, and {sampler.method} moves only continuous unknowns. "
                "Name the continuous ones in a dict, or use method='auto'."
            )
        if sampler.needs_gradient and name in work.blind:
            raise ModelError(
                f"{sampler.method} needs the gradient in {name!r}, which {work.blind[name]} does not give. "
                "Pass grad=, or use method='auto'."
            )
    if sampler.temperature != 1 and len(request.names) < len(work.priors):
        raise ModelError("A temperature applies to the whole posterior, so its sampler must be given every unknown.")
    if isinstance(sampler, samplers.Ensemble) and sampler.walkers and sampler.walkers < (least := work.size(names) + 2):
        raise ModelError(
            f"{sampler.walkers} walkers cannot span the {least - 2} dimensions of {', '.join(map(repr, names))}. "
            f"Use at least {least}, and better {2 * least}."
        )


def _assign(work: Planning, sampler: Sampler, names: tuple[str, ...]) -> None:
    addends, reason = work.addends(), _ASKED
    if isinstance(sampler, samplers.Conditional):
        work.assign(Block(names, sampler.method, (), False, sampler), "Drawn by your own function.")
        return
    if isinstance(sampler, samplers.Approximation):
        reason += " It is an approximation, which fit.pareto_k judges."
    if sampler.temperature != 1:
        addends = [apply("multiply", 1 / sampler.temperature, addend) for addend in addends]
        reason += (
            f" The density is raised to the power 1/{sampler.temperature:g}, so the draws are not the posterior's."
        )
    for name in filter(work.discrete, names):
        discrete_step(work, name, reason)
    continuous = tuple(name for name in names if name in work.left)
    for group in [(name,) for name in continuous] if sampler.proposal is not None else filter(None, [continuous]):
        smooth = sampler.needs_gradient or not (work.jumping.keys() | work.blind.keys()) & set(group)
        work.assign(Block(group, sampler.method, addends, smooth, sampler), reason)
