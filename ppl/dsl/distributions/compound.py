"""The base of families that are built from others."""

from collections.abc import Sequence
from typing import Any

from ppl.dsl.checks import DataChecks
from ppl.dsl.distributions.base import Distribution
from ppl.dsl.expression import Expr
from ppl.dsl.supports import Support
from ppl.errors import ModelError


class Compound(Distribution):
    """Its parameters include those of its parts, as "0.mean", so whatever reads or replaces parameters finds them all.

    `inner_rank` is how many last axes of a part's values lie within one of its own distributions, besides the part's
    own events: 1 for a mixture's components.
    """

    inner_rank = 0
    # The argument that takes its part.
    part_name = "dist"

    def __init__(self, parts: Sequence[Any], **parameters: Any) -> None:
        super().__init__(**parameters)
        for k, part in enumerate(parts):
            if not isinstance(part, Distribution):
                raise ModelError(f"{type(self).__name__} is built from distributions, but got {part!r}.")
            self.parameters.update({f"{k}.{name}": value for name, value in part.parameters.items()})
        self._parts: list[Distribution] = list(parts)
        self.proper = all(part.proper for part in parts)

    @property
    def parts(self) -> list[Distribution]:
        return [
            part.with_parameters({name: self[f"{k}.{name}"] for name in part.parameters})
            for k, part in enumerate(self._parts)
        ]

    @property
    def own(self) -> dict[str, Expr]:
        return {name: value for name, value in self.parameters.items() if "." not in name}

    @property
    def drawable(self) -> bool:
        return super().drawable and all(part.drawable for part in self._parts)

    def domain(self, name: str) -> Support:
        k, _, inner = name.partition(".")
        return self.parts[int(k)].domain(inner) if inner else self.own_domain(name)

    def own_domain(self, name: str) -> Support:
        return super().domain(name)

    def rank(self, name: str) -> int:
        k, _, inner = name.partition(".")
        return self._parts[int(k)].rank(inner) + self.inner_rank if inner else super().rank(name)

    def check(self, data: DataChecks) -> None:
        for part in self.parts:
            part.check(data)
        super().check(data)

    def keywords(self) -> dict[str, Any]:
        return self.own | dict(zip([self.part_name], self.parts, strict=False))

    def arguments(self) -> list[str]:
        return [
            *map(repr, self.parts),
            *(text for name, text in zip(self.parameters, super().arguments(), strict=True) if name in self.own),
        ]
