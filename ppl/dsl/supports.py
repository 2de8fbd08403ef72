"""The values that a variable or a parameter may take, declared as data."""

from dataclasses import dataclass
from typing import Any

from ppl.dsl.expression import Expr, call


@dataclass(frozen=True, eq=False)
class Support:
    """An interval of reals or of whole numbers. A bound is a number, an expression, or None for no bound.

    `open` leaves the bounds out. `infinite` admits infinities, as the bounds of an interval may be.
    """

    lower: Any = None
    upper: Any = None
    open: bool = False
    whole: bool = False
    infinite: bool = False

    def conditions(self, x: Expr) -> list[tuple[Expr, str, Any]]:
        """What must hold of `x`: each test, its wording, and the bound that ends the wording."""
        tests: list[tuple[Expr, str, Any]] = []
        if self.lower is not None:
            tests.append(
                (x > self.lower, "above", self.lower) if self.open else (x >= self.lower, "at least", self.lower)
            )
        if self.upper is not None:
            tests.append(
                (x < self.upper, "below", self.upper) if self.open else (x <= self.upper, "at most", self.upper)
            )
        if self.whole:
            tests.append((call("floor", x) == x, "a whole number", None))
        return tests


REAL = Support()
BOUND = Support(infinite=True)
POSITIVE = Support(0.0, open=True)
NON_NEGATIVE = Support(0.0)
PROBABILITY = Support(0.0, 1.0)
COUNT = Support(0.0, whole=True)
