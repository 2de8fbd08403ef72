"""R-hat, effective sample sizes and Monte Carlo errors, for many variables at once.

They follow Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021) as arviz-stats does, and are tested
against it. It is not called because it would take longer than most fits. Unlike it, these do not depend
on a variable's scale, and are NaN for a constant.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from numbers import Real
from typing import Any, Literal

import numpy as np
from scipy import fft, special

from ppl.errors import ModelError
from ppl.ir.graph import Array

COLUMNS = ("mean", "sd", "ess_bulk", "ess_tail", "r_hat", "mcse_mean", "mcse_sd")
# The quantiles of ArviZ's summary: its default interval is 89%.
TAILS = (0.11, 0.89)
_BLOCK = 2**17
_FIRST_LAGS = 12


def diagnose(draws: Array, cores: int = 1) -> dict[str, Array]:
    """Each of COLUMNS for (chain, draw, value) draws."""
    chains, length, size = draws.shape
    result = np.full((len(COLUMNS), size), np.nan)
    step = max(_BLOCK // (chains * length), 1)

    def fill(start: int) -> None:
        block = np.ascontiguousarray(draws[..., start : start + step].transpose(2, 0, 1), dtype=np.float64)
        with np.errstate(all="ignore"):
            _diagnose(block, result[:, start : start + step])

    with ThreadPoolExecutor(cores) as pool:
        list((pool.map if cores > 1 and size > step else map)(fill, range(0, size, step)))
    return dict(zip(COLUMNS, result, strict=True))


def _diagnose(x: Array, out: Array) -> None:
    """`x` is (value, chain, draw)."""
    size, _, length = x.shape
    flat = x.reshape(size, -1)
    low, high = flat.min(axis=1), flat.max(axis=1)
    out[0] = np.where(low == high, low, flat.mean(axis=1))
    unit = np.where(low == high, 1.0, high - low)
    centred = (x - out[0, :, None, None]) / unit[:, None, None]
    squares = centred * centred
    variance = squares.mean(axis=(1, 2))
    out[1] = unit * np.sqrt(variance * flat.shape[1] / np.float64(flat.shape[1] - 1))
    usable = np.isfinite(unit) & (low < high)
    if length < 4 or not usable.any():
        return
    x, flat, centred, squares, variance, unit = (a[usable] for a in (x, flat, centred, squares, variance, unit))

    halves = _split(x)
    order = _flat_order(halves.reshape(len(halves), -1), "quicksort")
    ordered = halves.ravel()[order]
    bulk, middle = _normal_scores(ordered, order).reshape(halves.shape), ordered.shape[1] // 2
    # These fall and then rise, so a merge sort orders them in one pass.
    distances = np.abs(ordered - 0.5 * (ordered[:, middle - 1, None] + ordered[:, middle, None]))
    merged = _flat_order(distances, "stable")
    folded = _normal_scores(distances.ravel()[merged], order.ravel()[merged]).reshape(halves.shape)
    ordered = np.sort(flat, axis=1) if length % 2 else ordered
    # No draw lies between a quantile and the order statistic below it.
    tails = [halves <= ordered[:, int(p * (ordered.shape[1] - 1)), None, None] for p in TAILS]
    of_bulk, of_low, of_high, of_mean, of_square = map(_ess, (bulk, *tails, _split(centred), _split(squares)))
    out[2, usable], out[3, usable] = of_bulk, np.minimum(of_low, of_high)
    out[4, usable] = np.fmax(_r_hat(bulk), _r_hat(folded))
    out[5, usable] = out[1, usable] / np.sqrt(of_mean)
    out[6, usable] = unit * np.sqrt(squares.var(axis=(1, 2)) / of_square / variance / 4)


def _split(x: Array) -> Array:
    half = x.shape[2] // 2
    if x.shape[2] % 2:
        x = np.delete(x, half, axis=2)
    return x.reshape(len(x), -1, half)


@lru_cache(maxsize=2)
def _scores(count: int) -> Array:
    """The normal score of each rank from 1 to `count`, in steps of a half since ties share their mean rank."""
    return np.asarray(special.ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)))


def _flat_order(x: Array, kind: Literal["quicksort", "stable"]) -> Array:
    return np.asarray(x.argsort(axis=1, kind=kind) + x.shape[1] * np.arange(len(x))[:, None])


def _normal_scores(ordered: Array, order: Array) -> Array:
    """Each draw's normal score among all of its variable's, from those draws in order and their flat offsets."""
    (size, count), flat = ordered.shape, ordered.ravel()
    fresh = np.ones(flat.size + 1, dtype=bool)
    np.not_equal(flat[1:], flat[:-1], out=fresh[1:-1])
    fresh[::count] = True
    first, last = np.flatnonzero(fresh[:-1] != fresh[1:]).reshape(-1, 2).T
    ranked, scores = np.tile(_scores(count)[::2], size), np.empty(flat.size)
    ranked[~(fresh[:-1] & fresh[1:])] = np.repeat(_scores(count)[first % count + last % count], last - first + 1)
    scores[order.ravel()] = ranked
    return scores


def _r_hat(x: Array) -> Array:
    length = x.shape[2]
    ratio = x.mean(axis=2).var(axis=1, ddof=1) / x.var(axis=2, ddof=1).mean(axis=1)
    return np.asarray(np.sqrt(ratio + (length - 1) / length))


def _ess(x: Array) -> Array:
    """Geyer's initial monotone sequence. Most variables need only a few lags; the rest get all by FFT."""
    size, chains, length = x.shape
    means = x.mean(axis=2)
    padded = np.zeros((size, chains, length + _FIRST_LAGS))
    np.subtract(x, means[..., None], out=padded[..., :length])
    between, flat = means.var(axis=1, ddof=1), padded.reshape(size, -1)
    lags = range(min(_FIRST_LAGS, length))
    products = np.stack([np.vecdot(flat[:, lag:], flat[:, : flat.shape[1] - lag]) for lag in lags], axis=1)
    times, ended = _correlation_time(products / (chains * length), between, length)
    if not ended.all():
        n = fft.next_fast_len(2 * length, real=True)
        spectrum = fft.rfft(padded[~ended, :, :length], n)
        products = fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1), n)[:, :length]
        times[~ended] = _correlation_time(products / (chains * length), between[~ended], length)[0]
    total = chains * length
    # An indicator that never changes, as in the tail of a discrete variable, is known exactly.
    return np.where(np.isnan(times), total, total / np.maximum(times, 1 / np.log10(total)))


def _correlation_time(covariances: Array, between: Array, length: int) -> tuple[Array, Array]:
    """The integrated autocorrelation time, and whether these lags were enough to find it."""
    within = covariances[:, :1]
    correlations = 1 - (within * length / (length - 1) - covariances) / (within + between[:, None])
    correlations[:, 0] = np.where(np.isnan(correlations[:, 0]), np.nan, 1)
    most = max((length - 1) // 2, 1)
    count = min(most, covariances.shape[1] // 2)
    even = correlations[:, 0 : 2 * count : 2]
    pairs = even + correlations[:, 1 : 2 * count : 2]
    stops = ~(pairs > 0)
    ended = stops.any(axis=1) | (count == most)
    stops[:, -1] = True
    last, rows = stops.argmax(axis=1), np.arange(len(pairs))
    before = np.where(np.arange(count) < last[:, None], np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1)
    final = np.where(pairs[rows, last] >= 0, even[rows, last], np.maximum(even[rows, last], 0))
    return 2 * before + final - 1, ended


def check_interval(prob: Any, kind: Any) -> None:
    if kind not in ("eti", "hdi") or not (isinstance(prob, Real) and 0 < float(prob) < 1):
        raise ModelError(f"kind must be 'eti' or 'hdi' and prob between 0 and 1, but got {kind!r} and {prob!r}.")


def interval_names(prob: float, kind: str) -> list[str]:
    return [f"{kind}{round(100 * prob, 6):g}_{end}" for end in ("lb", "ub")]


def interval(draws: Array, prob: float, kind: str) -> Array:
    """The ends, as (2, value), of the equal-tailed ("eti") or shortest ("hdi") interval of (chain, draw, value)."""
    count, size = draws.shape[0] * draws.shape[1], draws.shape[2]
    result = np.empty((2, size))
    step = max(_BLOCK // count, 1)
    for start in range(0, size, step):
        ordered = draws[..., start : start + step].reshape(count, -1).T.copy()
        with np.errstate(invalid="ignore"):
            if kind == "eti":
                at = np.array([1 - prob, 1 + prob]) / 2 * (count - 1)
                places = np.array([np.floor(at), np.ceil(at)], int)
                ordered.partition(places.ravel(), axis=1)
                below, above = ordered[:, places[0]], ordered[:, places[1]]
                ends = np.where((below == above) | np.isinf(below), below, below + at % 1 * (above - below))
            else:
                ordered.sort(axis=1)
                span = int(prob * count)
                first = (ordered[:, span:] - ordered[:, : count - span]).argmin(axis=1)
                ends = np.take_along_axis(ordered, first[:, None] + [0, span], axis=1)
        result[:, start : start + step] = np.where(np.isnan(ordered).any(axis=1), np.nan, ends.T)
    return result
