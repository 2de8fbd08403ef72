"""Random walks and autoregressions without a funnel: `effects`, for a prior whose precision is banded.

Under a likelihood near a Gaussian of curvature I and linear term h at each time, a pass backwards gathers what the
future says of each value. Given the values before it, that value is then normal with a precision P and a mean that is
linear in them. The sampler moves the standard scores under those, at a cost linear in the length.
"""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.analysis.effects import Scored
from ppl.analysis.wrap import wrap
from ppl.dsl.distributions.real import LocationScale
from ppl.dsl.distributions.series import AutoRegressive
from ppl.dsl.expression import Expr, as_expr
from ppl.dsl.math import concatenate, log, sqrt
from ppl.dsl.model import Statement
from ppl.dsl.recurrence import scan_last
from ppl.ir.graph import Node
from ppl.ir.rewrite import ZERO, broadcast, substitute

_LONGEST_MEMORY = 6
# What stands for the precision of a first value whose prior has no scale. Any positive number is valid.
_VAGUE = 0.01


@dataclass(frozen=True)
class Series:
    """d = x - mean is normal about constant + sum of coefficients[k] d[t - 1 - k]. All broadcast against x."""

    mean: Node
    constant: Node
    precision: Node
    coefficients: tuple[Node, ...]

    @property
    def parents(self) -> set[Hashable]:
        return {name for node in (self.mean, self.constant, self.precision, *self.coefficients) for name in node.inputs}

    def substituted(self, values: Mapping[Node, Node]) -> "Series":
        mean, constant, precision, *rest = substitute(
            [self.mean, self.constant, self.precision, *self.coefficients], values
        )
        return Series(mean, constant, precision, tuple(rest))


def series_of(prior: Statement) -> Series | None:
    dist, shape = prior.dist, prior.value.shape
    if not isinstance(dist, AutoRegressive) or not len(dist.rule()[0]) <= min(_LONGEST_MEMORY, shape[-1] - 1):
        return None
    coefficients, mean, constant = dist.rule()
    precision, order = 1 / dist.step(0, 0.0).location_and_scale()[1] ** 2, len(coefficients)

    def after(first: Expr | float, rest: Expr) -> Expr:
        first, rest = as_expr(first), wrap(rest.node)
        batch = np.broadcast_shapes(first.shape[:-1], rest.shape[:-1])
        first, rest = wrap(broadcast(first.node, (*batch, order))), wrap(broadcast(rest.node, (*batch, shape[-1])))
        return concatenate([first, rest[..., order:]], -1)

    for initial in dist.parts:
        location, scale = initial.location_and_scale() if isinstance(initial, LocationScale) else (0.0, _VAGUE**-0.5)
        constant = after(wrap(as_expr(location).node) - wrap(broadcast(mean.node, shape))[..., :order], constant)
        precision, coefficients = after(1 / scale**2, precision), [after(0.0, c) for c in coefficients]
    return Series(mean.node, constant.node, precision.node, tuple(c.node for c in coefficients))


@dataclass(frozen=True)
class SeriesEffect(Scored):
    """The likelihood is that of the series plus `offset`."""

    prior: Series
    offset: Node = ZERO
    full = pooled = False

    def _whole(self, node: Node) -> Expr:
        return wrap(broadcast(node, self.score.shape))

    @cached_property
    def _conditionals(self) -> tuple[Expr, Expr, list[Expr]]:
        """sqrt(P), and the constant and the coefficients of the mean."""
        prior, curvature = self.prior, wrap(self.curvature)
        pull = wrap(self.pull) - curvature * (wrap(prior.mean) + wrap(self.offset))
        given = [curvature, pull, *map(self._whole, (prior.constant, prior.precision, *prior.coefficients))]
        order = len(prior.coefficients)
        nothing = (as_expr(np.zeros(self.score.shape[:-1])),) * (order * (order + 3) // 2)
        gathered = scan_last(lambda future, *now: _absorb(future, *now)[0], nothing, *(x[..., :0:-1] for x in given))
        future = tuple(concatenate([x[..., ::-1], nothing[0][..., None]], -1) for x in gathered)
        precision, constant, *coefficients = _absorb(future, *given)[1]
        return sqrt(precision), constant, coefficients

    @cached_property
    def value(self) -> Node:
        root, constant, coefficients = self._conditionals

        def step(lags: tuple[Expr, ...], value: Expr, *weights: Expr) -> tuple[Expr, ...]:
            return sum((w * lag for w, lag in zip(weights[::-1], lags[::-1], strict=True)), value), *lags[:-1]

        zeros = (as_expr(np.zeros(self.score.shape[:-1])),) * len(coefficients)
        return (
            wrap(self.prior.mean) + scan_last(step, zeros, constant + wrap(self.score) / root, *coefficients)[0]
        ).node

    @property
    def log_jacobian(self) -> Node:
        return (-log(self._conditionals[0])).node

    def _surprises(self, gaps: Expr) -> Expr:
        """How far each lies from what those before it lead one to expect."""
        return gaps - sum(c * _shifted(gaps, k) for k, c in enumerate(self._conditionals[2], 1))

    def standardised(self, value: Node) -> Node:
        root, constant, _ = self._conditionals
        return (root * (self._surprises(self._whole(value) - wrap(self.prior.mean)) - constant)).node

    def probes(self, wanted: Node, slope: Node) -> list[Node]:
        """As `VectorEffect.probes`."""
        root, _, coefficients = self._conditionals
        seen, excess = wrap(self.value) + wrap(self.offset), root * (wrap(slope) + wrap(self.score))
        excess = excess - sum(_shifted(c * excess, -k) for k, c in enumerate(coefficients, 1))
        pulled = excess + wrap(self.pull) - wrap(self.curvature) * seen
        step = root * self._surprises(wrap(wanted) / root)
        return [self.value, self.standardised(wanted), seen.node, pulled.node, step.node]


def _shifted(x: Expr, by: int) -> Expr:
    """Later in time, with zeros where nothing was."""
    zeros = np.zeros((*x.shape[:-1], abs(by)))
    return concatenate([zeros, x[..., :-by]] if by > 0 else [x[..., -by:], zeros], -1)


def _absorb(
    future: tuple[Expr, ...], curvature: Expr, pull: Expr, constant: Expr, precision: Expr, *coefficients: Expr
) -> tuple[tuple[Expr, ...], list[Expr]]:
    """Integrate out one time. Returns what is then known of earlier values, and its P, constant and coefficients.

    `future` is a log density in this value and the last few: its linear terms, then its precision's upper triangle.
    """
    order = len(coefficients)
    pairs = list(itertools.combinations_with_replacement(range(order), 2))
    matrix: dict[tuple[int, int], Expr] = dict(zip(pairs, future[order:], strict=True))
    stiffness = matrix[0, 0] + curvature
    slope, total = future[0] + pull - stiffness * constant, stiffness + precision
    ties, linear = [*(matrix[0, k] for k in range(1, order)), None], [*future[1:order], None]
    share, pushes = (
        precision / total,
        [stiffness * c if b is None else stiffness * c + b for c, b in zip(coefficients, ties, strict=True)],
    )
    terms, entries = [], []
    for c, b, earlier in zip(coefficients, ties, linear, strict=True):
        terms.append(slope * share * c if b is None else slope * share * c + earlier - b * (constant + slope / total))
    for i, j in pairs:
        entry = share * coefficients[j] * pushes[i]
        if (b := ties[j]) is not None:
            entry = entry + b * (coefficients[i] - pushes[i] / total) + matrix[i + 1, j + 1]
        entries.append(entry)
    own = [total, constant + slope / total, *(c - push / total for c, push in zip(coefficients, pushes, strict=True))]
    return (*terms, *entries), own
