"""A run in its folder: the model, what was asked for, the draws, and what was found."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib import import_module
from typing import Any

import numpy as np

from ppl.backend.job import FailedSolves, Settings
from ppl.backend.kernels.state import STATISTICS
from ppl.backend.plan import Plan, Step
from ppl.backend.run import Kernel, Run
from ppl.backend.sampling import spaced
from ppl.ir.graph import Array, Shape
from ppl.storage.folder import Folder
from ppl.storage.lazy import StoredDraws
from ppl.storage.values import from_json, to_json
from ppl.storage.writing import Description

_SETTINGS = ("draws", "chains", "warmup", "thin", "seed")
_FACTS = ("warmup", "timings", "findings", "temperature", "pareto_k", "interrupted")
# Values in a chunk; in all the chunks of some draws, which are written together; and in all those of some values.
_CHUNK, _WRITTEN, _READ = 2**18, 2**24, 2**24
_NARROWEST, _SHORTEST_GROWING = 256, 1024
# More values than this stay on disk.
LARGEST_LOADED = 2**25


def version() -> str:
    return import_module("ppl").__version__


def write_model(
    folder: Folder, description: Description, plan: Plan, settings: Settings, shapes: Mapping[str, Shape]
) -> None:
    """`shapes` are those of the variables that are recorded, in order."""
    folder.put("model", np.frombuffer(description.text, np.uint8))
    folder.put("numbers", description.numbers)
    folder.commit(
        written_by=version(),
        digest=description.digest,
        settings={name: getattr(settings, name) for name in _SETTINGS},
        plan=[asdict(step) for step in plan.steps],
        variables=[{"name": name, "shape": list(shape)} for name, shape in shapes.items()],
        rows=0,
        walkers=1,
    )


def read_description(folder: Folder) -> Description:
    description = Description(folder.get("model").tobytes(), folder.get("numbers"))
    if description.digest != folder.manifest["digest"]:
        raise ValueError("its model is not the one that was stored")
    return description


def read_plan(folder: Folder) -> Plan:
    return Plan(tuple(Step(**step | {"variables": tuple(step["variables"])}) for step in folder.manifest["plan"]))


def read_settings(folder: Folder) -> Settings:
    return Settings.read(**folder.manifest["settings"], cores=None, progress=None)


def rows_at_once(chains: int, width: int) -> int:
    return max(_WRITTEN // (chains * max(width, len(STATISTICS))), 1)


def create_rows(folder: Folder, name: str, shape: Shape, *, growing: bool = False) -> Any:
    """An array of (chain, draw, value), in chunks that suit both writing by draw and reading by value."""
    chains, draws, width = shape
    draws = max(draws, _SHORTEST_GROWING * growing)
    values = max(min(width, max(_READ // (chains * draws), _NARROWEST)), 1)
    rows = min(draws, _CHUNK // (chains * values), rows_at_once(chains, width))
    return folder.create(name, shape, (chains, rows, values), ("chain", "draw", f"{name}_column"))


def stacked(statistics: Mapping[str, Array]) -> Array:
    return np.stack(list(statistics.values()), axis=-1)


def facts(run: Run) -> dict[str, Any]:
    """The manifest's entries for a run, besides its arrays."""
    return {
        **{name: to_json(getattr(run, name)) for name in _FACTS},
        "statistics": list(run.statistics),
        "kernels": [asdict(kernel) for kernel in run.kernels],
        "recovered": sorted(run.recovered),
        "failed_solves": list(run.failed_solves),
        "weighted": run.log_weights is not None,
    }


def write_run(folder: Folder, run: Run, **more: Any) -> None:
    for name, values in (("draws", run.trace), ("statistics", stacked(run.statistics))):
        array = create_rows(folder, name, values.shape)
        for start in range(0, values.shape[1], step := rows_at_once(values.shape[0], values.shape[2])):
            array[:, start : start + step] = np.asarray(values[:, start : start + step])
    if run.log_weights is not None:
        folder.put("log_weights", run.log_weights.ravel())
    folder.commit(**facts(run), rows=run.trace.shape[1], **more)


def read_draws(folder: Folder, draws: int, rounds: int) -> tuple[Any, dict[str, Array]]:
    """Rows are stored round by round, and are given walker by walker."""
    walkers, arrays = folder.manifest["walkers"], [folder.array(name) for name in ("draws", "statistics")]
    if any(array.shape[1] < rounds * walkers for array in arrays):
        raise ValueError("it has fewer draws than its manifest says")
    rows = np.arange(rounds * walkers).reshape(rounds, walkers).T.ravel()[spaced(rounds * walkers, draws)]
    trace, statistics = (
        StoredDraws(folder.path, x, (np.arange(x.shape[0]), rows, np.arange(x.shape[2]))) for x in arrays
    )
    named = dict(zip(folder.manifest["statistics"], np.moveaxis(np.asarray(statistics), 2, 0), strict=True))
    return trace if trace.size > LARGEST_LOADED else np.asarray(trace), named


def read_run(folder: Folder) -> Run:
    manifest, rows = folder.manifest, folder.manifest["rows"]
    # The walkers of a finished run may have made a few draws too many.
    draws = rows if manifest["walkers"] == 1 else min(rows, manifest["settings"]["draws"])
    trace, statistics = read_draws(folder, draws, -(-draws // manifest["walkers"]))
    return Run(
        trace=trace,
        recorded=tuple(variable["name"] for variable in manifest["variables"]),
        statistics=statistics,
        kernels=[Kernel(**kernel | {"variables": tuple(kernel["variables"])}) for kernel in manifest["kernels"]],
        recovered=frozenset(manifest["recovered"]),
        log_weights=folder.get("log_weights") if manifest["weighted"] else None,
        annealing=None,
        failed_solves=FailedSolves(*manifest["failed_solves"]),
        **{name: from_json(manifest[name]) for name in _FACTS},
    )


def recorded_shapes(folder: Folder) -> Sequence[Shape]:
    return [tuple(variable["shape"]) for variable in folder.manifest["variables"]]
