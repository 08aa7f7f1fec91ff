"""The vectors ``v``, ``t`` and ``d/ds`` of the projection's gradient. `ops.tilt` derives them."""

from typing import Any

import numpy as np
from numba import types

from pymc_momcond.projection.memory import block_rows
from pymc_momcond.projection.routines import MATRIX, VECTOR, routine
from pymc_momcond.projection.threads import PART_ROWS, count_parts


def is_unscaled(scale: Any) -> bool:
    """Of a PyTensor or JAX array. An empty ``scale`` stands for ones."""
    return bool(getattr(scale, "type", scale).shape == (0,))


def scaled(moments: Any, scale: Any) -> Any:
    return moments if is_unscaled(scale) else moments * scale


def sensitivity_formula(
    moments: Any, scale: Any, probs: Any, multiplier: Any, root: Any, counts: Any, offset: Any
) -> tuple[Any, Any, Any]:
    """The results of `differentiate` and then ``t``, in PyTensor or JAX, which can derive more."""
    surplus = counts - probs * (counts.mean() * probs.shape[0])
    response = root @ (moments @ scaled(surplus, scale) + offset) @ root
    pull = probs * (response @ moments)
    net = surplus - scaled(pull, scale)
    return response, net if is_unscaled(scale) else net * (multiplier @ moments) - pull, net


@routine(MATRIX, VECTOR, VECTOR, VECTOR, types.float64, MATRIX, liberty="reassoc")
def _sum_surplus(task: Any, part: int) -> int:
    """Each row of ``space`` gets a part's share of ``G r``, and has a block after that."""
    moments, scale, probs, counts, total, space = task[0]
    count, rows = moments.shape
    sums, surplus, span = space[part], space[part, count:], block_rows(count, rows)
    for a in range(count):
        sums[a] = 0.0
    end = min(rows, (part + 1) * PART_ROWS)
    for offset in range(part * PART_ROWS, end, span):
        start, length = np.uint64(offset), np.uint64(min(span, end - offset))
        for j in range(length):
            i = start + j
            surplus[j] = (counts[i] if len(counts) > 1 else counts[0]) - probs[i] * total
            surplus[j] *= scale[i] if len(scale) else 1.0
        for a in range(count):
            product = 0.0
            for j in range(length):
                product += moments[a, start + j] * surplus[j]
            sums[a] += product
    return 0


@routine(MATRIX, VECTOR, VECTOR, VECTOR, types.float64, MATRIX, VECTOR, VECTOR, VECTOR)
def _respond(task: Any, part: int) -> int:
    moments, scale, probs, counts, total, space, multiplier, response, by_row = task[0]
    count, rows = moments.shape
    span = block_rows(count, rows)
    pulls, exponents = space[part], space[part, span:]
    end = min(rows, (part + 1) * PART_ROWS)
    for offset in range(part * PART_ROWS, end, span):
        start, length = np.uint64(offset), np.uint64(min(span, end - offset))
        for j in range(length):
            pulls[j] = exponents[j] = 0.0
        for a in range(count):
            slope, tilt = response[a], multiplier[a]
            for j in range(length):
                pulls[j] += slope * moments[a, start + j]
                exponents[j] += tilt * moments[a, start + j]
        for j in range(length):
            i = start + j
            pull = probs[i] * pulls[j]
            surplus = (counts[i] if len(counts) > 1 else counts[0]) - probs[i] * total
            if len(scale):
                by_row[i] = (surplus - pull * scale[i]) * exponents[j] - pull
            else:
                by_row[i] = surplus - pull
    return 0


@routine(MATRIX, VECTOR, VECTOR, VECTOR, MATRIX, VECTOR, VECTOR, VECTOR, VECTOR, liberty="reassoc")
def differentiate(task: Any, _part: int) -> int:
    """The formula as loops, which compile and run several times faster than its graph.

    ``by_row`` gets ``d/ds``, or ``t`` if there is no scale. One count may stand for them all.
    """
    moments, scale, probs, multiplier, root, counts, offset, response, by_row = task[0]
    count, rows = moments.shape
    total, parts = 0.0, count_parts(rows)
    for j in range(len(counts)):
        total += counts[j]
    total *= rows // len(counts)
    space = np.empty((parts, count + 2 * block_rows(count, rows)))
    _sum_surplus(parts, (moments, scale, probs, counts, total, space))
    for a in range(count):
        response[a] = 0.0
        space[0, a] += offset[a]
        for part in range(1, parts):
            space[0, a] += space[part, a]
    for a in range(count):
        whitened = 0.0
        for b in range(count):
            whitened += root[a, b] * space[0, b]
        for b in range(count):
            response[b] += whitened * root[a, b]
    _respond(parts, (moments, scale, probs, counts, total, space, multiplier, response, by_row))
    return 1
