"""Fit the metric to draws that have no gradients."""

import math

import numpy as np

from ppl.backend import metric
from ppl.backend.metric import Metric
from ppl.ir.graph import Array

LARGEST_DENSE, _LARGEST_QUADRATIC = 200, 24
# The share of the log density's variance that a quadratic may leave, and still stand for it.
_MISFIT = 0.03


def diagonal(deviations: Array, previous: Array) -> Metric:
    sd = np.sqrt(np.square(deviations).reshape(-1, previous.size).mean(axis=0))
    return Metric.diagonal(np.where((sd > 0) & (sd < 1e150), sd, 0.1 * previous))


def estimate(x: Array, present: Metric, levels: Array | None = None) -> tuple[Metric, bool]:
    """From (draw, value) positions and their log densities. Also whether they spread much further than `present`."""
    (count, size), centred = x.shape, x - x.mean(axis=0)
    if size > LARGEST_DENSE or not np.square(centred).sum() < 1e300:
        fitted = diagonal(centred, present.scale)
        return fitted, bool((fitted.scale > 4 * present.scale).any())
    whitener = present.rotation(-1) / present.scale
    gradients = None if levels is None else quadratic_gradients(x, levels)
    if gradients is not None and (exact := metric.dense(x, gradients)):
        return exact, bool(np.linalg.norm(whitener * exact.scale @ exact.rotation(1), 2) > 4)
    # Where draws are few, what they show of correlations is shrunk towards what was known before.
    z = centred @ whitener.T
    sd, trust = diagonal(z, np.ones(size)).scale, count / (count + 2 * size)
    values, vectors = np.linalg.eigh(trust * (z / sd).T @ (z / sd) / count + (1 - trust) * np.eye(size))
    change = sd[:, None] * vectors * np.sqrt(values)
    wider = np.linalg.norm(change, 2) > 1.6 * (1 + math.sqrt(3 * size / count))
    return Metric.of_factor(present.scale[:, None] * present.rotation(1) @ change), bool(wider)


def _whitened(x: Array) -> tuple[Array, Array] | None:
    """z with a unit covariance, and the W for which z = (x - mean) W."""
    centred, sd = x - x.mean(axis=0), x.std(axis=0)
    if len(x) <= x.shape[1] or not ((sd > 0) & (sd < 1e150)).all():
        return None
    _, singular, right = np.linalg.svd(centred / sd, full_matrices=False)
    matrix = right.T / sd[:, None] * (math.sqrt(len(x)) / np.maximum(singular, 1e-12 * singular[0]))
    return centred @ matrix, matrix


def gaussian_gradients(x: Array) -> Array:
    """Those of the Gaussian with the draws' mean and covariance, or zeros if there is none."""
    pair = _whitened(x)
    return np.zeros_like(x) if pair is None else -pair[0] @ pair[1].T


def quadratic_gradients(x: Array, levels: Array) -> Array | None:
    """Those of a concave quadratic fitted to the log densities, if one fits. It needs fewer draws than a covariance."""
    size = x.shape[1]
    a, b = np.triu_indices(size) if size <= _LARGEST_QUADRATIC else ((), ())
    if (
        not len(a)
        or len(x) < 1.25 * (len(a) + size) + 10
        or not np.isfinite(levels).all()
        or not (pair := _whitened(x))
    ):
        return None
    (z, matrix), levels = pair, levels - levels.mean()
    features = np.column_stack([z[:, a] * z[:, b], z, np.ones(len(z))])
    weights = np.linalg.lstsq(features, levels)[0]
    hessian = np.zeros((size, size))
    hessian[a, b] = weights[: len(a)]
    hessian += hessian.T
    misfit = np.square(levels - features @ weights).sum() / (len(z) - len(weights))
    if not (misfit < min(_MISFIT * levels.var(), 1.0) and np.linalg.eigvalsh(hessian)[-1] < 0):
        return None
    return np.asarray((z @ hessian + weights[len(a) : -1]) @ matrix.T)
