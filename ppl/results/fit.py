"""The result of a fit."""

from collections.abc import Iterable, Iterator
from numbers import Real

import numpy as np
import pandas as pd
import xarray

from ppl.analysis.compress import grand_total
from ppl.backend.build import Compiler, optimised
from ppl.backend.chains import map_rows
from ppl.backend.plan import Plan
from ppl.backend.run import Run, Settings, check_memory
from ppl.errors import ModelError
from ppl.ir.graph import Array
from ppl.results import convergence, export
from ppl.results.diagnostics import COLUMNS, diagnose, interval
from ppl.results.variables import Labels

# A derived quantity larger than this is left out unless it is named.
LARGEST_UNNAMED = 1000

Names = str | Iterable[str] | None


class Fit:
    """Draws from a posterior. `fit[name]` is a labelled array of an unknown or of a derived quantity.

    `plan`, `seed`, `warmup` (draws for each chain), `kernels` (what warm-up chose) and `timings` (seconds)
    tell what ran.
    """

    def __init__(self, compiler: Compiler, plan: Plan, settings: Settings, run: Run) -> None:
        self.plan, self.seed, self.warmup, self.kernels = plan, settings.seed, run.warmup, run.kernels
        self.timings, self._cores = dict(run.timings), settings.cores
        self._compiler, self._statements, self._layout = compiler, compiler.statements, compiler.layout
        self._trace, self._statistics = run.trace, run.statistics
        self._trace.flags.writeable = False
        self._names = [name for name, s in self._statements.items() if s.kind in ("prior", "derive")]
        self._derived: dict[str, Array] = {}
        self._diagnostics: dict[str, dict[str, Array]] = {}
        self._warnings: list[str] | None = None

    def __getitem__(self, name: str) -> xarray.DataArray:
        """The draws, as (chain, draw, ...), on the declared scale."""
        draws, labels = self._draws(name), self._labels(name)
        if self._statements[name].value.node.whole_range and np.abs(draws).max(initial=0) < 2**62:
            draws = draws.astype(np.int64)
        return export.labelled(labels, draws.reshape(draws.shape[:2] + labels.shape))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __repr__(self) -> str:
        chains, draws, _ = self._trace.shape
        return "\n".join(
            [f"<Fit: {chains} chains of {draws} draws of {', '.join(self._names)}>", *(self._warnings or ())]
        )

    @property
    def warnings(self) -> list[str]:
        """What is wrong with the fit, in plain sentences. Empty if nothing was found."""
        if self._warnings is None:
            names = self._chosen(None)
            moved = {name for kernel in self.kernels for name in kernel.variables}
            variables = [
                convergence.Variable(
                    self._statements[name], self._labels(name), self._draws(name), diagnostics, name not in moved
                )
                for name, diagnostics in zip(names, self._diagnosed(names), strict=True)
            ]
            with np.errstate(all="ignore"):
                self._warnings = convergence.complaints(
                    variables, self._statistics, max((k.max_depth for k in self.kernels), default=0)
                )
        return self._warnings

    def summary(self, names: Names = None, *, prob: float = 0.89, kind: str = "eti") -> pd.DataFrame:
        """One row for each element, with ArviZ's columns, unrounded.

        The interval holds `prob` of the draws. `kind` is "eti" for equal tails or "hdi" for the shortest.
        """
        if kind not in ("eti", "hdi") or not (isinstance(prob, Real) and 0 < prob < 1):
            raise ModelError(f"kind must be 'eti' or 'hdi' and prob between 0 and 1, but got {kind!r} and {prob!r}.")
        chosen = self._chosen(names)
        blocks = [
            np.vstack(
                [
                    found["mean"],
                    found["sd"],
                    interval(self._draws(name), prob, kind),
                    *map(found.get, COLUMNS[2:]),
                ]
            )
            for name, found in zip(chosen, self._diagnosed(chosen), strict=True)
        ]
        ends = f"{kind}{round(100 * prob, 6):g}"
        columns = [*COLUMNS[:2], f"{ends}_lb", f"{ends}_ub", *COLUMNS[2:]]
        rows = [row for name in chosen for row in self._labels(name).rows()]
        return pd.DataFrame(np.hstack(blocks).T if blocks else None, index=rows, columns=columns, dtype=float)

    def to_datatree(self, names: Names = None) -> xarray.DataTree:
        """The draws, the sampler's statistics and the data, in the groups that ArviZ reads."""
        attributes = {
            "inference_library": "ppl",
            "sampling_time": self.timings["sampling"],
            "tuning_steps": self.warmup,
        }
        posterior = (self[name].copy() for name in self._chosen(names))
        total = grand_total(optimised(self._compiler.addends()))
        statistics = {"lp": map_rows(self._compiler.values(total), self._trace)[..., 0], **self._statistics}
        return export.datatree(posterior, statistics, self._statements, attributes)

    def _chosen(self, names: Names) -> list[str]:
        if names is not None:
            return [names] if isinstance(names, str) else list(names)
        return [n for n in self._names if n in self._layout.starts or self._statements[n].value.size <= LARGEST_UNNAMED]

    def _labels(self, name: str) -> Labels:
        return Labels.of(name, self._statements[name].value)

    def _draws(self, name: str) -> Array:
        """(chain, draw, element)"""
        if name in self._layout.starts:
            return self._trace[..., self._layout.part(name)]
        if name not in self._derived:
            if name not in self._names:
                raise KeyError(f"{name!r} is not an unknown or a derived quantity. The fit has {self._names}.")
            node = self._statements[name].value.node
            check_memory(self._trace[..., 0].size * node.size, f"The draws of {name!r}", "Derive a smaller part of it.")
            self._derived[name] = map_rows(self._compiler.values(node), self._trace)
            self._derived[name].flags.writeable = False
        return self._derived[name]

    def _diagnosed(self, names: list[str]) -> list[dict[str, Array]]:
        """Diagnostics are shared by the checks and the summary. Small unknowns go through in one batch."""
        unknowns = [name for name in names if name in self._layout.starts and name not in self._diagnostics]
        if len(unknowns) == len(self._layout.starts):
            together = diagnose(self._trace, self._cores)
            for name in unknowns:
                self._diagnostics[name] = {column: x[self._layout.part(name)] for column, x in together.items()}
        for name in names:
            if name not in self._diagnostics:
                self._diagnostics[name] = diagnose(self._draws(name), self._cores)
        return [self._diagnostics[name] for name in names]
