"""Turns a measurement into figures, counting only the runs that match the reference."""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np
from arviz_stats.base.array import array_stats

from . import posteriors
from .markdown import number
from .protocol import Draws, Measurement


@dataclass(frozen=True)
class Score:
    """One tool on one posterior. Without figures, `status` says why."""

    status: str = "ok"
    problems: tuple[str, ...] = ()
    rate: float | None = None
    first_fit_seconds: float | None = None
    compile_seconds: float | None = None
    plan_seconds: float | None = None
    script_seconds: float | None = None
    peak_megabytes: float | None = None


def score(reference: Any, measurement: Measurement) -> Score:
    rates, problems = [], []
    for run in measurement.runs:
        rate = smallest_ess(run.draws, reference) / run.seconds
        if problem := mismatch(run.draws, reference):
            problems.append(f"seed {run.seed}: {problem}; {number(rate)} ESS/s in {number(run.seconds)} s")
        else:
            rates.append(rate)
    if not rates:
        return Score("no match", tuple(problems))
    return Score(
        problems=tuple(problems),
        rate=statistics.median(rates),
        first_fit_seconds=measurement.first_fit_seconds,
        compile_seconds=measurement.compile_seconds,
        peak_megabytes=measurement.peak_megabytes,
    )


def mismatch(draws: Draws, reference: Any) -> str:
    """The catalogue's thresholds that the draws miss; empty when they match the reference."""
    catalogue = posteriors.catalogue()
    (z, z_at), (ess, ess_at), (rhat, rhat_at) = catalogue.compare(draws, reference)
    checks = {
        f"z {z:.1f} ({z_at})": z <= catalogue.MAX_Z,
        f"ESS {ess:.0f} ({ess_at})": ess >= catalogue.MIN_ESS,
        f"R-hat {rhat:.3f} ({rhat_at})": rhat <= catalogue.MAX_RHAT,
    }
    return ", ".join(text for text, holds in checks.items() if not holds)


def smallest_ess(draws: Draws, reference: Any) -> float:
    """The smallest bulk or tail (5%, 95%) ESS over the reference's variables."""
    x = np.concatenate([draws[name].reshape(*draws[name].shape[:2], -1) for name in reference["variables"]], 2)
    bulk = array_stats.ess(x, chain_axis=0, draw_axis=1, method="bulk")
    tail = array_stats.ess(x, chain_axis=0, draw_axis=1, method="tail", prob=(0.05, 0.95))
    return float(min(bulk.min(), tail.min()))
