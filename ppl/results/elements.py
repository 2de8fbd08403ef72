"""The single numbers of a fit that a picture or a short table has room for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ppl import markup
from ppl.backend.job import whole_number
from ppl.errors import ModelError
from ppl.ir.graph import Array

if TYPE_CHECKING:
    from ppl.results.fit import Fit

Names = str | Iterable[str] | None

# A longer one most often has a value for each row of data, and is shown only if it is named.
_LONGEST_DERIVED = 20


@dataclass(frozen=True)
class Elements:
    """`draws` are (chain, draw, element). For each element, `arrays` names its variable, or is None for a scalar."""

    labels: list[str]
    arrays: list[str | None]
    draws: Array
    total: int

    def __len__(self) -> int:
        return len(self.labels)

    def left_out(self, remedy: str = "Choose others by name, or raise most=.") -> str:
        return f"Showing {len(self)} of {self.total:,} values. {remedy}" * (len(self) < self.total)


def _find(fit: Fit, name: str) -> tuple[str, range]:
    """A variable and its offsets, from its name or from a row of the summary."""
    if name in fit:
        return name, range(fit._statements[name].value.size)
    for variable in fit:
        if isinstance(name, str) and name.startswith(f"{variable}[") and name in (rows := fit._labels(variable).rows()):
            return variable, range(rows.index(name), rows.index(name) + 1)
    raise ModelError(
        f"{name!r} is not an unknown, a derived quantity or a row of the summary. "
        f"The fit has {markup.listed(list(map(repr, fit)))}."
    )


def _shares(sizes: list[int], most: int) -> list[int]:
    """One each in turn, so that a large array crowds nothing out."""
    shares, left = [0] * len(sizes), min(most, sum(sizes))
    while left:
        for k in [k for k, size in enumerate(sizes) if shares[k] < size][:left]:
            shares[k] += 1
            left -= 1
    return shares


def choose(fit: Fit, names: Names, most: int) -> Elements:
    """Up to `most`, from the start of each variable. By default, unknowns come before derived quantities."""
    most = whole_number("most", most, 1)
    found = [_find(fit, name) for name in dict.fromkeys(fit._chosen(names))]
    total = sum(len(offsets) for _, offsets in found)
    if names is None:
        derived = {name for name, _ in found if fit._statements[name].kind != "prior"}
        found = [(name, at) for name, at in found if name not in derived or len(at) <= _LONGEST_DERIVED]
        found.sort(key=lambda pair: pair[0] in derived)
    sizes = [len(offsets) for _, offsets in found]
    if not sum(sizes):
        raise ModelError("There is nothing to show. Name at least one variable that is not empty.")
    labels, arrays, draws = list[str](), list[str | None](), []
    for (name, offsets), share in zip(found, _shares(sizes, most), strict=True):
        if share:
            part, own = slice(offsets.start, offsets.start + share), fit._labels(name)
            labels += own.rows()[part]
            arrays += [name if own.shape else None] * share
            draws.append(np.asarray(fit._draws(name)[..., part]))
    return Elements(labels, arrays, np.concatenate(draws, axis=2), total)
