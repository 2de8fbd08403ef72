"""Draws that are written on the declared scale and made in free coordinates: from a prior, or as a proposal."""

from collections.abc import Mapping
from typing import Any

from ppl.analysis.compress import grand_total
from ppl.analysis.conditionals import Conditional
from ppl.analysis.forward import drawn
from ppl.analysis.unconstrain import Transform, in_free, to_free
from ppl.dsl.checks import DataChecks
from ppl.dsl.distributions.base import Distribution, fits
from ppl.dsl.expression import Expr
from ppl.dsl.model import Statement
from ppl.dsl.supports import Support
from ppl.errors import ModelError
from ppl.ir.graph import Node, variable
from ppl.ir.rewrite import apply, substitute


def from_prior(prior: Statement, transforms: Mapping[str, Transform]) -> Conditional:
    """All of its nodes are in free coordinates."""
    assert prior.dist is not None
    draw, shape = Conditional((prior.name,), "prior"), prior.value.shape
    value = _freely(draw, drawn(draw, prior.dist, prior.value), transforms)
    free = to_free({prior.name: value}, transforms)[prior.name]
    if spare := transforms[prior.name].spare:
        free = apply("add", free, substitute([spare], {prior.value.node: draw.noise("normal", shape)})[0])
    draw.values[prior.name] = free
    return draw


def proposed(prior: Statement, dist: Distribution, transforms: Mapping[str, Transform]) -> tuple[Conditional, Node]:
    """The draw of a candidate and the log of its Hastings factor, all in free coordinates."""
    name, x, transform = prior.name, prior.value, transforms[prior.name]
    draw = Conditional((name,), "proposal")
    y = drawn(draw, dist, x)
    offered = Expr("noise", y, x.axes, owner=x.owner)
    held = variable(("held", name), x.shape)
    back = substitute([dist.log_density(Expr("noise", held, x.axes, owner=x.owner)).node], {x.node: y, held: x.node})[0]
    assert prior.dist is not None
    # In free coordinates, a continuous value outside the support has no Jacobian.
    allowed = [test.node for test, *_ in prior.dist.support.conditions(offered)] if x.node.whole_range else []
    parts = [back, apply("negative", dist.formula(offered).node), *(apply("log", test) for test in allowed)]

    free = to_free({name: _freely(draw, y, transforms)}, transforms)[name]
    if transform.spare:
        free = apply("add", free, transform.spare)
    draw.values[name] = free
    jacobians = apply("subtract", transform.log_jacobian, substitute([transform.log_jacobian], {x.node: free})[0])
    return draw, grand_total([jacobians, *in_free(parts, transforms)])


def _kind(support: Support) -> tuple[Any, ...]:
    return support.whole, support.is_interval or type(support)


def _freely(draw: Conditional, value: Node, transforms: Mapping[str, Transform]) -> Node:
    draw.read_through(lambda nodes: in_free(nodes, transforms))
    return in_free([value], transforms)[0]


def read_proposal(prior: Statement, proposal: Any) -> Distribution:
    """As a distribution whose parameters may read the unknown."""
    assert prior.dist is not None
    dist, support = proposal if isinstance(proposal, Distribution) else proposal(prior.value), prior.dist.support
    try:
        if not isinstance(dist, Distribution) or not dist.drawable:
            raise ModelError(f"it must be a distribution of ppl that can be drawn from, but is {dist!r}")
        if any(p.owner not in (None, prior.value.owner) for p in dist.parameters.values()):
            raise ModelError("it reads a variable of another model")
        dist.check(DataChecks())
        if not fits(dist.frame()[0], prior.value.shape):
            raise ModelError(f"it has shape {dist.frame()[0]}, which does not broadcast to {prior.value.shape}")
        if _kind(dist.support) != _kind(support):
            raise ModelError(f"{dist} does not have values of the same kind as {prior.dist}")
        (low, high), (lowest, highest) = dist.support.range(), support.range()
        if low > lowest or high < highest:
            raise ModelError(
                f"{dist} has values only from {low:g} to {high:g}, so it would never reach the rest of {lowest:g} to "
                f"{highest:g}. Widen it, or narrow the prior"
            )
    except ModelError as error:
        raise ModelError(f"In the proposal for {prior.name!r}: {error}.") from None
    return dist
