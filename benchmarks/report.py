"""Formats scores as Markdown."""

import platform
import statistics
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import posteriors
from .markdown import number, table
from .protocol import CHAINS, DRAWS, Measurement
from .score import Score
from .tools import LONG_FITS, NUTS_DRAWS, PPL_AUTO, PPL_NUTS, SCRIPTS, Library, Tool

Row = dict[Tool, Score]
Scores = dict[str, Row]
Ratio = Callable[[Row], float | None]


@dataclass(frozen=True)
class Metric:
    """One table: a figure for each tool, and the figures that only ppl reports."""

    title: str
    of: Callable[[Score], float | None]
    higher_is_better: bool = False
    ppl_only: tuple[tuple[str, Callable[[Score], float | None]], ...] = ()
    only: tuple[str, ...] | None = None

    def ratios(self) -> dict[str, Ratio]:
        """By title: how many times better ppl is than the best peer and, for a rate, than its own NUTS."""
        over_peers = partial(self._advantage, lambda tool: tool.is_peer)
        if not self.higher_is_better:
            return {"Best peer / ppl": over_peers}
        return {"ppl / best peer": over_peers, "auto / nuts": partial(self._advantage, lambda tool: tool is PPL_NUTS)}

    def _advantage(self, is_rival: Callable[[Tool], bool], row: Row) -> float | None:
        ours = self.of(row.get(PPL_AUTO, Score()))
        rivals = [value for tool, score in row.items() if is_rival(tool) and (value := self.of(score))]
        if not ours or not rivals:
            return None
        return ours / max(rivals) if self.higher_is_better else min(rivals) / ours


METRICS = (
    Metric("Effective draws per second", lambda score: score.rate, higher_is_better=True),
    Metric(
        "First fit (s)",
        lambda score: score.first_fit_seconds,
        ppl_only=(
            ("ppl compiling", lambda score: score.compile_seconds),
            ("ppl planning", lambda score: score.plan_seconds),
        ),
    ),
    Metric("Whole script (s)", lambda score: score.script_seconds, only=SCRIPTS),
    Metric("Peak memory (MB)", lambda score: score.peak_megabytes),
)


def setting(cold_starts: Iterable[Measurement], missing: Iterable[Library], seeds: list[int]) -> str:
    """The hardware, the size of the fits and each library's versions."""
    lines = [
        f"One core of {processor()}. {CHAINS} chains of {DRAWS} draws; "
        f"median of seeds {', '.join(map(str, seeds))} (one seed for slow fits). "
        "JAGS thins longer chains to that many, and the other peers run "
        f"{', '.join(f'{draws} on {name}' for name, draws in NUTS_DRAWS.items())}. "
        "A skipped pair is dominated or hopeless; `--everything` runs it.\n"
    ]
    lines += map(versions, cold_starts)
    lines += [f"- {library.name} was not run: {library.remedy}" for library in missing]
    return "\n".join(lines)


def versions(measurement: Measurement) -> str:
    return "- " + ", ".join(f"{name} {version}" for name, version in measurement.versions.items())


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def comparisons(scores: Scores) -> list[str]:
    """A table for each metric, then the runs that were left out of them."""
    sections = [_spellings(scores)]
    for metric in METRICS:
        names = [name for name in scores if name in (metric.only or [posteriors.spelt(name)])]
        sections.insert(-1, _comparison(metric, {name: scores[name] for name in names}) if names else "")
    problems = [
        f"- {name}, {tool.name}: {problem}"
        for name, row in scores.items()
        for tool, score in row.items()
        for problem in score.problems
    ]
    if problems:
        sections.append("\n".join(["## Runs that do not count\n", *problems]))
    return sections


def leads(scores: Scores) -> dict[str, float]:
    return _known(METRICS[0].ratios()["ppl / best peer"], scores)


def _spellings(scores: Scores) -> str:
    rates = {name: rate for name, row in scores.items() if (rate := row.get(PPL_AUTO, Score()).rate)}
    rows = [
        [name.replace("__", ", ").replace("_", " "), number(rate), f"{rates[first] / rate:.2f}x"]
        for name, rate in rates.items()
        if (first := posteriors.spelt(name)) != name and first in rates
    ]
    return table("Other spellings", ["Spelling", "ESS/s", "Cost over the first spelling"], rows) if rows else ""


def startup(import_seconds: float, cold_start: Measurement) -> str:
    compile_figures = [number(cold_start.first_fit_seconds), number(cold_start.peak_megabytes)]
    rows = [["`import ppl`", number(import_seconds), ""], ["One-time kernel compile", *compile_figures]]
    return table("Starting ppl", ["Step", "Seconds", "Peak memory (MB)"], rows)


def describe(score: Score) -> str:
    """A score on one line."""
    figures = (
        f"{number(score.rate)} ESS/s, first fit {number(score.first_fit_seconds)} s, {number(score.peak_megabytes)} MB"
    )
    return "; ".join([figures if score.rate else score.status, *score.problems])


def _comparison(metric: Metric, scores: Scores) -> str:
    rows = list(scores.values())
    columns = {"Posterior": [_label(name) for name in scores]}
    for tool in rows[0]:
        columns[tool.name] = [number(metric.of(row[tool])) or row[tool].status.removeprefix("ok") for row in rows]
        if tool is PPL_AUTO:
            for title, figure in metric.ppl_only:
                columns[title] = [number(figure(row[tool])) for row in rows]

    ratios = {title: known for title, ratio in metric.ratios().items() if (known := _known(ratio, scores))}
    for title, known in ratios.items():
        columns[title] = [f"{number(known[name])}x" if name in known else "" for name in scores]
    footer = [
        [
            f"Geometric mean, {group}",
            *[""] * (len(columns) - len(ratios) - 1),
            *(_geometric_mean(known, names) for known in ratios.values()),
        ]
        for group, names in (posteriors.by_group(scores) | {"all": list(scores)}).items()
        if ratios
    ]
    return table(metric.title, list(columns), [*map(list, zip(*columns.values(), strict=True)), *footer])


def _known(ratio: Ratio, scores: Scores) -> dict[str, float]:
    return {name: value for name, row in scores.items() if (value := ratio(row))}


def _geometric_mean(ratios: dict[str, float], names: list[str]) -> str:
    known = [ratios[name] for name in names if name in ratios]
    return f"**{number(statistics.geometric_mean(known))}x** ({len(known)} of {len(names)})" if known else ""


def _label(name: str) -> str:
    return f"{name} (peers: one fit of up to {LONG_FITS[name]} s)" if name in LONG_FITS else name


def processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return f"{line.partition(':')[2].strip()} ({platform.machine()})"
    return "an unnamed processor"
