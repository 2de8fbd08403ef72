"""The table of ppl's ensemble beside emcee."""

from ..adapters.densities import DENSITIES
from ..markdown import number, table
from ..protocol import CENTRED, Measurement, Target
from ..report import describe, progress
from ..score import Score, score
from ..tools import PPL, Library
from .bench import Bench

EMCEE = Library("emcee", ("emcee", "numpy"), needs_peers=True)
MOVES = ("stretch", "DE", "DE and stretch")
PEERS = {"emcee": False, "emcee, vectorised": True}
OURS = {"ppl, same function": False, "ppl, model": True}


def compare(bench: Bench) -> str:
    columns = [_column(bench, name) for name in DENSITIES]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    return table("The ensemble: effective draws per second", ["Sampler", *DENSITIES], rows)


def _column(bench: Bench, name: str) -> dict[str, str]:
    reference = DENSITIES[name]().reference
    target = Target(name, CENTRED, "", tuple(reference["variables"]))

    def scored(measurement: Measurement | None) -> Score:
        result = score(reference, measurement) if measurement else Score("failed")
        progress(f"    {describe(result)}")
        return result

    rates, cells = {}, {}
    for label, vectorize in PEERS.items():
        scores = {moves: scored(bench.measure(EMCEE, target, moves=moves, vectorize=vectorize)) for moves in MOVES}
        moves, best = max(scores.items(), key=lambda item: item[1].rate or 0)
        rates[label], cells[label] = best.rate, f"{number(best.rate)} ({moves})" if best.rate else best.status
    for label, as_model in OURS.items():
        result = scored(bench.measure(PPL, target, "ppl_ensemble", as_model=as_model))
        rates[label], cells[label] = result.rate, number(result.rate) or result.status
    for label in OURS:
        for peer in PEERS:
            ours, theirs = rates[label], rates[peer]
            cells[f"{label} / {peer}"] = f"**{number(ours / theirs)}x**" if ours and theirs else ""
    return cells
