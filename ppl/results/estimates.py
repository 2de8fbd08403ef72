"""What is worked out from draws beyond a summary: expectations, covariances and autocorrelations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray
from scipy import fft

from ppl.errors import ModelError
from ppl.ir.graph import Array
from ppl.results.diagnostics import diagnose
from ppl.results.export import SAMPLE_DIMS


@dataclass(frozen=True)
class Estimate:
    """A posterior mean and its Monte Carlo standard error: numbers, or arrays of one shape."""

    value: Any
    error: Any


def expectation(values: Any, frame: tuple[int, ...], cores: int) -> Estimate:
    """`frame` is the number of chains and of draws."""
    if isinstance(values, xarray.DataArray) and set(SAMPLE_DIMS) <= set(values.dims):
        values = values.transpose(*SAMPLE_DIMS, ...)
    array = np.asarray(values)
    if array.shape[:2] != frame or array.dtype.kind not in "fiub":
        raise ModelError(
            f"The function must return a real number for each draw, in an array whose shape starts with {frame}, "
            f"but returned {array.dtype} of shape {array.shape}."
        )
    if np.isnan(array).any():
        chain, draw, *_ = np.argwhere(np.isnan(array))[0]
        raise ModelError(f"The function is NaN at draw {draw} of chain {chain}.")
    found = diagnose(array.reshape(*frame, -1), cores)
    parts = [x.reshape(array.shape[2:]) for x in (found["mean"], np.where(found["sd"] == 0, 0, found["mcse_mean"]))]
    if array.ndim == 2:
        return Estimate(*map(float, parts))
    if isinstance(values, xarray.DataArray):
        return Estimate(*(values[0, 0].drop_vars(SAMPLE_DIMS, errors="ignore").copy(data=x) for x in parts))
    return Estimate(*parts)


def covariance(draws: Array, rows: list[str]) -> xarray.DataArray:
    matrix = np.atleast_2d(np.cov(draws.reshape(draws.shape[0] * draws.shape[1], len(rows)), rowvar=False))
    return xarray.DataArray(matrix, {"row": rows, "column": rows}, name="covariance")


def autocorrelations(draws: Array, lags: int) -> Array:
    """(lag, value), from (chain, draw, value). Chains that differ in their means stay correlated at every lag."""
    length, result = draws.shape[1], np.zeros((lags, draws.shape[2]))
    n, mean = fft.next_fast_len(length + lags, real=True), draws.mean(axis=(0, 1))
    for chain in draws:
        result += fft.irfft(np.abs(fft.rfft(chain - mean, n, axis=0)) ** 2, n, axis=0)[:lags]
    with np.errstate(invalid="ignore"):
        return np.where(np.ptp(draws, axis=(0, 1)) > 0, result / result[0], np.nan)
