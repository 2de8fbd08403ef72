"""Fit large simulated models with ppl's defaults, each in its own process, and print a Markdown table."""

import argparse
import sys
from functools import partial
from time import perf_counter

import ppl

from . import simulated
from .adapters.ppl_adapter import warm_up
from .markdown import number, table
from .memory import peak_megabytes
from .process import pin_to_one_core, run_python
from .protocol import DRAWS, BenchmarkError

FEWER_DRAWS = {"local-level": 500}
"""The draws for each chain, where the usual number would make a trace of over 2 GB."""

CASES = {
    "grouped": ("Gaussian, 1,000,000 rows, 10,000 groups", partial(simulated.grouped, 1_000_000, 10_000)),
    "crossed": ("Gaussian, 75,000 rows, 3,000 x 1,000 levels", partial(simulated.crossed, 75_000, 3_000, 1_000)),
    "logistic-small": ("Logistic, 1,000 rows", partial(simulated.logistic, 1_000)),
    "logistic-large": ("Logistic, 1,000,000 rows", partial(simulated.logistic, 1_000_000)),
    "local-level": ("Local level, 100,000 steps", partial(simulated.local_level, 100_000)),
    "gaussian-process": ("Gaussian process, 500 points", partial(simulated.gaussian_process, 500)),
    "garch-short": ("GARCH, 1,000 steps", partial(simulated.garch, 1_000)),
    "garch-long": ("GARCH, 100,000 steps", partial(simulated.garch, 100_000)),
}
COLUMNS = ["Wall (s)", "Compiling (s)", "Peak memory (MB)", "Worst R-hat", "Smallest ESS"]
MEASURE = "import sys, benchmarks.scale as scale; print(*scale.measure(sys.argv[1]), sep='\\n')"


def measure(case: str) -> list[str]:
    """The case's cells. The wall time runs from the declaration to the checked fit."""
    warm_up()
    declare = CASES[case][1]()
    start = perf_counter()
    model = ppl.Model()
    declare(model)
    fit = model.fit(FEWER_DRAWS.get(case, DRAWS), seed=1)
    seconds, peak = perf_counter() - start, peak_megabytes()
    summary = fit.summary(list(fit))
    rhat, ess = summary["r_hat"].to_numpy().max(), summary[["ess_bulk", "ess_tail"]].to_numpy().min()
    return [number(seconds), number(fit.timings["compile"]), number(peak), f"{rhat:.3f}", number(ess)]


def row(case: str, timeout: float) -> list[str]:
    try:
        cells = run_python(sys.executable, "-c", MEASURE, case, variables={}, timeout=timeout).splitlines()
    except TimeoutError:
        cells = ["timed out"]
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        cells = ["failed"]
    print(case, *cells, file=sys.stderr, flush=True)
    label = CASES[case][0] + (f", {FEWER_DRAWS[case]} draws a chain" if case in FEWER_DRAWS else "")
    return [label, *cells, *[""] * (len(COLUMNS) - len(cells))]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES), help="default: all")
    parser.add_argument("--timeout", type=float, default=180, help="seconds allowed to a case (default: 180)")
    args = parser.parse_args()
    pin_to_one_core()
    print(table("Large models, on one core", ["Model", *COLUMNS], [row(case, args.timeout) for case in args.cases]))


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
