"""Benchmark ppl against other samplers on reference posteriors, and print Markdown tables."""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from . import chart, environment, posteriors, report
from .process import pin_to_one_core
from .protocol import CENTRED, BenchmarkError, RefusedError
from .report import progress
from .runner import Runner
from .score import Score, score
from .tools import JAGS_GLM, LONG_FITS, PPL, PPL_AUTO, PPL_NUTS, SCRIPTS, TOOLS, Tool, select_tools

GROUPS = ["core", "planner", "language", "further", posteriors.SPELLINGS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=GROUPS, help=f"posteriors or groups (default: {' '.join(GROUPS)})")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="default: 1 2 3")
    parser.add_argument(
        "--tools",
        nargs="+",
        choices=sorted({name for tool in TOOLS for name in (tool.name, tool.library.name)}),
        help="tools, or libraries for all their tools (default: all)",
    )
    parser.add_argument(
        "--timeout", type=float, default=90, help="seconds allowed to a tool on a posterior (default: 90)"
    )
    parser.add_argument("--everything", action="store_true", help="also run the dominated and hopeless pairs")
    parser.add_argument("--chart", type=Path, help="where to save a picture of ppl's lead on each posterior")
    parser.add_argument("--peer-python", help="the Python (>= 3.12) that creates the peers' environment")
    return parser.parse_args()


def benchmark(runner: Runner, tool: Tool, name: str, args: argparse.Namespace) -> Score:
    """The score of the tool's best form of the posterior."""
    forms = tool.forms(name, posteriors.registry()[name].group)
    scores = [attempt(runner, tool, name, form, args) for form in forms if args.everything or tool.contends(name, form)]
    return max(scores, key=lambda result: result.rate or 0, default=Score("skipped" if forms else "no model"))


def attempt(runner: Runner, tool: Tool, name: str, form: str, args: argparse.Namespace) -> Score:
    timeout = max(args.timeout, LONG_FITS.get(name, 0) if tool.is_peer else 0)
    try:
        result = score(posteriors.reference(name), runner.measure(tool, name, form, args.seeds, timeout))
        if tool is PPL_AUTO:
            result = replace(result, plan_seconds=runner.plan_seconds(name, timeout))
        if name in SCRIPTS and tool not in (PPL_NUTS, JAGS_GLM):
            result = replace(result, script_seconds=runner.script_seconds(tool, name, form))
    except RefusedError:
        result = Score("refused")
    except TimeoutError:
        result = Score("timed out")
    except BenchmarkError as error:
        result = Score("failed", problems=(str(error).splitlines()[-1],))
        progress(str(error))
    progress(f"{name:19} {tool.name:17} {form if form != CENTRED else '':12} {report.describe(result)}")
    return result


def main(args: argparse.Namespace) -> None:
    start = time.perf_counter()
    names, wanted = posteriors.select(args.names), select_tools(args.tools)
    # A library with no model for any of these would only add its cold start and an empty column.
    wanted = [tool for tool in wanted if any(tool.forms(name, posteriors.registry()[name].group) for name in names)]
    if not wanted:
        raise BenchmarkError("none of these tools has a model of any of these posteriors")
    missing = dict.fromkeys(tool.library for tool in wanted if not tool.library.find())
    for library in missing:
        progress(f"skipping {library.name}: {library.remedy}")
    tools = [tool for tool in wanted if tool.library not in missing]
    libraries = list(dict.fromkeys(tool.library for tool in tools))
    if any(library.needs_peers for library in libraries):
        environment.ensure_peers(args.peer_python)
    pin_to_one_core()

    with tempfile.TemporaryDirectory(prefix="ppl-benchmarks-") as scratch:
        runner = Runner(Path(scratch))
        cold_starts = {}
        for library in libraries:
            progress(f"filling the compiler cache of {library.name}")
            cold_starts[library] = runner.cold_start(library)
        startup = report.startup(runner.import_seconds(), cold_starts[PPL]) if PPL in libraries else ""
        scores = {name: {tool: benchmark(runner, tool, name, args) for tool in tools} for name in names}

    sections = [report.setting(cold_starts.values(), missing, args.seeds), *report.comparisons(scores), startup]
    print("\n\n".join(filter(None, sections)))
    if args.chart:
        chart.draw(report.leads(scores), args.chart)
    progress(f"finished in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
