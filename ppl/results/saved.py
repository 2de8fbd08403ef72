"""Save a fit, and open one."""

from dataclasses import astuple, replace
from pathlib import Path

import numpy as np

from ppl.backend.build import Compiler
from ppl.dsl.model import Declarations, statements
from ppl.errors import ModelError
from ppl.results.evidence import Evidence
from ppl.results.fit import Fit
from ppl.storage import runs
from ppl.storage.folder import Folder, creating, undamaged
from ppl.storage.reading import declare
from ppl.storage.values import from_json, to_json
from ppl.storage.writing import describe


def save(fit: Fit, path: Path, overwrite: bool) -> None:
    with creating(path, overwrite=overwrite) as folder:
        # What only the user's own Python can compute is computed now.
        run, model = replace(fit._run, timings=fit.timings), fit._statements
        if late := [name for name in fit if name not in run.recorded and model[name].value.node.passing]:
            trace = np.concatenate([run.trace, *map(fit._draws, late)], axis=2)
            run = replace(run, trace=trace, recorded=(*run.recorded, *late))
        shapes = {name: model[name].value.shape for name in run.recorded}
        runs.write_model(folder, describe(fit._model, fit._requests), fit.plan, fit._settings, shapes)
        runs.write_run(folder, run, evidence=to_json(fit._evidence and astuple(fit._evidence)))


def load(path: Path, model: Declarations) -> Fit:
    """`model` is empty, and is filled."""
    folder = Folder.open(path)
    if folder.manifest.get("rows") == 0:
        raise ModelError(f"The run at {str(path)!r} has no draws yet. The call of `fit` that began it resumes it.")
    with undamaged(path):
        requests, run = declare(runs.read_description(folder), model), runs.read_run(folder)
        if [statements(model)[name].value.shape for name in run.recorded] != runs.recorded_shapes(folder):
            raise ValueError("its draws do not fit its model")
        fit = Fit(model, Compiler(statements(model)), requests, runs.read_plan(folder), runs.read_settings(folder), run)
        if known := from_json(folder.manifest.get("evidence")):
            fit._evidence = Evidence(*known)
    return fit
