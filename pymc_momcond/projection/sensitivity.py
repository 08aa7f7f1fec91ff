"""The vectors ``v``, ``t`` and ``d/ds`` of the projection's gradient. `ops.tilt` derives them."""

from typing import Any

import numba
import numpy as np

from pymc_momcond.projection.memory import block_rows, empty_vector


def scaled(moments: Any, scale: Any) -> Any:
    """On PyTensor or JAX arrays. An empty ``scale`` stands for ones."""
    return moments if getattr(scale, "type", scale).shape == (0,) else moments * scale


def sensitivity_formula(
    moments: Any, scale: Any, probs: Any, multiplier: Any, root: Any, counts: Any, offset: Any
) -> tuple[Any, Any, Any]:
    """On PyTensor or JAX arrays, which can differentiate it."""
    surplus = counts - probs * counts.sum()
    response = root @ (moments @ scaled(surplus, scale) + offset) @ root
    pull = probs * (response @ moments)
    net = surplus - scaled(pull, scale)
    return response, net, net * (multiplier @ moments) - pull


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def sensitivity(
    moments: np.ndarray,
    scale: np.ndarray,
    probs: np.ndarray,
    multiplier: np.ndarray,
    root: np.ndarray,
    counts: np.ndarray,
    offset: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same as loops, which compile and run several times faster than the formula's graph."""
    count, rows = moments.shape
    net, of_scale = empty_vector(rows), empty_vector(rows)
    response, imbalance = np.empty(count), np.empty(count)
    total, span = 0.0, block_rows(count, rows)
    for j in range(rows):
        total += counts[j]
    for a in range(count):
        imbalance[a], response[a] = offset[a], 0.0
    for start in range(0, rows, span):
        block = range(np.uint64(start), np.uint64(min(rows, start + span)))
        for j in block:
            net[j] = (counts[j] - probs[j] * total) * (scale[j] if len(scale) else 1.0)
        for a in range(count):
            product = 0.0
            for j in block:
                product += moments[a, j] * net[j]
            imbalance[a] += product
    for a in range(count):
        whitened = 0.0
        for b in range(count):
            whitened += root[a, b] * imbalance[b]
        for b in range(count):
            response[b] += whitened * root[a, b]
    for start in range(0, rows, span):
        block = range(np.uint64(start), np.uint64(min(rows, start + span)))
        for j in block:
            net[j] = of_scale[j] = 0.0
        for a in range(count):
            slope, tilt = response[a], multiplier[a]
            for j in block:
                net[j] += slope * moments[a, j]
                of_scale[j] += tilt * moments[a, j]
        for j in block:
            pull = probs[j] * net[j]
            net[j] = counts[j] - probs[j] * total - pull * (scale[j] if len(scale) else 1.0)
            of_scale[j] = net[j] * of_scale[j] - pull
    return response, net, of_scale
