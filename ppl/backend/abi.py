"""The one signature that joins generated code to the samplers.

    double function(double *input, double *output, double *constants, double *work)

Generated code draws no random numbers, allocates nothing and cannot fail. It works on whole vectors, so
it may read, and write back unchanged, up to PADDING doubles past the end of any array.
"""

import ctypes

import numpy as np

from ppl.ir.graph import Array

PADDING = 32
SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 4)


def allocate(size: int) -> Array:
    """Zeros that start on a cache line, with padding behind them."""
    block = np.zeros(size + PADDING + 8)
    skip = -address(block) % 64 // 8
    return block[skip : skip + size + PADDING][:size]


def address(array: Array) -> int:
    return array.ctypes.data
