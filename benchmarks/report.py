"""Formats scores as Markdown."""

import platform
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from .protocol import CHAINS, DRAWS, Measurement
from .score import Score
from .tools import PPL, Tool

Scores = dict[str, dict[Tool, Score]]


@dataclass(frozen=True)
class Metric:
    """One table: a figure for each tool, and the figures that only ppl reports."""

    title: str
    of: Callable[[Score], float | None]
    higher_is_better: bool = False
    ppl_only: tuple[tuple[str, Callable[[Score], float | None]], ...] = ()

    def advantage(self, row: dict[Tool, Score]) -> float | None:
        """How many times better ppl is than the best peer."""
        ours = self.of(_ppl_score(row))
        peers = [value for tool, score in row.items() if tool.library is not PPL and (value := self.of(score))]
        if not ours or not peers:
            return None
        return ours / max(peers) if self.higher_is_better else min(peers) / ours


METRICS = (
    Metric("Effective draws per second", lambda score: score.rate, higher_is_better=True),
    Metric(
        "First fit (s)",
        lambda score: score.first_fit_seconds,
        ppl_only=(("ppl compiling", lambda score: score.compile_seconds),),
    ),
    Metric("Peak memory (MB)", lambda score: score.peak_megabytes),
)


def setting(cold_starts: Iterable[Measurement], seeds: list[int]) -> str:
    """The hardware, the size of the fits and each library's versions."""
    lines = [
        f"One core of {_processor()} ({platform.machine()}). {CHAINS} chains of {DRAWS} draws; "
        f"median of seeds {', '.join(map(str, seeds))} (one seed for slow fits).\n"
    ]
    for start in cold_starts:
        lines.append("- " + ", ".join(f"{name} {version}" for name, version in start.versions.items()))
    return "\n".join(lines)


def comparisons(scores: Scores) -> list[str]:
    """A table for each metric, then the runs that were left out of them."""
    sections = [_comparison(metric, scores) for metric in METRICS]
    problems = [
        f"- {name}, {tool.name}: {problem}"
        for name, row in scores.items()
        for tool, score in row.items()
        for problem in score.problems
    ]
    if problems:
        sections.append("\n".join(["## Runs that do not count\n", *problems]))
    return sections


def startup(import_seconds: float, cold_start: Measurement) -> str:
    compile_figures = [_number(cold_start.first_fit_seconds), _number(cold_start.peak_megabytes)]
    rows = [["`import ppl`", _number(import_seconds), ""], ["One-time kernel compile", *compile_figures]]
    return _table("Starting ppl", ["Step", "Seconds", "Peak memory (MB)"], rows)


def describe(score: Score) -> str:
    """A score on one line."""
    figures = (
        f"{_number(score.rate)} ESS/s, first fit {_number(score.first_fit_seconds)} s, "
        f"{_number(score.peak_megabytes)} MB"
    )
    return "; ".join([figures if score.rate else score.status, *score.problems])


def _comparison(metric: Metric, scores: Scores) -> str:
    tools = list(next(iter(scores.values())))
    columns = {"Posterior": list(scores)}
    for tool in tools:
        columns[tool.name] = [_number(metric.of(row[tool])) or row[tool].status for row in scores.values()]
        if tool.library is PPL:
            for title, figure in metric.ppl_only:
                columns[title] = [_number(figure(row[tool])) for row in scores.values()]

    ratios = [metric.advantage(row) for row in scores.values()]
    footer = []
    if known := [ratio for ratio in ratios if ratio]:
        title = "ppl / best peer" if metric.higher_is_better else "Best peer / ppl"
        columns[title] = [f"{_number(ratio)}x" if ratio else "" for ratio in ratios]
        label = f"Geometric mean ({len(known)} of {len(ratios)})"
        footer = [[label, *[""] * (len(columns) - 2), f"**{_number(statistics.geometric_mean(known))}x**"]]
    return _table(metric.title, list(columns), [*map(list, zip(*columns.values(), strict=True)), *footer])


def _ppl_score(row: dict[Tool, Score]) -> Score:
    return next((score for tool, score in row.items() if tool.library is PPL), Score("not run"))


def _table(title: str, header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join([f"## {title}\n", *(f"| {' | '.join(row)} |" for row in (header, rule, *rows))])


def _number(value: float | None) -> str:
    """Three significant digits, without an exponent."""
    return "" if value is None else f"{float(f'{value:.3g}'):,.10g}"


def _processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return "an unnamed processor"
