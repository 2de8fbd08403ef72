"""Families of covariance matrices, and of the factors of correlation matrices."""

import math
from typing import Any

import numpy as np

from ppl.dsl import linalg
from ppl.dsl.axes import PLAIN, Axes, Labelled
from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.distributions.multivariate import WithMatrix
from ppl.dsl.expression import Expr, as_expr, make
from ppl.dsl.math import exp, log, where
from ppl.dsl.matrix_supports import CorrelationFactor, PositiveDefinite, correlation_factor
from ppl.dsl.operations import Result, operation
from ppl.dsl.special import log_gamma
from ppl.dsl.supports import POSITIVE, Support
from ppl.errors import ModelError
from ppl.ir import matrices
from ppl.ir.graph import Shape


@operation("correlation_factor")
def _correlation_factor(free: Labelled) -> Result:
    return correlation_factor(free.node)[0], free.axes


@operation("whiten")
def _whiten(factor: Labelled, columns: Labelled) -> Result:
    """A triangular solve, which is NaN rather than an error where data are outside the support."""
    node = matrices.by_columns(matrices.solve_lower, factor.node, columns.node)
    return node, (PLAIN,) * len(node.shape)


class LKJCholesky(Distribution):
    """The lower Cholesky factor of an n by n correlation matrix R, whose density goes as det(R)^(eta - 1)."""

    event_rank = 2
    domains = {"eta": POSITIVE}
    support = CorrelationFactor()

    def __init__(self, n: int, eta: Any = 1.0) -> None:
        if not isinstance(n, int | np.integer) or isinstance(n, bool) or n < 1:
            raise ModelError(f"The n of LKJCholesky is the number of rows, a whole number from 1, but is {n!r}.")
        super().__init__(eta=eta)
        self.n = int(n)

    def keywords(self) -> dict[str, Any]:
        return {"n": self.n, **self.parameters}

    def event(self) -> tuple[Shape, Axes]:
        return (self.n, self.n), (PLAIN, PLAIN)

    def arguments(self) -> list[str]:
        return [str(self.n), *super().arguments()]

    def formula(self, x: Expr) -> Expr:
        n, eta, k = self.n, self["eta"][..., None], np.arange(1, self.n)
        volume = 0.5 * k * math.log(math.pi) + log_gamma(eta + 0.5 * (n - 1 - k)) - log_gamma(eta + 0.5 * (n - 1))
        return ((2 * eta + (n - 3 - k)) * log(linalg.diagonal(x)[..., 1:]) - volume).sum(-1)

    def draw(self, noise: Noise) -> Expr:
        """The partial correlations are independent, each a symmetric Beta on (-1, 1)."""
        shape = self["eta"][..., None, None] + 0.5 * np.maximum(self.n - 2 - np.arange(self.n), 0)
        return make("correlation_factor", 0.5 * (noise.log_gamma(shape) - noise.log_gamma(shape)))

    def centre(self) -> Any:
        return np.eye(self.n)


def log_wishart_volume(df: Expr, n: int) -> Expr:
    """The log normalising constant at a scale of the identity."""
    gammas = log_gamma(0.5 * (df[..., None] - np.arange(n))).sum(-1)
    return gammas + 0.5 * n * math.log(2) * df + 0.25 * n * (n - 1) * math.log(math.pi)


def half_log_det(factor: Expr) -> Expr:
    return log(linalg.diagonal(factor)).sum(-1)


class Covariance(WithMatrix):
    """What the Wishart family shares with its inverse."""

    event_rank = 2
    ranks = {"scale": 2}
    support = PositiveDefinite()
    inverted: bool

    def __init__(self, df: Any, scale: Any) -> None:
        super().__init__(df=df, scale=scale)

    def domain(self, name: str) -> Support:
        return Support(self.n - 1.0, open=True) if name == "df" else super().domain(name)

    def event(self) -> tuple[Shape, Axes]:
        return (self.n, self.n), self.matrix.axes[-2:]

    def formula(self, x: Expr) -> Expr:
        df, own = self["df"], make("factor", 0.5 * (x + linalg.matrix_transpose(x)))
        above, below = (make("factor", self["scale"]), own)[:: 1 if self.inverted else -1]
        squares = (make("whiten", below, above) ** 2).sum((-2, -1))
        powers = df * (half_log_det(above) - half_log_det(below)) - (self.n + 1) * half_log_det(own)
        return powers - 0.5 * squares - log_wishart_volume(df, self.n)

    @classmethod
    def drawn_factor(cls, df: Expr, root: Expr, noise: Noise) -> Expr:
        """The Cholesky factor of a draw, from that of the scale, by Bartlett's decomposition.

        Reversing his order gives a lower A with A'A a Wishart draw, so the inverse needs no second factorisation.
        """
        n = root.shape[-1]
        lost = np.arange(n)[::-1] if cls.inverted else np.arange(n)
        pivots = exp(0.5 * (noise.over(noise.shape[:-1]).log_gamma(0.5 * (df[..., None] - lost)) + math.log(2)))
        triangle = where(np.eye(n), pivots[..., None], linalg.tril(noise.normal(), -1))
        return root @ (make("whiten", triangle, as_expr(np.eye(n))) if cls.inverted else triangle)

    def draw(self, noise: Noise) -> Expr:
        factor = self.drawn_factor(self["df"], make("factor", self["scale"]), noise)
        return factor @ linalg.matrix_transpose(factor)

    def centre(self) -> Expr:
        df = self["df"][..., None, None]
        return self["scale"] / df if self.inverted else self["scale"] * df


class Wishart(Covariance):
    """Positive definite matrices with mean `df * scale`. It is the conjugate prior of a precision."""

    inverted = False


class InverseWishart(Covariance):
    """The inverse of a Wishart(df, inv(scale)) matrix. It is the conjugate prior of a covariance."""

    inverted = True
