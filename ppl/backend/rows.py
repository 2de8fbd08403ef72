"""Apply generated code to many points at once."""

from ppl.backend import abi
from ppl.backend.callbacks import running
from ppl.backend.codegen.jit import Function
from ppl.backend.kernels import entry
from ppl.ir.graph import Array

# About a twentieth of a second. Native code ignores Ctrl-C, so it returns to Python this often.
CHUNK_OPERATIONS = 200_000_000


def evaluate_rows(function: Function, rows: Array, work: int | None = None) -> tuple[Array, Array]:
    """The result and the output of `function` at each of `rows`, which run along all axes but the last."""
    flat, width = rows.reshape(-1, rows.shape[-1]), function.output_size
    outputs, scratch = abi.allocate(len(flat) * width).reshape(len(flat), width), abi.allocate(function.work_size)
    results, chunk = abi.allocate(len(flat)), CHUNK_OPERATIONS // max(function.operations, flat.shape[1] * 100) + 1
    source = abi.allocate(min(chunk, len(flat)) * flat.shape[1]).reshape(-1, flat.shape[1])
    code = (function.address, abi.address(function.constants), work or abi.address(scratch))
    for start in range(0, len(flat), chunk):
        count = len(part := flat[start : start + chunk])
        source[:count] = part
        targets = (abi.address(outputs) + 8 * start * width, width, abi.address(results) + 8 * start)
        with running(function.links):
            entry.map_rows()((*code, abi.address(source), flat.shape[1], *targets, count))
    return results.reshape(rows.shape[:-1]), outputs.reshape(*rows.shape[:-1], width)


def map_rows(function: Function, rows: Array, work: int | None = None) -> Array:
    return evaluate_rows(function, rows, work)[1]


def log_densities(function: Function, rows: Array, work: int | None = None) -> Array:
    """The results, with -inf wherever they are not finite."""
    results = evaluate_rows(function, rows, work)[0]
    results[~(results < float("inf"))] = -float("inf")
    return results
