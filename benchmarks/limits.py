"""Time three gradients beside the least that this processor's arithmetic and memory allow."""

import re
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ppl.backend import abi, build
from ppl.backend.codegen import jit, loops

from .large.with_ppl import groups, logistic
from .markdown import number, table
from .process import pin_to_one_core

KERNELS: dict[str, tuple[Callable[[int], Any], int]] = {
    "Logistic, 2 columns, in cache": (logistic, 8000),
    "Counts by group, in cache": (groups, 8000),
    "Logistic, 20 columns, from memory": (lambda rows: logistic(rows, 20), 2_000_000),
}
_IN_MEMORY = 64e6


def _seconds(call: Callable[[], object]) -> float:
    count = int(0.05 / timeit.timeit(call, number=1)) + 1
    return min(timeit.repeat(call, number=count, repeat=7)) / count


def peaks() -> tuple[float, float]:
    """Multiplications per second in BLAS's matrix product, and bytes per second in a long inner product."""
    square, (a, b) = np.ones((1500, 1500)), np.ones((2, 20_000_000))
    return 1500**3 / _seconds(lambda: square @ square), 2 * a.nbytes / _seconds(lambda: a @ b)


def row(name: str, multiplications: float, bandwidth: float) -> list[str]:
    declare, rows = KERNELS[name]
    compiler = declare(rows)._compiler()
    program = build.gradient_program(compiler.layout, compiler.addends()).without_result()
    (function,) = build.compiled(program)
    arrays = [*map(abi.allocate, (function.input_size, function.output_size)), function.constants]
    arrays.append(abi.allocate(function.work_size))
    arrays[0][:], native, pointers = 0.1, abi.SIGNATURE(function.address), list(map(abi.address, arrays))
    taken = _seconds(lambda: native(*pointers)) / rows * 1e9

    source = "\n".join(loops.emit("f", program, jit.host_lanes(), {}, lambda: 0).functions)
    bodies = re.findall(r"^(v\d+):$((?:(?!^v\d+(?:\.end)?:).)*)^\1\.end:", source, re.MULTILINE | re.DOTALL)
    count = max(len(re.findall(r"fmul(?: contract <|add\.v)|fdiv contract <", body)) for _, body in bodies)
    data = function.constants.nbytes
    least = max(count / multiplications, data / rows / bandwidth * (data > _IN_MEMORY)) * 1e9
    return [name, str(count), number(data / rows), number(taken), number(least), f"{taken / least:.1f}x"]


if __name__ == "__main__":
    pin_to_one_core()
    with threadpool_limits(1):
        limits = peaks()
    columns = ["Gradient", "Multiplications", "Bytes", "Taken (ns)", "Limit (ns)", "Over the limit"]
    print(table("For each row, on one core", columns, [row(name, *limits) for name in KERNELS]))
    print(
        f"\nBLAS reaches {limits[0] / 1e9:.0f} billion multiplications a second, and reads {limits[1] / 1e9:.0f} GB/s."
    )
