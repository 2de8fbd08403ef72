"""The names and labels of a variable's dimensions and elements."""

import itertools
from dataclasses import dataclass

import numpy as np

from ppl.dsl.expression import Expr
from ppl.ir.graph import Array


@dataclass(frozen=True)
class Labels:
    """One array of labels for each dimension. Where the model has none, they count from 0."""

    name: str
    coords: dict[str, Array]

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

    def _row(self, labels: tuple[object, ...]) -> str:
        return f"{self.name}[{', '.join(map(str, labels))}]" if labels else self.name

    def rows(self) -> list[str]:
        """Every element, as ArviZ writes it: `a[AITKIN]`."""
        return [self._row(labels) for labels in itertools.product(*(c.tolist() for c in self.coords.values()))]

    def row(self, offset: int) -> str:
        at = np.unravel_index(offset, self.shape)
        return self._row(tuple(coords[k] for coords, k in zip(self.coords.values(), at, strict=True)))
