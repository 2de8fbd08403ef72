"""The one signature that joins generated code to the samplers.

    double function(double *input, double *output, double *constants, double *work)

Generated code draws no random numbers, allocates nothing and cannot fail. It works on whole vectors, so
it may read, and write back unchanged, up to PADDING doubles past the end of any array. A chain's
state, which a function may read besides its input, lies `state_room` doubles before `work`. The first BOARD
doubles of `work` are for `kernels.team`.
"""

import ctypes

import numpy as np

from ppl.ir.graph import Array

PADDING = BOARD = 32
SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 4)


def allocate(size: int) -> Array:
    """Zeros that start on a cache line, with padding behind them."""
    block = np.zeros(size + PADDING + 8)
    skip = -address(block) % 64 // 8
    return block[skip : skip + size + PADDING][:size]


def padded(values: Array) -> Array:
    """A copy that native code may use."""
    copy = allocate(values.size).reshape(values.shape)
    copy[...] = values
    return copy


def state_room(size: int) -> int:
    return -(-size // 8) * 8 + PADDING


def address(array: Array) -> int:
    return array.ctypes.data


def allocate_rows(count: int, size: int) -> Array:
    """(count, size) zeros, each row padded and on cache lines of its own."""
    stride = state_room(size)
    return allocate(count * stride).reshape(count, stride)[:, :size]


def row_addresses(rows: Array) -> Array:
    return address(rows) + rows.strides[0] * np.arange(len(rows))
