"""Families in which a hidden label chooses among components. The label is summed out, and can be recovered."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.dsl.axes import Axes
from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.distributions.categories import Categorical, chances_domain
from ppl.dsl.distributions.compound import Compound
from ppl.dsl.distributions.discrete import DiscreteUniform
from ppl.dsl.expression import Expr, as_expr, call
from ppl.dsl.math import log, logsumexp, softmax, stack, where
from ppl.dsl.supports import PROBABILITY, Support
from ppl.errors import ModelError
from ppl.ir.graph import Shape
from ppl.ir.interpret import evaluate

# Up to here each component gets code of its own, which runs along the rows.
_FEW = 8

Components = Distribution | Sequence[Distribution]


class Hidden(Compound):
    """Its components are a list, or one distribution whose last axis runs over them."""

    part_name = "components"

    def __init__(self, components: Components, **parameters: Any) -> None:
        self._joined = not isinstance(components, list | tuple)
        super().__init__([components] if self._joined else components, **parameters)  # type: ignore[arg-type]
        kinds = {(part.event_rank, part.support.whole) for part in self.parts}
        if len(kinds) != 1:
            raise ModelError(
                f"{type(self).__name__} needs components whose values are of one kind, but got {components}."
            )
        self._event_rank = self.event_rank = kinds.pop()[0]
        self.inner_rank, self.any_length = int(self._joined), self.parts[0].any_length

    def keywords(self) -> dict[str, Any]:
        return super().keywords() if self._joined else self.own | {self.part_name: self.parts}

    @property
    def count(self) -> int:
        raise NotImplementedError

    def probabilities(self, x: Any) -> Expr:
        """The chance of each label given the values `x`, along a new last axis. `m.derive` records it."""
        raise NotImplementedError

    def labels(self, x: Expr, uniform: Expr) -> Expr:
        """A draw of the labels given `x`, from a uniform number for each."""
        return chosen(self.probabilities(x), uniform)

    def label_shape(self, shape: Shape) -> Shape:
        return shape[: len(shape) - self._event_rank]

    def event(self) -> tuple[Shape, Axes]:
        given = self.parts[0].batch()[0][-1:] if self._joined else (len(self.components()),)
        if given != (self.count,) and not (self._joined and given in ((), (1,))):
            raise ModelError(
                f"{type(self).__name__} has chances for {self.count} components, but {given[0]} components"
            )
        if len(events := {part.event()[0] for part in self.parts}) > 1:
            raise ModelError(
                f"the components of {type(self).__name__} have values of different shapes, {sorted(events)}"
            )
        return self.parts[0].event()

    def components(self) -> list[Distribution]:
        return [_component(self.parts[0], k) for k in range(self.count)] if self._joined else self.parts

    @property
    def support(self) -> Support:
        supports = [part.support for part in (self.parts if self._joined else self.components())]
        return hull(supports) if supports[0].whole or supports[0].is_interval else supports[0]

    def _densities(self, x: Expr) -> list[Expr]:
        return [_within(part, x) for part in self.components()]

    def _stacked_densities(self, x: Expr) -> Expr:
        """The components' log densities, along a new last axis."""
        if not self._joined:
            return stack(self._densities(x), -1) + np.zeros((*self.label_shape(x.shape), 1))
        each = _within(self.parts[0], x[..., None, *[slice(None)] * self._event_rank])
        whole = (*self.label_shape(x.shape), self.count)
        return each if each.shape == whole else each + np.zeros(whole)

    def _draw_given(self, labels: Expr, noise: Noise) -> Expr:
        labels, (first, *others) = labels[..., *[None] * self._event_rank], self.components()
        value = first.draw(noise)
        for k, part in enumerate(others, 1):
            value = where(labels == k, part.draw(noise), value)
        return value


def hull(supports: Sequence[Support]) -> Support:
    """One interval that holds all their elements, whatever the unknowns are."""
    lows, highs = zip(*(support.range() for support in supports), strict=True)
    lower, upper = (None if math.isinf(end) else end for end in (min(lows), max(highs)))
    return Support(lower, upper, open=all(s.open for s in supports), whole=all(s.whole for s in supports))


def _component(dist: Distribution, k: int) -> Distribution:
    own = {
        name: p[..., min(k, p.shape[-1 - rank] - 1), *[slice(None)] * rank] if p.ndim > (rank := dist.rank(name)) else p
        for name, p in dist.parameters.items()
    }
    return dist.with_parameters(own)


def _within(dist: Distribution, x: Expr) -> Expr:
    """Its log density, at values that another component may allow and it may not."""
    inside = dist.supports(x) if dist.support.conditions(x) else as_expr(True)
    return (
        dist.formula(x)
        if inside.node.known and evaluate(inside.node).all()
        else where(inside, dist.formula(x), -np.inf)
    )


def chosen(chances: Expr, uniform: Expr) -> Expr:
    """A place along the last axis, in proportion to `chances`."""
    running = chances.cumsum(-1)
    return (running[..., :-1] <= uniform[..., None] * running[..., -1:]).sum(-1)


class Mixture(Hidden):
    """A value from one of the components, which is chosen with the chances `weights` along their last axis.

    `components` is a list of distributions, or one whose last axis runs over the components.
    """

    ranks = {"weights": 1}

    def __init__(self, weights: Any, components: Components) -> None:
        super().__init__(components, weights=weights)

    def own_domain(self, name: str) -> Support:
        return chances_domain(self[name])

    @property
    def count(self) -> int:
        if not self["weights"].ndim or not self["weights"].shape[-1]:
            raise ModelError("the weights of Mixture need a last axis with one entry for each component")
        return self["weights"].shape[-1]

    def _log_weights(self) -> list[Expr]:
        logs = log(self["weights"])
        return [logs[..., k] for k in range(self.count)]

    def _joint(self, x: Expr) -> list[Expr]:
        return [weight + density for weight, density in zip(self._log_weights(), self._densities(x), strict=True)]

    def formula(self, x: Expr) -> Expr:
        if self._joined and self.count > _FEW:
            return logsumexp(log(self["weights"]) + self._stacked_densities(x), -1)
        joint = self._joint(x)
        return call("logaddexp", *joint) if len(joint) == 2 else logsumexp(stack(joint), 0)

    def mass_formula(self, lower: Expr, upper: Expr) -> Expr:
        pairs = zip(self._log_weights(), self.components(), strict=True)
        return logsumexp(stack([weight + part.log_mass(lower, upper) for weight, part in pairs]), 0)

    def probabilities(self, x: Any) -> Expr:
        x = as_expr(x)
        return softmax(stack(self._joint(x), -1) + np.zeros((*self.label_shape(x.shape), 1)))

    def draw(self, noise: Noise) -> Expr:
        label = Categorical(logit=stack(self._log_weights(), -1))
        return self._draw_given(label.draw(noise.over(self.label_shape(noise.shape))), noise)


class ZeroInflated(Mixture):
    """0 with the chance `p_zero`, and otherwise a value from `dist`. Its label is 0 for such a zero, else 1.

    If `dist` is continuous it gives no zeros of its own, and the result can only be observed.
    """

    def __init__(self, p_zero: Any, dist: Distribution) -> None:
        Hidden.__init__(self, [dist], p_zero=p_zero)
        if dist.event_rank:
            raise ModelError(f"ZeroInflated takes a family of single numbers, not {type(dist).__name__}.")

    def keywords(self) -> dict[str, Any]:
        return self.own | {"dist": self.parts[0]}

    def own_domain(self, name: str) -> Support:
        return PROBABILITY

    @property
    def count(self) -> int:
        return 2

    def components(self) -> list[Distribution]:
        return [DiscreteUniform(0.0, 0.0), *self.parts]

    def _log_weights(self) -> list[Expr]:
        return [log(self["p_zero"]), log(1 - self["p_zero"])]

    def _densities(self, x: Expr) -> list[Expr]:
        zero, other = super()._densities(x)
        if self.parts[0].support.whole:
            return [zero, other]
        if not x.node.known:
            raise ModelError("ZeroInflated of a continuous family has no density at 0, so it can only be observed.")
        return [zero, where(x == 0, -np.inf, other)]
