"""The workspace of one call of the solver, and the generated functions that it calls."""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from ppl.backend.kernels.native import Pointer, call, doubles, inlined, shift

# Python fills these in, once for each right-hand side.
FIXED = (
    *("slope", "slope_constants", "pullback", "pullback_constants"),
    *("switch", "switch_constants", "switch_pullback", "switch_pullback_constants", "switch_count"),
    "report",  # hears of each failure
    *("size", "parameters", "doubles"),  # of the state, of what it depends on, and of the whole workspace
)
# These are offsets into the workspace in what Python fills in, and addresses in the workspace's own copy.
ARRAYS = (
    *("given", "work"),  # the time, a pullback's weights, the parameters, the switches' weights; then scratch space
    *("point", "pulled"),  # a state and the parameters, and the pullback in both
    *("slopes", "adjoints", "pushes"),  # a row for each stage
    *("state", "peaks", "scales", "base", "change", "pivots", "switches"),
)
SOLVER = np.dtype(
    [
        *((name, np.intp) for name in (*FIXED, *ARRAYS)),
        *((name, np.intp) for name in ("matrix", "atol", "stops", "stop_count")),
        *((name, np.intp) for name in ("max_steps", "paced")),
        *((name, np.float64) for name in ("t0", "rtol")),
        *((name, np.float64) for name in ("earliest", "latest")),  # just inside the switches on either side
    ]
)
_SOLVER = numba.from_dtype(SOLVER)

allocate: Any = types.ExternalFunction("calloc", types.intp(types.intp, types.intp))
release: Any = types.ExternalFunction("free", types.void(types.intp))


def _solver_at(_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(_SOLVER))

    return _SOLVER(types.intp), generate


solver_at: Any = intrinsic(_solver_at)


@inlined
def assign(source: Pointer, target: Pointer, length: int) -> None:
    if length <= 4:  # spared the checks before a vector loop
        for i in range(4):
            if i == length:
                break
            target[i] = source[i]
    else:
        for i in range(length):
            target[i] = source[i]


@inlined
def slope(solver: Any, t: float, state: Pointer, target: Pointer) -> None:
    doubles(solver.given)[0] = min(max(t, solver.earliest), solver.latest)
    call(solver.slope, state, target, solver.slope_constants, solver.work)


@inlined
def weights(solver: Any) -> Pointer:
    return shift(doubles(solver.given), 1)


@inlined
def pull_back(solver: Any, t: float, state: Pointer) -> Pointer:
    """`weights` times the Jacobian of the slope: in the state, and after that in the parameters."""
    doubles(solver.given)[0] = min(max(t, solver.earliest), solver.latest)
    assign(state, doubles(solver.point), solver.size)
    call(solver.pullback, doubles(solver.point), doubles(solver.pulled), solver.pullback_constants, solver.work)
    return doubles(solver.pulled)
