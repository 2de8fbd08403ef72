"""Families of correlated vectors."""

import math
from typing import Any

import numpy as np

from ppl.dsl import axes as labelled
from ppl.dsl import linalg
from ppl.dsl.arrays import first_true
from ppl.dsl.axes import Axes, Labelled
from ppl.dsl.checks import DataChecks, locate
from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.expression import Expr, make
from ppl.dsl.math import exp, log, log1p, where
from ppl.dsl.matrix_supports import has_factor
from ppl.dsl.operations import Result, operation
from ppl.dsl.special import HALF_LOG_TWO_PI, log_gamma
from ppl.dsl.supports import POSITIVE
from ppl.errors import ModelError
from ppl.ir import matrices
from ppl.ir.foreign import externals
from ppl.ir.graph import Array, Node, Shape, walk
from ppl.ir.interpret import evaluate
from ppl.ir.whitening import Spread


def _frame(residuals: Labelled, matrix: Labelled) -> Axes:
    return labelled.broadcast(
        [(residuals.node.shape[:-1], residuals.axes[:-1]), (matrix.node.shape[:-2], matrix.axes[:-2])]
    )[1]


@operation("mahalanobis")
def _mahalanobis(residuals: Labelled, matrix: Labelled, *, kind: str) -> Result:
    return Spread.of(kind, matrix.node).squares(residuals.node)[0], _frame(residuals, matrix)


@operation("half_log_det")
def _half_log_det(residuals: Labelled, matrix: Labelled, *, kind: str) -> Result:
    """It takes the residuals because one routine may compute it together with their squares."""
    node = Spread.of(kind, matrix.node).squares(residuals.node)[1]
    return node, matrix.axes[: len(node.shape)]


@operation("correlate")
def _correlate(white: Labelled, matrix: Labelled, *, kind: str) -> Result:
    root = Spread(kind, matrix.node).root(nudged=matrix.node.shape[-1] > matrices.TINY)
    return matrices.times(root, white.node), (*_frame(white, matrix), white.axes[-1])


def _arbitrary_values(root: Node) -> list[Array]:
    """Its values at two arbitrary points, where each square unknown is a covariance and then a Cholesky factor."""
    rng, points = np.random.default_rng(0), (dict[Any, Array](), dict[Any, Array]())
    for node in walk([root], lambda node: node.known):
        if node.op == "input":
            values = np.full(node.shape, node.whole_range[0]) if node.whole_range else rng.uniform(0.3, 0.7, node.shape)
            points[0][node.detail] = points[1][node.detail] = values
            if len(node.shape) > 1 and (n := node.shape[-1]) == node.shape[-2]:
                points[0][node.detail] = (values + values.swapaxes(-1, -2)) / (2 * n) + np.eye(n)
                points[1][node.detail] = np.tril(points[0][node.detail])
    return [evaluate(root, point) for point in points]


def _plainly_asymmetric(values: Array) -> Array:
    """A difference of covariances may have a diagonal that is all rounding error."""
    return np.asarray(abs(values - values.swapaxes(-1, -2)) > linalg.ASYMMETRY * abs(values).max(initial=1e-6))


def check_matrix(x: Expr, subject: str, *, factor: bool = False) -> None:
    """Refuse data that are no covariance, or no `factor` of one, and an expression that cannot have the form."""
    if not linalg.side(x, subject):
        raise ModelError(f"{subject} must have at least one row")
    if x.node.known and not factor:
        linalg.check_positive_definite(x, subject)
    elif not externals([x.node]):
        tried = [evaluate(x.node)] if x.node.known else _arbitrary_values(x.node)
        with np.errstate(all="ignore"):
            faults = [abs(np.triu(values, 1)) > 0 if factor else _plainly_asymmetric(values) for values in tried]
        if all(fault.any() for fault in faults):
            form = "lower triangular" if factor else "symmetric"
            raise ModelError(f"{subject} must be {form}, but is not{locate(first_true(faults[0]), x.axes)}")
        if x.node.known and (bad := np.diagonal(tried[0], axis1=-2, axis2=-1) <= 0).any():
            raise ModelError(f"{subject} must have a positive diagonal, but has not{locate(first_true(bad), x.axes)}")


class WithMatrix(Distribution):
    """A family whose last parameter is a positive definite matrix, or the Cholesky factor of one."""

    @property
    def spelling(self) -> str:
        return next(reversed(self.parameters))

    @property
    def matrix(self) -> Expr:
        return self[self.spelling]

    @property
    def kind(self) -> str:
        """As `Spread` names it."""
        return self.spelling if self.spelling in ("chol", "precision") else "cov"

    @property
    def n(self) -> int:
        return linalg.side(self.matrix, f"the {self.spelling} of {type(self).__name__}")

    def check(self, data: DataChecks) -> None:
        super().check(data)
        check_matrix(self.matrix, f"the {self.spelling} of {type(self).__name__}", factor=self.kind == "chol")

    def _tests_of(self, name: str) -> list[Expr]:
        """Any matrix without a factor makes the density NaN. Only for a tiny one is a test of its own free."""
        x = self[name]
        if name != self.spelling or self.kind == "chol" or x.node.known or self.n > matrices.TINY:
            return super()._tests_of(name)
        core = matrices.scalar_and_matrix(x.node)[1]
        return [] if (core.args[0] if core.op == "take" else core).op == "input" or core.known else [has_factor(x)]


class _Elliptical(WithMatrix):
    event_rank = 1
    ranks = {"mean": 1, "loc": 1, **dict.fromkeys(("cov", "scale", "chol", "precision"), 2)}

    def centre(self) -> Expr:
        return self["mean" if "mean" in self.parameters else "loc"]

    def event(self) -> tuple[Shape, Axes]:
        n, centre = self.n, self.centre()
        if centre.shape[-1:] not in ((), (1,), (n,)):
            raise ModelError(
                f"the centre of {type(self).__name__} has shape {centre.shape}, "
                f"which does not fit the {self.spelling}'s {self.matrix.shape}"
            )
        return labelled.broadcast([(centre.shape[-1:], centre.axes[-1:]), ((n,), self.matrix.axes[-2:-1])])

    def _parts(self, x: Expr) -> tuple[Expr, Expr]:
        args = x - self.centre(), self.matrix
        return make("mahalanobis", *args, kind=self.kind), make("half_log_det", *args, kind=self.kind)

    def _correlated(self, noise: Noise) -> Expr:
        return make("correlate", noise.normal(), self.matrix, kind=self.kind)


class MvNormal(_Elliptical):
    """Normal vectors along the last axis, whose spread is `cov`, its lower factor `chol=` or `precision=`."""

    def __init__(self, mean: Any, cov: Any = None, *, chol: Any = None, precision: Any = None) -> None:
        super().__init__(mean=mean, **self.one_of(cov=cov, chol=chol, precision=precision))

    def formula(self, x: Expr) -> Expr:
        squares, half_log_det = self._parts(x)
        return -0.5 * squares - (half_log_det + self.n * HALF_LOG_TWO_PI)

    def draw(self, noise: Noise) -> Expr:
        return self["mean"] + self._correlated(noise)


class MvStudentT(_Elliptical):
    """Student's t for vectors. The matrix is `scale` (or `cov=`), `chol=` or `precision=`, as for MvNormal.

    Under any spelling, the covariance of its values is df / (df - 2) times the scale matrix.
    """

    domains = {"df": POSITIVE}

    def __init__(
        self, df: Any, loc: Any, scale: Any = None, *, cov: Any = None, chol: Any = None, precision: Any = None
    ) -> None:
        super().__init__(df=df, loc=loc, **self.one_of(scale=scale, cov=cov, chol=chol, precision=precision))

    def formula(self, x: Expr) -> Expr:
        df, n, (squares, half_log_det) = self["df"], self.n, self._parts(x)
        direct = log_gamma(0.5 * (df + n)) - log_gamma(0.5 * df) - 0.5 * n * log(math.pi * df)
        # The two gamma functions cancel as df grows, and Stirling's series takes over.
        series = 0.5 * (df + n - 1) * log1p(n / df) - 0.5 * n - n / (6 * df * (df + n)) - n * HALF_LOG_TWO_PI
        return where(df < 1e4, direct, series) - half_log_det - 0.5 * (df + n) * log1p(squares / df)

    def draw(self, noise: Noise) -> Expr:
        half = 0.5 * self["df"]
        stretch = exp(0.5 * (log(half) - noise.over(noise.shape[:-1]).log_gamma(half)))
        return self["loc"] + stretch[..., None] * self._correlated(noise)
