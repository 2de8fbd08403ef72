"""Correlated effects without a funnel: `effects`, with a Cholesky factor in the place of the scale.

Write the effect as m + L v, so that the prior of v is standard. Under a likelihood near a Gaussian of curvature I and
linear term h, v has the precision C C' = 1 + L' I L and the mean (C C')^-1 L' (h - I m). The sampler moves the standard
score under that. The density never inverts L, so a Gaussian process may be nearly singular.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ppl.analysis.effects import Scored
from ppl.dsl.distributions.multivariate import MvNormal, MvStudentT
from ppl.dsl.distributions.real import Normal
from ppl.dsl.model import Statement
from ppl.ir import matrices
from ppl.ir.graph import Node, constant, variable, walk
from ppl.ir.matrices import TINY, diagonal, part, solve_lower, times, transposed
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import ZERO, apply, broadcast, substitute
from ppl.ir.whitening import LONGEST_WRITTEN, Spread

_LONGEST_FULL = 24
# Added to a covariance's diagonal, in proportion. Below it a factor's last columns are rounding, and chains stall.
_FLOOR = 1e-12
# Past this many multiplications for one factorisation each, vectors that are not tiny share one curvature.
_MOST_UNPOOLED = 1_000_000


@dataclass(frozen=True)
class Correlated:
    """What a model says of an effect m + L v.

    Its unknown is the effect itself, with a "normal" prior or an "other" one, or is v if the user wrote it "whitened".
    """

    location: Node
    root: Node
    form: Literal["normal", "other", "whitened"]

    @property
    def parents(self) -> set[Hashable]:
        return {*self.location.inputs, *self.root.inputs}


def spread_of(prior: Statement) -> tuple[Node, Spread] | None:
    """The centre and the spread of a prior over vectors, unless they are too tame to need standardising."""
    dist = prior.dist
    if not isinstance(dist, MvNormal | MvStudentT) or type(dist) not in (MvNormal, MvStudentT):
        return None
    if dist.matrix.node.known and dist.n <= LONGEST_WRITTEN:
        return None
    return dist.centre().node, Spread.of(dist.kind, dist.matrix.node)


def has_fixed_axes(spread: Spread) -> bool:
    """Whether one basis makes it diagonal whatever the unknowns are, so that it is a scalar effect in that basis."""
    return len(spread.matrix.shape) == 2 and spread.separated()[1].matrix.known


def correlated(prior: Statement) -> Correlated | None:
    if (found := spread_of(prior)) is None or has_fixed_axes(found[1]):
        return None
    location, spread = found
    if process := spread.kind == "cov" and spread.n > TINY and type(prior.dist) is MvNormal:
        spread = Spread("cov", apply("multiply", spread.matrix, constant(1 + _FLOOR * np.eye(spread.n))))
    return Correlated(location, spread.root(nudged=process), "normal" if type(prior.dist) is MvNormal else "other")


def whitened(prior: Statement, likelihood: Sequence[Node]) -> tuple[Node, Node] | None:
    """`L @ z` and L, if z is standard normal, and the likelihood reads it only so, with L a Cholesky factor."""
    name, dist = prior.name, prior.dist
    if type(dist) is not Normal or prior.value.ndim != 1 or prior.value.size <= TINY:
        return None
    pair = [x.node for x in dist.location_and_scale()]
    if not all(node.known and value_range(node) == (k, k) for k, node in enumerate(pair)):
        return None
    for node in walk(likelihood, lambda node: name not in node.inputs):
        if node.op == "sum" and node.detail == (1,) and node.args[0].op == "multiply":
            root, z = node.args[0].args
            if z.op != "input" or z.detail != name or name in root.inputs or root.shape != z.shape * 2:
                continue
            if matrices.factored(matrices.scalar_and_matrix(root)[1]):
                rest = substitute(likelihood, {node: variable(("image", name), z.shape)})
                return None if any(name in other.inputs for other in rest) else (node, root)
    return None


@dataclass(frozen=True)
class VectorEffect(Scored):
    """I is a matrix for each short vector, and otherwise a diagonal.

    The likelihood is that of the effect plus `offset`.
    """

    prior: Correlated
    offset: Node = ZERO

    @property
    def full(self) -> bool:
        """A group's elements, such as an intercept and a slope, tend to meet in the data. A process's do not."""
        return self.score.shape[-1] <= (TINY if len(self.score.shape) == 1 else _LONGEST_FULL)

    @property
    def pooled(self) -> bool:
        return (n := self.score.shape[-1]) > TINY and n < self.score.size > _MOST_UNPOOLED / n**2

    @property
    def curvature(self) -> Node:
        shape = self.score.shape
        return variable(
            ("curvature", self.score.detail), (shape[-1:] if self.pooled else shape) + shape[-1:] * self.full
        )

    @cached_property
    def _factor(self) -> Node:
        """C"""
        root, curvature = self.prior.root, self.curvature
        stiff = matrices.product(curvature, root) if self.full else apply("multiply", part(curvature, None), root)
        gain = matrices.product(transposed(root), stiff)
        return matrices.cholesky(apply("add", gain, constant(np.eye(self.score.shape[-1]))))

    @cached_property
    def _shift(self) -> Node:
        """C' times the mean of v."""
        centre, slope = apply("add", self.prior.location, self.offset), self.pull
        if not (centre.known and value_range(centre) == (0, 0)):
            centre = broadcast(centre, centre.shape[:-1] + self.score.shape[-1:])
            held = times(self.curvature, centre) if self.full else apply("multiply", self.curvature, centre)
            slope = apply("subtract", slope, held)
        return solve_lower(self._factor, _transposed_times(self.prior.root, slope))

    @cached_property
    def _white(self) -> Node:
        """v"""
        return solve_lower(self._factor, apply("add", self._shift, self.score), transpose=True)

    @cached_property
    def _effect(self) -> Node:
        return apply("add", self.prior.location, times(self.prior.root, self._white))

    @property
    def value(self) -> Node:
        return self._white if self.prior.form == "whitened" else self._effect

    @property
    def log_jacobian(self) -> Node:
        """That of a "normal" effect includes its prior, which is exact in v where it would cancel in the effect."""
        own = apply("negative", apply("log", diagonal(self._factor)))
        if self.prior.form == "normal":
            own = apply("subtract", own, 0.5 * math.log(2 * math.pi))
            return apply("add", own, apply("multiply", -0.5, apply("square", self._white)))
        return own if self.prior.form == "whitened" else apply("add", own, apply("log", diagonal(self.prior.root)))

    def standardised(self, value: Node) -> Node:
        if self.prior.form != "whitened":
            value = solve_lower(self.prior.root, apply("subtract", value, self.prior.location))
        return apply("subtract", _transposed_times(self._factor, value), self._shift)

    def probes(self, wanted: Node, slope: Node) -> list[Node]:
        """What `backend.curvature` measures it by, given the `slope` of the log density in the score.

        They are its value; the score for the value `wanted`; what the likelihood sees; the likelihood's slope in that;
        and the change of score that moves that by about `wanted` standard deviations.
        """
        root, curvature = self.prior.root, diagonal(self.curvature) if self.full else self.curvature
        precision = apply("add", apply("divide", 1.0, matrices.total(apply("square", root))), curvature)
        step = solve_lower(root, apply("divide", wanted, apply("sqrt", precision)))
        pulled = solve_lower(root, apply("add", times(self._factor, slope), self._white), transpose=True)
        seen = apply("add", self._effect, self.offset)
        return [self.value, self.standardised(wanted), seen, pulled, _transposed_times(self._factor, step)]


def _transposed_times(matrix: Node, vectors: Node) -> Node:
    return times(transposed(matrix), vectors)
