"""Covariance functions of Gaussian processes, and their predictions.

A covariance function takes `x`, of shape (n,) or (n, d), and gives the (n, n) covariance; with `other`, of shape (m,)
or (m, d), it gives the (n, m) one. `amplitude` is a standard deviation. `length` is a number, or one for each of the d
dimensions. Sums and products of covariances are covariances.
"""

import math
from typing import Any

from ppl.dsl import linalg
from ppl.dsl.checks import check_support
from ppl.dsl.expression import Expr, as_expr, mention
from ppl.dsl.math import exp, log1p, sin, sqrt
from ppl.dsl.supports import POSITIVE
from ppl.errors import ModelError

__all__ = [
    "conditional_cov",
    "conditional_mean",
    "conditional_variance",
    "exponential",
    "linear",
    "matern",
    "periodic",
    "rational_quadratic",
    "squared_exponential",
]


def squared_exponential(x: Any, other: Any = None, *, amplitude: Any = 1.0, length: Any = 1.0) -> Expr:
    """amplitude^2 exp(-r^2 / 2), where r is the distance in units of `length`."""
    return as_expr(amplitude) ** 2 * exp(_weighted(_gaps(x, other) ** 2, -0.5, length))


def matern(x: Any, other: Any = None, *, nu: float, amplitude: Any = 1.0, length: Any = 1.0) -> Expr:
    """The Matern covariance of smoothness `nu`, which is 0.5, 1.5 or 2.5."""
    if isinstance(nu, Expr) or nu not in (0.5, 1.5, 2.5):
        raise ModelError(f"The nu of matern must be 0.5, 1.5 or 2.5, but is {nu!r}.")
    squares, length = _gaps(x, other) ** 2, _positive(length, "length")
    # With one length, the root is of data alone.
    s = (
        sqrt(_weighted(squares, 2 * nu, length))
        if length.ndim
        else sqrt(squares.sum(-1)) * (math.sqrt(2 * nu) / length)
    )
    decay = as_expr(amplitude) ** 2 * exp(-s)
    return decay if nu == 0.5 else decay * (1 + s) if nu == 1.5 else decay * (1 + s + s**2 / 3)


def exponential(x: Any, other: Any = None, *, amplitude: Any = 1.0, length: Any = 1.0) -> Expr:
    """amplitude^2 exp(-r): `matern` with nu = 0.5."""
    return matern(x, other, nu=0.5, amplitude=amplitude, length=length)


def rational_quadratic(x: Any, other: Any = None, *, alpha: Any, amplitude: Any = 1.0, length: Any = 1.0) -> Expr:
    """amplitude^2 (1 + r^2 / (2 alpha))^-alpha, a mixture of squared exponentials of many lengths."""
    alpha = _positive(alpha, "alpha")
    return as_expr(amplitude) ** 2 * exp(-alpha * log1p(_weighted(_gaps(x, other) ** 2, 0.5 / alpha, length)))


def periodic(x: Any, other: Any = None, *, period: Any, amplitude: Any = 1.0, length: Any = 1.0) -> Expr:
    """amplitude^2 exp(-2 sin^2(pi gap / period) / length^2), multiplied over the dimensions."""
    gaps = _gaps(x, other)
    waves = sin(gaps * (math.pi / _each_dimension(period, "period", gaps)))
    return as_expr(amplitude) ** 2 * exp(_weighted(waves**2, -2.0, length))


def linear(x: Any, other: Any = None, *, amplitude: Any = 1.0, length: Any = 1.0, centre: Any = 0.0) -> Expr:
    """amplitude^2 times the dot product of (x - centre) / length at the two points."""
    rows, columns = _pair(x, other)
    return as_expr(amplitude) ** 2 * _weighted((rows - centre) * (columns - centre), 1.0, length)


def conditional_mean(cov: Any, cross: Any, values: Any) -> Expr:
    """The mean at m new points of a process of mean 0, given its `values` at n old ones.

    `cov` is (n, n), with the noise on its diagonal if the values have any. `cross` is (n, m).
    """
    return linalg.cho_solve(linalg.cholesky(cov), values) @ cross


def conditional_cov(cov: Any, cross: Any, new: Any) -> Expr:
    """The (m, m) covariance at the new points, given the old ones. Before them it is `new`."""
    white = linalg.solve_triangular(linalg.cholesky(cov), cross, lower=True)
    return new - linalg.matrix_transpose(white) @ white


def conditional_variance(cov: Any, cross: Any, variance: Any) -> Expr:
    """The diagonal of `conditional_cov`, from the `variance` at the new points, such as amplitude^2."""
    return variance - (linalg.solve_triangular(linalg.cholesky(cov), cross, lower=True) ** 2).sum(-2)


def _pair(x: Any, other: Any) -> tuple[Expr, Expr]:
    """Points of shapes (n, 1, d) and (1, m, d)."""
    given = [as_expr(points, "The inputs of a covariance function") for points in (x, x if other is None else other)]
    rows, columns = (points[:, None] if points.ndim == 1 else points for points in given)
    if rows.ndim != 2 or columns.ndim != 2 or rows.shape[1] != columns.shape[1]:
        raise ModelError(
            f"A covariance function takes points of shape (n,) or (n, d), with one d, but those of {mention(*given)} "
            f"have shapes {given[0].shape} and {given[1].shape}."
        )
    return rows[:, None], columns[None]


def _gaps(x: Any, other: Any) -> Expr:
    rows, columns = _pair(x, other)
    return rows - columns


def _positive(value: Any, name: str) -> Expr:
    value = as_expr(value, f"The {name} of a covariance function")
    try:
        check_support(value, POSITIVE, f"The {name} of a covariance function")
    except ModelError as error:
        raise ModelError(f"{error}.") from None
    return value


def _each_dimension(value: Any, name: str, terms: Expr) -> Expr:
    value = _positive(value, name)
    if value.shape not in ((), (1,), terms.shape[-1:]):
        raise ModelError(
            f"The {name} of a covariance function, from {mention(value)}, has shape {value.shape}, "
            f"but the points have {terms.shape[-1]} dimensions."
        )
    return value


def _weighted(terms: Expr, weight: Any, length: Any) -> Expr:
    """The sum over the dimensions of weight * terms / length^2."""
    weights = weight / _each_dimension(length, "length", terms) ** 2
    return (terms * weights).sum(-1) if weights.ndim else terms.sum(-1) * weights
