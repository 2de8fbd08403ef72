"""What stands in a loaded model for a user's Python, which is never stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.ir.graph import Array


class Absent:
    """It knows the function's name and, if that was called with data alone, its `value` at those `arguments`."""

    def __init__(self, name: str, arguments: Sequence[Array] = (), value: float | None = None) -> None:
        self.__name__, self._arguments, self._value = name, arguments, value

    def __call__(self, *arguments: Any) -> float:
        same = (np.array_equal(a, b, equal_nan=True) for a, b in zip(arguments, self._arguments, strict=True))
        if self._value is None or not all(same):
            raise ModelError(
                f"This needs the Python function {self.__name__}, and a stored fit holds no code. "
                "Do it before saving, or with the model that was fitted."
            )
        return self._value
