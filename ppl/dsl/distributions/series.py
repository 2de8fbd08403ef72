"""Gaussian series in which each value depends on the last few. Time runs along the last axis."""

from typing import Any

import numpy as np

from ppl.dsl import axes as labelled
from ppl.dsl.axes import PLAIN, Axes
from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.distributions.compound import Compound
from ppl.dsl.distributions.real import Normal
from ppl.dsl.expression import Expr, as_expr
from ppl.dsl.math import concatenate
from ppl.dsl.recurrence import scan_last
from ppl.errors import ModelError
from ppl.ir.graph import Shape

_SPREADS = ("sd", "variance", "precision")


class AutoRegressive(Compound):
    """x[t] - mean = constant + sum of coefficients[k] (x[t - 1 - k] - mean) + Normal(0, sd).

    The first values, one for each coefficient, are from the distribution `initial`. Without one they follow the same
    rule, with the values before the start at `mean`. The other parameters broadcast against the values, so they may
    change with time. The spread may be given as `variance=` or `precision=`.
    """

    domains = Normal.domains
    ranks = dict.fromkeys(("coefficients", "mean", "constant", "drift", *_SPREADS), 1)
    event_rank, inner_rank, any_length, part_name = 1, 1, True, "initial"

    def __init__(
        self,
        coefficients: Any,
        sd: Any = None,
        *,
        mean: Any = 0.0,
        constant: Any = 0.0,
        initial: Distribution | None = None,
        variance: Any = None,
        precision: Any = None,
    ) -> None:
        spread = self.one_of(sd=sd, variance=variance, precision=precision)
        super().__init__(
            [initial] if initial is not None else [], coefficients=coefficients, **spread, mean=mean, constant=constant
        )

    def rule(self) -> tuple[list[Expr], Expr, Expr]:
        """The coefficients, each ready to broadcast against the values; the mean; and the constant."""
        given = self["coefficients"]
        if given.ndim < 2:
            return list(given) if given.ndim else [given], self["mean"], self["constant"]
        return [given[..., k, None] for k in range(given.shape[-1])], self["mean"], self["constant"]

    def event(self) -> tuple[Shape, Axes]:
        order = len(self.rule()[0])
        for part in self.parts:
            if (
                part.event_rank
                or part.support.conditions(as_expr(0.0))
                or part.frame()[0][-1:] not in ((), (1,), (order,))
            ):
                raise ModelError(
                    f"initial must be a family on the whole real line, whose last axis has length 1 or {order}"
                )
        along = [(p.shape[-1:], p.axes[-1:]) for name, p in self.own.items() if name != "coefficients"]
        return labelled.broadcast([((1,), (PLAIN,)), *along])

    def step(self, start: int, centre: Any) -> Normal:
        """The distributions of the values from a time on."""
        return Normal(centre, **{name: _from(self[name], start) for name in _SPREADS if name in self.parameters})

    def formula(self, x: Expr) -> Expr:
        (coefficients, mean, constant), length = self.rule(), x.shape[-1]
        order, gaps = len(coefficients), _untimed(x - mean)
        start = order if self.parts else 0
        if self.parts and length < order:
            raise ModelError(f"it has {order} initial values, but only {length} values in all")
        if not self.parts:
            gaps = concatenate([np.zeros((*gaps.shape[:-1], order)), gaps], -1)
        centre = _from(mean + constant, start)
        for k, coefficient in enumerate(coefficients):
            centre = centre + coefficient * gaps[..., order - 1 - k : gaps.shape[-1] - 1 - k]
        total = self.step(start, centre).formula(_from(x, start, whole=True)).sum(-1)
        for part in self.parts:
            total = total + (part.formula(x[..., :order]) + np.zeros(order)).sum(-1)
        return total

    def draw(self, noise: Noise) -> Expr:
        (coefficients, mean, constant), batch = self.rule(), noise.shape[:-1]
        order, mean = len(coefficients), _untimed(mean + np.zeros(noise.shape))
        start = order if self.parts else 0
        first = (
            self.parts[0].draw(noise.over((*batch, order))) - mean[..., :order]
            if start
            else as_expr(np.zeros((*batch, order)))
        )
        shocks = self.step(start, _from(constant, start)).draw(noise.over((*batch, noise.shape[-1] - start)))

        def step(lags: tuple[Expr, ...], shock: Expr) -> tuple[Expr, ...]:
            for coefficient, lag in zip(coefficients, lags, strict=True):
                shock = shock + (coefficient[..., 0] if coefficient.ndim else coefficient) * lag
            return shock, *lags[:-1]

        rest = scan_last(step, tuple(first[..., ::-1][..., k] for k in range(order)), shocks)[0]
        return mean + concatenate([first[..., :start], rest], -1)

    def centre(self) -> Any:
        return self.rule()[1]


class GaussianRandomWalk(AutoRegressive):
    """x[t] = x[t - 1] + drift + Normal(0, sd). The first value is from `initial`, or else is one step from 0."""

    def __init__(
        self,
        sd: Any = None,
        *,
        drift: Any = 0.0,
        initial: Distribution | None = None,
        variance: Any = None,
        precision: Any = None,
    ) -> None:
        spread = self.one_of(sd=sd, variance=variance, precision=precision)
        Compound.__init__(self, [initial] if initial is not None else [], **spread, drift=drift)

    def rule(self) -> tuple[list[Expr], Expr, Expr]:
        return [as_expr(1.0)], as_expr(0.0), self["drift"]

    def centre(self) -> Any:
        return self.parts[0].centre() if self.parts else None


def _untimed(x: Expr) -> Expr:
    """Without the labels of its last axis, since values at different times are to meet."""
    return x[..., np.arange(x.shape[-1])] if x.ndim and x.axes[-1] is not PLAIN else x


def _from(x: Expr, start: int, *, whole: bool = False) -> Expr:
    """From a time on, unless it is the same at all times."""
    return _untimed(x)[..., start:] if x.ndim and (whole or x.shape[-1] > 1) else x
