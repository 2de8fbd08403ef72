"""The progress bar."""

import sys
import time
from types import TracebackType
from typing import Any, Self

# Most fits end before this, and then no bar is drawn and rich is never imported.
_PATIENCE = 0.2


def _interactive() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """Counts transitions over all chains. `show` is True, False, or None for a terminal or a notebook."""

    def __init__(self, total: int, show: bool | None) -> None:
        self.total, self.done, self.stage = total, 0, "Warming up"
        self._due = (
            0.0 if show else time.perf_counter() + _PATIENCE if show is None and _interactive() else float("inf")
        )
        self._bar: Any = None

    def advance(self, count: int) -> None:
        self.done += count
        if self._bar is None and time.perf_counter() >= self._due:
            self._open()
        if self._bar is not None:
            self._bar.update(self._task, description=self.stage, completed=self.done, total=self.total)

    def _open(self) -> None:
        from rich import console, progress

        self._bar = progress.Progress(console=console.Console(stderr=True), redirect_stdout=False)
        self._task = self._bar.add_task(self.stage, total=self.total, completed=self.done)
        self._bar.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar is not None:
            self._bar.stop()
