"""The names and labels of a variable's dimensions and elements."""

import itertools
from dataclasses import dataclass

import numpy as np

from ppl.dsl.expression import Expr
from ppl.ir.graph import Array


@dataclass(frozen=True)
class Labels:
    """One array of labels for each dimension. Where the model has none, they count from 0.

    `row` counts among the elements at the flat offsets `chosen`, if there are any.
    """

    name: str
    coords: dict[str, Array]
    chosen: Array | None = None

    @staticmethod
    def of(name: str, value: Expr) -> "Labels":
        coords: dict[str, Array] = {}
        for k, (axis, length) in enumerate(zip(value.axes, value.shape, strict=True)):
            dim = f"{name}_dim_{k}" if axis.name is None else axis.name
            while dim in coords:
                dim += "_bis"
            coords[dim] = np.arange(length) if axis.labels is None else axis.labels
        return Labels(name, coords)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coords.values()))

    def _row(self, labels: tuple[str, ...]) -> str:
        return f"{self.name}[{', '.join(labels)}]" if labels else self.name

    def rows(self) -> list[str]:
        """Every element, as ArviZ writes it: `a[AITKIN]`."""
        return [self._row(labels) for labels in itertools.product(*map(_texts, self.coords.values()))]

    def row(self, offset: int) -> str:
        at = np.unravel_index(offset if self.chosen is None else self.chosen[offset], self.shape)
        return self._row(tuple(_texts(coords)[k] for coords, k in zip(self.coords.values(), at, strict=True)))


def _texts(labels: Array) -> list[str]:
    """Dates are shown without a time if none of them has one."""
    if labels.dtype.kind == "M" and (labels == (days := labels.astype("datetime64[D]"))).all():
        labels = days
    return list(map(str, labels.tolist()))
