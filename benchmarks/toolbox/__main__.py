"""Benchmark ppl's ensemble against emcee, and its SMC and ADVI against PyMC's, and print Markdown tables."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from .. import environment, report
from ..process import pin_to_one_core
from ..protocol import BenchmarkError
from ..runner import Runner
from . import approximations, ensemble
from .bench import Bench

TABLES = {"ensemble": ensemble.compare, "smc": approximations.compare_smc, "advi": approximations.compare_advi}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.toolbox", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES), help="default: all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="default: 1 2 3")
    parser.add_argument("--timeout", type=float, default=120, help="seconds allowed to a worker (default: 120)")
    parser.add_argument("--peer-python", help="the Python (>= 3.12) that creates the peers' environment")
    args = parser.parse_args()
    start = time.perf_counter()
    environment.ensure_peers(args.peer_python)
    pin_to_one_core()
    with tempfile.TemporaryDirectory(prefix="ppl-benchmarks-") as scratch:
        bench = Bench(Runner(Path(scratch)), tuple(args.seeds), args.timeout)
        tables = [TABLES[name](bench) for name in args.tables]
    setting = (
        f"One core of {report.processor()}. Seeds {', '.join(map(str, args.seeds))} (one seed for slow fits). "
        "The error of a mean or an sd is the worst over the variables, in reference sds."
    )
    versions = "\n".join(dict.fromkeys(map(report.versions, bench.cold_starts.values())))
    print(setting, versions, *tables, sep="\n\n")
    report.progress(f"finished in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
