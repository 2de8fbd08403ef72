"""How far a run's moments and log evidence are from the truth."""

import statistics
from typing import Any

import numpy as np
from scipy import integrate, stats

from .. import posteriors
from ..adapters.inputs import autoregression_design
from ..protocol import LOG_EVIDENCE, Draws, Measurement


def errors(name: str, measurement: Measurement) -> list[float]:
    """Of the means, of the sds and, if the runs have one, of the log evidence. Each is the mean over the runs."""
    reference, runs = posteriors.reference(name), [run.draws for run in measurement.runs]
    found = [statistics.mean(_worst(draws, reference, moment) for draws in runs) for moment in ("mean", "sd")]
    if LOG_EVIDENCE in runs[0]:
        exact = exact_log_evidence(name)
        found.append(statistics.mean(abs(float(draws[LOG_EVIDENCE]) - exact) for draws in runs))
    return found


def _worst(draws: Draws, reference: Any, moment: str) -> float:
    """The largest error of any element, in reference sds."""
    estimate = np.mean if moment == "mean" else np.std
    gaps = [
        np.abs(np.ravel(estimate(draws[name], axis=(0, 1))) - expected[moment]) / expected["sd"]
        for name, expected in reference["variables"].items()
    ]
    return float(np.concatenate(gaps).max())


def exact_log_evidence(name: str) -> float:
    """By quadrature. Given one half-Cauchy scale s, these data are Normal with covariance `fixed` + s**2 I."""
    d = posteriors.catalogue().load(posteriors.registry()[name].data)
    if name == "schools_noncentred":
        y, fixed, prior_scale = d.y, 5**2 + np.diag(d.sigma**2), 5.0
    else:
        x = autoregression_design(d)
        y, fixed, prior_scale = d.y[d.K :], 10**2 * (1 + x @ x.T), 2.5
    variances, axes = np.linalg.eigh(fixed)
    scales = np.geomspace(1e-4, 1e4, 4000)
    logs = stats.norm.logpdf(y @ axes, 0, np.sqrt(variances + scales[:, None] ** 2)).sum(axis=1)
    logs += stats.halfcauchy.logpdf(scales, scale=prior_scale)
    return float(logs.max() + np.log(integrate.trapezoid(np.exp(logs - logs.max()), scales)))
