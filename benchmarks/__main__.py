"""Benchmark ppl against other samplers on reference posteriors, and print Markdown tables."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from . import environment, posteriors, report
from .protocol import BenchmarkError
from .runner import Runner
from .score import Score, score
from .tools import PPL, TOOLS, Tool, select_tools


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=["core"], help="posteriors or groups (default: core)")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="default: 1 2 3")
    parser.add_argument(
        "--tools",
        nargs="+",
        choices=sorted({name for tool in TOOLS for name in (tool.name, tool.library.name)}),
        help="tools, or libraries for all their tools (default: all)",
    )
    parser.add_argument(
        "--timeout", type=float, default=60, help="seconds allowed to a tool on a posterior (default: 60)"
    )
    parser.add_argument("--peer-python", help="the Python (>= 3.12) that creates the peers' environment")
    return parser.parse_args()


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def benchmark(runner: Runner, tool: Tool, name: str, seeds: list[int]) -> Score:
    """The score of the tool's best form of the posterior."""
    scores = []
    for form in tool.forms(name):
        try:
            result = score(name, runner.measure(tool, name, form, seeds))
        except TimeoutError:
            result = Score(status="timed out")
        except BenchmarkError as error:
            result = Score(status="failed", problems=(str(error).splitlines()[-1],))
            progress(str(error))
        progress(f"{form:20} {tool.name:17} {report.describe(result)}")
        scores.append(result)
    return max(scores, key=lambda result: result.rate or 0, default=Score(status="no model"))


def main(args: argparse.Namespace) -> None:
    start = time.perf_counter()
    if sys.platform != "linux":
        raise BenchmarkError("pinning to a core and reading peak memory need Linux")
    names, tools = posteriors.select(args.names), select_tools(args.tools)
    libraries = list(dict.fromkeys(tool.library for tool in tools))
    if any(library is not PPL for library in libraries):
        environment.ensure_peers(args.peer_python)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Subprocesses inherit the core.

    with tempfile.TemporaryDirectory(prefix="ppl-benchmarks-") as scratch:
        runner = Runner(Path(scratch), args.timeout)
        cold_starts = {}
        for library in libraries:
            progress(f"filling the compiler cache of {library.name}")
            cold_starts[library] = runner.cold_start(library)
        startup = report.startup(runner.import_seconds(), cold_starts[PPL]) if PPL in libraries else ""
        scores = {name: {tool: benchmark(runner, tool, name, args.seeds) for tool in tools} for name in names}

    sections = [report.setting(cold_starts.values(), args.seeds), *report.comparisons(scores), startup]
    print("\n\n".join(filter(None, sections)))
    progress(f"finished in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
