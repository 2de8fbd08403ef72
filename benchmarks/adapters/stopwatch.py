"""Splits the time of a peer's call into the part that is held against it and the rest."""

from time import perf_counter


class Stopwatch:
    """Add to `charged` inside the `with` block. Afterwards `uncharged` is the rest of the block's seconds."""

    charged = uncharged = 0.0

    def __enter__(self) -> None:
        self.charged, self._start = 0.0, perf_counter()

    def __exit__(self, *_: object) -> None:
        self.uncharged = perf_counter() - self._start - self.charged
