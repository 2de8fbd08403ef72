"""The base noises that every draw is written over."""

from __future__ import annotations

import copy
from typing import Literal

import numpy as np

from ppl.dsl.expression import Expr, as_expr
from ppl.ir.graph import Shape
from ppl.ir.interpret import evaluate

NoiseKind = Literal["normal", "uniform", "log_gamma", "poisson", "binomial"]


class Noise:
    """Each is drawn at once, from `rng`."""

    def __init__(self, rng: np.random.Generator, shape: Shape) -> None:
        self.rng, self.shape = rng, shape

    def over(self, shape: Shape) -> Noise:
        """The same source, for draws of another shape."""
        twin = copy.copy(self)
        twin.shape = shape
        return twin

    def uniform(self) -> Expr:
        """Strictly between 0 and 1."""
        return as_expr((self.rng.integers(2**52, size=self.shape) + 0.5) / 2**52)

    def normal(self) -> Expr:
        return as_expr(self.rng.standard_normal(self.shape))

    def log_gamma(self, shape: Expr) -> Expr:
        """The logarithm of a Gamma(shape, 1) draw, which itself rounds to 0 when the shape is small."""
        boosted = self.rng.standard_gamma(evaluate(shape.node) + 1, self.shape)
        return as_expr(np.log(boosted)) - self.rng.standard_exponential(self.shape) / shape

    def poisson(self, mean: Expr) -> Expr:
        return as_expr(self.rng.poisson(evaluate(mean.node), self.shape))

    def binomial(self, n: Expr, p: Expr) -> Expr:
        return as_expr(self.rng.binomial(evaluate(n.node).astype(np.int64), evaluate(p.node), self.shape))


class NamedNoise(Noise):
    """Noises that are not drawn now: a subclass gives an expression to stand for each."""

    def named(self, kind: NoiseKind, *parameters: Expr) -> Expr:
        raise NotImplementedError

    def uniform(self) -> Expr:
        return self.named("uniform")

    def normal(self) -> Expr:
        return self.named("normal")

    def log_gamma(self, shape: Expr) -> Expr:
        return self.named("log_gamma", shape)

    def poisson(self, mean: Expr) -> Expr:
        return self.named("poisson", mean)

    def binomial(self, n: Expr, p: Expr) -> Expr:
        return self.named("binomial", n, p)
