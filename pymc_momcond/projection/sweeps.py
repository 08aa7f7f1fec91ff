"""The solver's passes over the rows, written so that LLVM vectorises them.

``moments`` is moments by rows, so each moment is contiguous. Row indices are unsigned because
Numba's handling of negative indices blocks vectorisation.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from pymc_momcond.projection.criteria import STEP_TOLERANCE

_BLOCK = 512  # rows that stay in the first-level cache while all their products are summed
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
    """exp(x) for x < 700, and 0 below -700. The C library's exp does not vectorise."""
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
    return series * _power_of_two(rounded) if x > -700.0 else 0.0


@in_order
def reweight(
    log_weights: np.ndarray, change: np.ndarray, size: float, shift: float, weights: np.ndarray
) -> None:
    """Add ``size * change - shift`` to the log weights, and exponentiate them into ``weights``."""
    for j in range(len(weights)):
        moved = log_weights[j] + (size * change[j] - shift)
        log_weights[j] = moved
        weights[j] = _exp(moved)


@any_order
def accumulate(
    moments: np.ndarray,
    weights: np.ndarray,
    scratch: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> float:
    """Fill the weighted sums of the moments and of their products (lower triangle).

    Returns the sum of the weights.
    """
    count, rows = moments.shape
    for a in range(count):
        first[a] = 0.0
        for b in range(a + 1):
            second[a, b] = 0.0
    total = 0.0
    for offset in range(0, rows, _BLOCK):
        start = np.uint64(offset)
        length = np.uint64(min(_BLOCK, rows - offset))
        for j in range(length):
            total += weights[start + j]
        for a in range(count):
            linear = square = 0.0
            for j in range(length):
                weighted = weights[start + j] * moments[a, start + j]
                scratch[j] = weighted
                linear += weighted
                square += weighted * moments[a, start + j]
            first[a] += linear
            second[a, a] += square
            # Four products at a time share one load of the weighted moment.
            for b in range(0, a - 3, 4):
                sum0 = sum1 = sum2 = sum3 = 0.0
                for j in range(length):
                    sum0 += scratch[j] * moments[b, start + j]
                    sum1 += scratch[j] * moments[b + 1, start + j]
                    sum2 += scratch[j] * moments[b + 2, start + j]
                    sum3 += scratch[j] * moments[b + 3, start + j]
                second[a, b] += sum0
                second[a, b + 1] += sum1
                second[a, b + 2] += sum2
                second[a, b + 3] += sum3
            for b in range(a - a % 4, a):
                product = 0.0
                for j in range(length):
                    product += scratch[j] * moments[b, start + j]
                second[a, b] += product
    return total


@any_order
def combine(moments: np.ndarray, coefficients: np.ndarray, out: np.ndarray) -> tuple[int, int, int]:
    """Set ``out = coefficients @ moments``.

    Returns how many entries are not negligible, how many are positive, and how many exceed 1.
    """
    count, rows = moments.shape
    moving = positive = large = 0
    for offset in range(0, rows, _BLOCK):
        start = np.uint64(offset)
        length = np.uint64(min(_BLOCK, rows - offset))
        odd = coefficients[count - 1] if count % 2 else 0.0
        for j in range(length):
            out[start + j] = odd * moments[count - 1, start + j]
        for a in range(0, count - 1, 2):
            one, other = coefficients[a], coefficients[a + 1]
            for j in range(length):
                out[start + j] += one * moments[a, start + j] + other * moments[a + 1, start + j]
        for j in range(length):
            value = out[start + j]
            moving += not abs(value) <= STEP_TOLERANCE
            positive += value > 0.0
            large += value > 1.0
    return moving, positive, large
