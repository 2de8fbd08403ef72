"""Choose what the convergence checks look at."""

from dataclasses import replace

import numpy as np

from ppl.backend.run import Run
from ppl.ir.graph import Array
from ppl.results import convergence
from ppl.results.draws import Diagnostics, Draws
from ppl.results.variables import Labels

_MOST_CHECKED, _MOST_READ = 2000, 2**24


def unfinished(run: Run) -> list[str]:
    draws = run.trace.shape[1]
    return [
        f"The run was stopped early, with {draws:,} draws for each chain, and may not have converged."
    ] * run.interrupted


def complaints(draws: Draws, run: Run) -> list[str]:
    statements, moved = draws.compiler.statements, {name for kernel in run.kernels for name in kernel.variables}
    # What is drawn afresh each time mixes as well as what it is drawn from, so a share of it stands for all.
    strides = {name: statements[name].value.size // _MOST_CHECKED | 1 for name in run.recovered & {*draws.usual}}
    sampled = {name: stride for name, stride in strides.items() if stride > 1 and name not in draws.diagnostics}
    draws.diagnosed([name for name in draws.usual if name not in sampled])
    variables = []
    for name in draws.usual:
        own, labels = draws.of(name), Labels.of(name, statements[name].value)
        if name in sampled:
            chosen = np.arange(0, own.shape[2], sampled[name])
            own, labels = own[..., :: sampled[name]], replace(labels, chosen=chosen)
        found, count = draws.diagnose(own) if name in sampled else draws.diagnostics[name], own.shape[2]
        if not isinstance(own, np.ndarray):
            worst = _worst(found, max(min(_MOST_CHECKED, _MOST_READ // draws.count), 4))
            own, found = np.asarray(own[..., worst]), {column: values[worst] for column, values in found.items()}
            labels = replace(labels, chosen=worst if labels.chosen is None else labels.chosen[worst])
        variables.append(convergence.Variable(statements[name], labels, own, found, count, name not in moved))
    with np.errstate(all="ignore"):
        deepest = max((kernel.max_depth for kernel in run.kernels), default=0)
        return unfinished(run) + run.findings + convergence.complaints(variables, run.statistics, deepest)


def _worst(found: Diagnostics, count: int) -> Array:
    """Of draws that stay on disk, the elements that do worst by any measure are read."""
    scores = found["r_hat"], -found["ess_bulk"], -found["ess_tail"], np.abs(found["mean"]) + found["sd"]
    return np.unique([np.argsort(-np.nan_to_num(score, nan=np.inf))[: count // 4] for score in scores])
