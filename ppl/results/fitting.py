"""From declarations and the options of a fit to its run."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ppl.backend import run
from ppl.backend.assemble import planned
from ppl.backend.build import Compiler
from ppl.backend.goal import Goal
from ppl.backend.job import Settings, whole_number
from ppl.backend.kernels import entry
from ppl.backend.plan import Plan
from ppl.backend.points import read_init
from ppl.backend.samplers import Ensemble, Population, Request
from ppl.dsl.model import Declarations
from ppl.errors import ModelError
from ppl.results.draws import Draws

# What until_ess may grow to, in memory and in a store.
_MOST_BYTES, _MOST_STORED = 4e9, 1e12


@dataclass(frozen=True)
class Options:
    """Those of `Model.fit` that are not `Settings`, as the user gave them."""

    init: Any = None
    until_ess: Any = None
    keep: Any = None
    executor: Any = None
    store: Path | None = None


def sampled(
    model: Declarations, compiler: Compiler, requests: tuple[Request, ...], settings: Settings, options: Options
) -> tuple[Plan, run.Run]:
    crowded = any(isinstance(request.sampler, Ensemble | Population) for request in requests)
    starts = read_init(compiler.priors, options.init, 1 if crowded else settings.chains)
    names, stored = _recorded(compiler, options), options.store is not None
    values = {name: compiler.statements[name].value for name in names}
    run.check_run_fits(compiler.layout.size, sum(x.size for x in values.values()), settings, stored=stored)
    extras = run.Extras(names)
    if options.until_ess is not None:
        measure = partial(_smallest_ess, compiler, names, settings.cores)
        wanted = whole_number("until_ess", options.until_ess, 1)
        extras = replace(extras, goal=Goal(wanted, measure, _MOST_STORED if stored else _MOST_BYTES))
    began = time.perf_counter()
    plan = planned(compiler, requests)
    target, starts = plan.recording(names), list(map(plan.start, starts))
    seconds = time.perf_counter() - began
    entry.advance()
    if options.executor is not None:
        from ppl.backend.remote import Workers

        extras = replace(extras, workers=Workers(options.executor, compiler, requests, names))
    with ExitStack() as stack:
        if options.store is not None:
            from ppl.storage.streaming import streaming
            from ppl.storage.writing import describe

            shapes, description = {name: x.shape for name, x in values.items()}, describe(model, requests)
            record = stack.enter_context(streaming(options.store, description, shapes, target, settings, starts))
            extras = replace(extras, record=record)
        found = run.run(compiler, requests, target, settings, starts, extras)
    return target.scheme.plan, replace(found, timings={"compile": seconds, **found.timings})


def _recorded(compiler: Compiler, options: Options) -> tuple[str, ...]:
    """Unknowns first. A store also needs what only the user's Python can compute, since it holds no code."""
    derived, keep = {name: s for name, s in compiler.statements.items() if s.kind == "derive"}, options.keep
    if keep is None:
        late = (name for name, s in derived.items() if options.store is not None and s.value.node.passing)
        return (*compiler.priors, *late)
    kept, known = (
        list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep],
        [*compiler.priors, *derived],
    )
    for name in kept or [keep]:
        if not isinstance(name, str) or name not in known:
            raise ModelError(
                f"keep= takes the names of unknowns and derived quantities, but got {name!r}. "
                f"They are {', '.join(map(repr, known[:30]))}."
            )
    return tuple(filter(set(kept).__contains__, known))


def _smallest_ess(compiler: Compiler, names: tuple[str, ...], cores: int, trace: Any) -> float:
    draws = Draws(compiler, trace, names, cores)
    return draws.smallest_ess(draws.usual)
