"""The vectors ``v`` and ``t`` of the projection's gradient. `ops.tilt` derives them."""

from typing import Any

import numba
import numpy as np


def sensitivity_formula(
    moments: Any, probs: Any, inverse_root: Any, counts: Any, offset: Any
) -> tuple[Any, Any]:
    """On PyTensor or JAX arrays, which can differentiate it."""
    surplus = counts - probs * counts.sum()
    response = inverse_root @ (moments @ surplus + offset) @ inverse_root
    return response, surplus - probs * (response @ moments)


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def sensitivity(
    moments: np.ndarray,
    probs: np.ndarray,
    inverse_root: np.ndarray,
    counts: np.ndarray,
    offset: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The same as loops, which compile and run several times faster than the formula's graph."""
    count, rows = moments.shape
    net, response, imbalance = np.empty(rows), np.empty(count), np.empty(count)
    total = 0.0
    for j in range(rows):
        total += counts[j]
    for j in range(rows):
        net[j] = counts[j] - probs[j] * total
    for a in range(count):
        product = offset[a]
        for j in range(rows):
            product += moments[a, j] * net[j]
        imbalance[a], response[a] = product, 0.0
    for a in range(count):
        whitened = 0.0
        for b in range(count):
            whitened += inverse_root[a, b] * imbalance[b]
        for b in range(count):
            response[b] += whitened * inverse_root[a, b]
    for a in range(count):
        slope = response[a]
        for j in range(rows):
            net[j] -= probs[j] * (slope * moments[a, j])
    return response, net
