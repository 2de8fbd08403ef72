"""The tables of SMC and ADVI beside PyMC's."""

import statistics
from dataclasses import dataclass
from typing import Any

from .. import posteriors
from ..markdown import number, table
from ..protocol import CENTRED, Measurement, Target
from ..tools import PPL, Library
from .accuracy import errors
from .bench import Bench

PYMC_SMC = Library("pymc_smc", ("pymc", "pytensor"), needs_peers=True)
PYMC_ADVI = Library("pymc_advi", PYMC_SMC.packages, needs_peers=True)

NOISE = 0.02
"""Errors that differ by less count as equal. It is about the Monte Carlo error of the draws and of the reference."""


@dataclass(frozen=True)
class Case:
    """A posterior, with the options of each side's adapter."""

    posterior: str
    ours: dict[str, Any]
    theirs: dict[str, Any]


SMC_CASES = (
    Case("schools_noncentred", {"particles": 1000}, {"particles": 2000, "kernel": "IMH"}),
    # PyMC's default kernel, IMH, is the faster, but misses this posterior by many sds.
    Case("autoregression", {"particles": 1000}, {"particles": 2000, "kernel": "MH"}),
)
# Doubling PyMC's iterations gains it little accuracy for the time.
ADVI_CASES = tuple(
    Case(posterior, {"full_rank": full_rank}, {"full_rank": full_rank, "iterations": iterations})
    for posterior, full_rank, iterations in (
        ("schools_noncentred", False, 2500),
        ("schools_noncentred", True, 2500),
        ("autoregression", False, 5000),
        ("autoregression", True, 20000),
    )
)


def compare_smc(bench: Bench) -> str:
    return _table(bench, "SMC", PYMC_SMC, SMC_CASES, ["Mean error", "Sd error", "Log evidence error"])


def compare_advi(bench: Bench) -> str:
    return _table(bench, "ADVI", PYMC_ADVI, ADVI_CASES, ["Mean error", "Sd error"])


def _table(bench: Bench, title: str, peer: Library, cases: tuple[Case, ...], error_titles: list[str]) -> str:
    header = ["Posterior", "Library", "Settings", *error_titles, "Compiling (s)", "Run (s)", "PyMC's run / ppl's"]
    rows = [row for case in cases for row in _rows(bench, peer, case)]
    return table(title, header, [row + [""] * (len(header) - len(row)) for row in rows])


def _rows(bench: Bench, peer: Library, case: Case) -> list[list[str]]:
    name = case.posterior
    target = Target(name, CENTRED, posteriors.registry()[name].data, tuple(posteriors.reference(name)["variables"]))
    theirs = bench.measure(peer, target, **case.theirs)
    ours = bench.measure(PPL, target, "ppl_approximation", **case.ours)
    rows = [[name, "PyMC", *_cells(name, case.theirs, theirs)], [name, "ppl", *_cells(name, case.ours, ours)]]
    if ours and theirs:
        as_accurate = all(a <= b + NOISE for a, b in zip(errors(name, ours), errors(name, theirs), strict=True))
        ratio = f"{number(_seconds(theirs) / _seconds(ours))}x"
        rows[1].append(f"**{ratio}**" if as_accurate else f"{ratio}, but less accurate")
    return rows


def _cells(name: str, options: dict[str, Any], measurement: Measurement | None) -> list[str]:
    settings = ", ".join(f"{key}={value}" for key, value in options.items())
    if measurement is None:
        return [settings, "failed"]
    compiling = measurement.compile_seconds or measurement.first_fit_seconds - measurement.runs[0].seconds
    found = (f"{error:.3f}" for error in errors(name, measurement))
    return [settings, *found, number(compiling), number(_seconds(measurement))]


def _seconds(measurement: Measurement) -> float:
    return statistics.median(run.seconds for run in measurement.runs)
