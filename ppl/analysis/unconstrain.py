"""Map each unknown's support onto the whole real line. The transform follows from the bounds."""

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ppl.analysis.absorb import Couplings
from ppl.analysis.bends import bent
from ppl.analysis.effects import Effect, location_and_scale
from ppl.analysis.series_effects import SeriesEffect
from ppl.analysis.vector_effects import VectorEffect, spread_of
from ppl.dsl.expression import as_expr
from ppl.dsl.model import Statement
from ppl.dsl.supports import Mapped, Structured
from ppl.ir.graph import Array, Node, constant, positions, reduce, take
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import ZERO, add_all, apply, broadcast, log_sum_exp, move, substitute

# An effect whose elements are standardised together.
Joint = VectorEffect | SeriesEffect


@dataclass(frozen=True)
class Transform:
    """The free coordinates are inputs named like their unknowns.

    `inverse` reads this unknown's input as a value on the declared scale, and the others as free.
    `centre` is the prior's centre on the declared scale, given the free coordinates before it.
    `spare` is as in `Mapped`.
    """

    free: Node
    value: Node
    log_jacobian: Node
    inverse: Node
    centre: Node | None
    effect: Effect | Joint | None
    spare: Node | None


def transforms(
    priors: Iterable[Statement],
    declared: Container[str] = (),
    effects: Container[str] = (),
    couplings: Couplings | None = None,
    bending: Container[str] = (),
) -> dict[str, Transform]:
    """Discrete unknowns and those in `declared` keep their scale.

    Those in `effects` are standardised as well, and those in `bending` bent. `inverse` holds until a bend is set.
    """
    priors, couplings = list(priors), couplings or Couplings()
    plain = transforms(priors, declared, bending=bending) if any(couplings.offsets.values()) else {}
    found: dict[str, Transform] = {}
    values: dict[Node, Node] = {}
    # The factor that multiplies a whitened effect may read unknowns that were declared after it.
    last = {name for name, vector in couplings.vectors.items() if vector.form == "whitened"}
    for prior in sorted(priors, key=lambda prior: prior.name in last):
        assert prior.dist is not None
        support, free = prior.dist.support, prior.value.node
        lower, upper, centre = (_in_free(x, values) for x in (support.lower, support.upper, prior.dist.centre()))
        if support.whole or prior.name in declared:
            mapped = Mapped(free, ZERO, free)
        elif isinstance(support, Structured):
            mapped = support.mapped(free, lower, upper)
        else:
            mapped = Mapped(*_between(free, lower, upper)) if support.is_interval else _simplex(free)
        value, log_jacobian, inverse = mapped.value, mapped.log_jacobian, mapped.inverse
        if prior.name in bending:
            unbent, log_slope = bent(free)
            value, log_jacobian = substitute([value, log_jacobian], {free: unbent})
            log_jacobian = apply("add", log_jacobian, log_slope)
        effect = None
        if prior.name in effects:
            matrices = couplings.offsets.get(prior.name, {})
            offset = add_all(_times(matrix, plain[fixed].value, free) for fixed, matrix in matrices.items())
            effect = _effect(prior, values, couplings, offset)
            moved = effect.value
            if isinstance(effect, Effect):
                moved, inverse = effect.unrotated(moved), effect.rotated(inverse)
            value, log_jacobian = substitute([value, log_jacobian], {free: moved})
            log_jacobian, inverse = apply("add", log_jacobian, effect.log_jacobian), effect.standardised(inverse)
        if support.is_interval:
            log_jacobian = broadcast(log_jacobian, free.shape)
        found[prior.name] = Transform(free, value, log_jacobian, inverse, centre, effect, mapped.spare)
        values[free] = value
    for name, matrices in couplings.absorbed.items():
        for fixed, matrix in matrices.items():
            # It goes last, as its inverse reads the effect. Nothing else's transform reads it.
            own = found.pop(fixed)
            share = _times(matrix, found[name].value, own.value)
            found[fixed] = replace(
                own, value=apply("subtract", own.value, share), inverse=apply("add", own.inverse, share)
            )
    return found


def _effect(prior: Statement, values: Mapping[Node, Node], couplings: Couplings, offset: Node) -> Effect | Joint:
    free = prior.value.node
    if series := couplings.series.get(prior.name):
        return SeriesEffect(free, series.substituted(values), offset)
    if vector := couplings.vectors.get(prior.name):
        location, root = substitute([vector.location, vector.root], values)
        return VectorEffect(free, replace(vector, location=location, root=root), offset)
    if found := spread_of(prior):
        variance, known = found[1].separated()
        location, variance = substitute([found[0], variance], values)
        return Effect.along_axes(free, location, variance, known, offset)
    location, scale = substitute([x.node for x in location_and_scale(prior) or ()], values)
    return Effect(free, location, scale, prior.name in couplings.absorbed, offset)


def in_free(nodes: Iterable[Node], found: Mapping[str, Transform]) -> list[Node]:
    """Nodes of the model's own expressions, as functions of the free coordinates."""
    return substitute(nodes, {transform.free: transform.value for transform in found.values()})


def to_free(values: Mapping[str, Node], found: Mapping[str, Transform]) -> dict[str, Node]:
    """The free coordinates at which some unknowns take `values`, while the others keep theirs."""
    freed: dict[Node, Node] = {}
    for name in filter(values.__contains__, found):
        transform = found[name]
        freed[transform.free] = substitute([transform.inverse], {**freed, transform.free: values[name]})[0]
    return {free.detail: node for free, node in freed.items()}


def _times(matrix: Array, x: Node, like: Node) -> Node:
    return take(reduce("sum", apply("multiply", constant(matrix), move(x, np.ravel)), [1]), positions(like.shape))


def _simplex(x: Node) -> Mapped:
    """Softmax. It ignores the sum of the coordinates, which therefore gets a normal density of its own."""
    last, count = len(x.shape) - 1, x.shape[-1]

    def across(node: Node) -> Node:
        return move(node, lambda a: a[..., None])

    logs, given = apply("subtract", x, across(log_sum_exp(x, (last,)))), apply("log", x)
    total = across(reduce("sum", x, [last]))
    spare = apply("multiply", -0.5 / count**2, apply("square", total))
    # The change of variables has the determinant count * prod(p), and the sum has the variance count.
    spare = apply("add", spare, 0.5 * math.log(count / (2 * math.pi)) / count)
    inverse = apply("subtract", given, apply("divide", across(reduce("sum", given, [last])), count))
    mean = broadcast(apply("divide", total, count), x.shape)
    return Mapped(apply("exp", logs), apply("add", logs, spare), inverse, mean)


def _in_free(x: object, values: Mapping[Node, Node]) -> Node | None:
    return None if x is None else substitute([as_expr(x).node], values)[0]


def _between(x: Node, lower: Node | None, upper: Node | None) -> tuple[Node, ...]:
    """(value, log Jacobian, inverse)"""
    for bound, absent, without in ((lower, -math.inf, (None, upper)), (upper, math.inf, (lower, None))):
        if bound is not None and bound.known and absent in value_range(bound):
            # Some elements have no bound on this side. Each takes its own transform.
            open_ended = apply("equal", bound, absent)
            if value_range(open_ended)[0]:
                return _between(x, *without)
            finite = apply("where", open_ended, math.copysign(1e300, absent), bound)
            closed = _between(x, *((finite, upper) if absent < 0 else (lower, finite)))
            return tuple(apply("where", open_ended, a, b) for a, b in zip(_between(x, *without), closed, strict=True))
    if lower is None:
        if upper is None:
            return x, ZERO, x
        return apply("subtract", upper, apply("exp", x)), x, apply("log", apply("subtract", upper, x))
    log_above = apply("log", apply("subtract", x, lower))
    if upper is None:
        return apply("add", lower, apply("exp", x)), x, log_above
    width, share = apply("subtract", upper, lower), apply("sigmoid", x)
    slope = apply("add", apply("log", share), apply("log", apply("subtract", 1.0, share)))
    value = apply("add", lower, apply("multiply", width, share))
    if lower.known and upper.known and value_range(apply("add", lower, upper)) == (0, 0):
        # A wide interval about 0 would otherwise resolve values near 0 no finer than its width allows.
        value = apply("multiply", upper, apply("tanh", apply("multiply", 0.5, x)))
    inverse = apply("subtract", log_above, apply("log", apply("subtract", upper, x)))
    return value, apply("add", apply("log", width), slope), inverse
