"""What both libraries are asked, and how one call is measured. Neither library is imported here."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import posteriors
from ..memory import peak_megabytes

NEW_ROWS, PARAMETERS = 100_000, 10_000
# On the new rows only every fourth draw is used, which still makes an answer of 800 MB.
THIN = 4
_REPEATED_BELOW, _WARM_BYTES = 15.0, 2 * 10**9

Rows = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Timing:
    """The first call compiles, and the second may not need to. `megabytes` is how far the first raised the memory.

    `mean` and `sd` are those of a part of the answer, to show that both libraries computed the same thing.
    """

    first: float
    second: float | None
    megabytes: float
    answer_megabytes: float
    mean: float
    sd: float


def radon() -> Rows:
    d = posteriors.catalogue().load("radon_all")
    return {"county": d.county_idx - 1, "floor": d.floor_measure.astype(float), "y": d.log_radon}


def new_rows() -> Rows:
    rows = radon()
    chosen = np.random.default_rng(0).integers(len(rows["y"]), size=NEW_ROWS)
    return {name: column[chosen] for name, column in rows.items()}


def report(call: Callable[[], Any]) -> None:
    """Print the call's `Timing`."""
    np.ones(_WARM_BYTES, np.uint8)  # A virtual machine is slow to give out a page for the first time.
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from the memory in use.
    before, start = peak_megabytes(), perf_counter()
    answer = np.asarray(call())
    first, grown = perf_counter() - start, peak_megabytes() - before
    facts, second = (answer.nbytes / 1e6, float(answer[..., :1000].mean()), float(answer[..., :1000].std())), None
    del answer
    if first < _REPEATED_BELOW:
        start = perf_counter()
        call()
        second = perf_counter() - start
    print(json.dumps(asdict(Timing(first, second, grown, *facts))))
