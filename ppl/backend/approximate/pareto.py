"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

import math

import numpy as np
from scipy import special

from ppl.ir.graph import Array

LARGEST_FAIR_K = 0.7
# A tail whose excesses are under this share of all the weight changes no estimate.
_SLIGHT = 0.01
_SHORTEST_TAIL = 5


def effective_size(log_weights: Array) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def generalised_pareto(excesses: Array) -> tuple[float, float]:
    """The shape k and the scale, from sorted positive values, by Zhang and Stephens (2009). k is shrunk towards 0.5."""
    count, points = len(excesses), 30 + math.isqrt(len(excesses))
    quartile = excesses[int(count / 4 + 0.5) - 1]
    # A grid over -k / scale, given which the likeliest k has a closed form.
    ratios = 1 / excesses[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-ratios[:, None] * excesses).mean(axis=1)
    profile = count * (np.log(-ratios / shapes) - shapes - 1)
    ratio = special.softmax(np.nan_to_num(profile, nan=-np.inf)) @ ratios
    shape = float(np.log1p(-ratio * excesses).mean())
    return (count * shape + 5) / (count + 10), -shape / ratio


def smoothed(log_weights: Array) -> tuple[Array, float]:
    """The log weights with the largest replaced by quantiles of their tail's fit, and its k. Some may be -inf."""
    count = int(np.isfinite(log_weights).sum())
    length = math.floor(min(count / 5, 3 * math.sqrt(count)))
    if length < _SHORTEST_TAIL:
        return log_weights, math.inf
    order, top = np.argsort(log_weights)[-length - 1 :], log_weights.max()
    weights = np.exp(log_weights[order] - top)
    if (weights - weights[0]).sum() < _SLIGHT * np.exp(log_weights - top).sum():
        # The fit below ignores scale, so it would find a shape even in rounding error. Hill's estimate of k does not.
        return log_weights, float(np.log(weights[1:] / weights[0]).mean())
    tail = order[weights > weights[0]]
    if len(tail) < _SHORTEST_TAIL:
        return log_weights, math.inf
    k, scale = generalised_pareto(np.maximum(weights[-len(tail) :] - weights[0], 1e-300))
    depths = -np.log1p(-(np.arange(len(tail)) + 0.5) / len(tail))
    result = log_weights.copy()
    result[tail] = top + np.log(np.clip(weights[0] + scale * depths * special.exprel(k * depths), 1e-300, 1))
    return result, k
