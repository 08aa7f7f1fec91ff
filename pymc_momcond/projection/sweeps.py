"""The solver's passes over the rows, written so that LLVM vectorises them.

``moments`` is moments by rows, so each moment is contiguous. Unless ``scale`` is empty, it holds a
factor for each row: instruments times residuals then never have to be stored. Row indices are
unsigned because Numba's handling of negative indices blocks vectorisation.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from pymc_momcond.projection.criteria import STEP_TOLERANCE
from pymc_momcond.projection.memory import block_rows

_LANES = 16  # a whole number of vectors, so that no scalar loop has to finish a tile
_LOG2_E = 1 / math.log(2)
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4  # the first has 9 significant bits
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits

_INTERNAL: dict[str, Any] = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
# Neither assumes finite values: NaN and infinity must reach the solver's checks.
in_order = numba.njit(fastmath={"contract"}, **_INTERNAL)
any_order = numba.njit(fastmath={"contract", "reassoc"}, **_INTERNAL)


@intrinsic
def _power_of_two(_context: Any, _rounded: Any) -> Any:
    """2**n, from ``n + _ROUNDER``."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        integer = context.get_value_type(numba.int64)
        exponent = builder.add(builder.bitcast(args[0], integer), integer(1023))
        return builder.bitcast(builder.shl(exponent, integer(52)), args[0].type)

    return numba.float64(numba.float64), emit


@numba.njit(fastmath={"contract"}, forceinline=True, **_INTERNAL)
def _exp(x: float) -> float:
    """exp(x) for x < 700, and 0 below -350, where its square would underflow.

    The C library's exp does not vectorise.
    """
    rounded = x * _LOG2_E + _ROUNDER
    doublings = rounded - _ROUNDER
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    # Estrin's scheme: Horner's is one long chain of dependent operations, and half as fast.
    c, square = _TAYLOR, rest * rest
    low = c[1] + c[2] * rest + (c[3] + c[4] * rest) * square
    middle = c[5] + c[6] * rest + (c[7] + c[8] * rest) * square
    high = c[9] + c[10] * rest + (c[11] + c[12] * rest) * square
    fourth = square * square
    series = 1.0 + rest * (low + (middle + high * fourth) * fourth)
    return series * _power_of_two(rounded) if x > -350.0 else 0.0


@in_order
def reweight(
    log_weights: np.ndarray, change: np.ndarray, size: float, shift: float, roots: np.ndarray
) -> None:
    """Add ``size * change - shift`` to the log weights, and set the roots of the weights."""
    for j in range(len(roots)):
        moved = log_weights[j] + (size * change[j] - shift)
        log_weights[j] = moved
        roots[j] = _exp(0.5 * moved)


@in_order
def workspace(count: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The block and the result for `accumulate`, padded to whole tiles."""
    padded = count + 3 - count % 3
    # One more cache line keeps the block's rows from competing for the same cache sets.
    stride = min(block_rows(count, rows), (rows + _LANES - 1) // _LANES * _LANES) + 8
    memory = np.empty(padded * stride + 8)
    first = -np.int64(memory.ctypes.data) % 64 // 8
    block = memory[first : first + padded * stride]
    for j in range(count * stride, len(block)):
        block[j] = 0.0
    return block, np.empty((padded, padded))


@any_order
def accumulate(
    moments: np.ndarray, scale: np.ndarray, roots: np.ndarray, block: np.ndarray, gram: np.ndarray
) -> None:
    """Fill the lower triangle of the weighted sums of products of the moments and a row of ones.

    So the row after the moments holds their weighted sums, and then the sum of the weights.
    """
    count, rows = moments.shape
    padded = len(gram)
    stride = np.uint64(len(block) // padded)
    ones = np.uint64(count) * stride
    for a in range(padded):
        for b in range(padded):
            gram[a, b] = 0.0
    span = block_rows(count, rows)
    for offset in range(0, rows, span):
        start, length = np.uint64(offset), np.uint64(min(span, rows - offset))
        whole = np.uint64((np.int64(length) + _LANES - 1) // _LANES * _LANES)
        for j in range(length):
            block[ones + j] = roots[start + j]
        for a in range(count):
            row = np.uint64(a) * stride
            if len(scale):
                for j in range(length):
                    block[row + j] = moments[a, start + j] * scale[start + j] * block[ones + j]
            else:
                for j in range(length):
                    block[row + j] = moments[a, start + j] * block[ones + j]
        for a in range(count + 1):
            for j in range(length, whole):
                block[np.uint64(a) * stride + j] = 0.0
        # Tiles of three by three make nine products from six loads.
        for a in range(0, padded, 3):
            for b in range(0, a + 1, 3):
                left, right = np.uint64(a) * stride, np.uint64(b) * stride
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
                for j in range(whole):
                    i, k = left + j, right + j
                    x0, x1, x2 = block[i], block[i + stride], block[i + stride + stride]
                    y0, y1, y2 = block[k], block[k + stride], block[k + stride + stride]
                    s00, s01, s02 = s00 + x0 * y0, s01 + x0 * y1, s02 + x0 * y2
                    s10, s11, s12 = s10 + x1 * y0, s11 + x1 * y1, s12 + x1 * y2
                    s20, s21, s22 = s20 + x2 * y0, s21 + x2 * y1, s22 + x2 * y2
                for at, product in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
                    gram[a + at // 3, b + at % 3] += product


@any_order
def combine(
    moments: np.ndarray, scale: np.ndarray, coefficients: np.ndarray, out: np.ndarray
) -> tuple[int, int, int]:
    """Set ``out`` to the combination of the moments.

    Returns how many entries are not negligible, how many are positive, and how many exceed 1.
    """
    count, rows = moments.shape
    moving = positive = large = 0
    span = block_rows(count, rows)
    for offset in range(0, rows, span):
        start = np.uint64(offset)
        length = np.uint64(min(span, rows - offset))
        odd = coefficients[count - 1] if count % 2 else 0.0
        for j in range(length):
            out[start + j] = odd * moments[count - 1, start + j]
        for a in range(0, count - 1, 2):
            one, other = coefficients[a], coefficients[a + 1]
            for j in range(length):
                out[start + j] += one * moments[a, start + j] + other * moments[a + 1, start + j]
        if len(scale):
            for j in range(length):
                out[start + j] *= scale[start + j]
        for j in range(length):
            value = out[start + j]
            moving += not abs(value) <= STEP_TOLERANCE
            positive += value > 0.0
            large += value > 1.0
    return moving, positive, large
