"""Newton's method for the dual of the projection.

With ``g_j`` the moments of row ``j`` less the target, it minimises ``sum_j q_j exp(lam . g_j)``.
Under the current weights ``p``, the step is ``s = -E[g g']^-1 E[g]``, and it changes the log
weights by ``u_j = s . g_j``. A small gradient proves nothing, so every verdict has a certificate:

- ``p_j (1 + u_j)`` meets the moments exactly, so a tiny ``u`` proves feasibility.
- If no ``u_j`` is positive and some are negative, ``s`` is normal to a plane with every row on
  one side: the target is outside the hull, or on a face of it.
- No projection is further from the baseline than ``-min log q``, so neither is a feasible dual.

None of these depends on the units of the moments.
"""

import math

import numpy as np

from pymc_momcond.projection import criteria
from pymc_momcond.projection.basis import factor, rebase, standardise
from pymc_momcond.projection.criteria import Status
from pymc_momcond.projection.memory import empty_vector
from pymc_momcond.projection.sweeps import accumulate, combine, in_order, reweight, workspace


@in_order
def _step_size(log_weights: np.ndarray, total: float, change: np.ndarray, gain: float) -> float:
    """Backtrack on an upper bound of the objective, which unlike the objective never cancels."""
    size = 1.0
    while size > 0.0:
        loss = criteria.QUADRATIC_BOUND * size * size * gain
        for j in range(len(change)):
            move = size * change[j]
            if move > 1.0:
                quadratic = criteria.QUADRATIC_BOUND * move * move
                exact = math.exp(log_weights[j] + move)
                bounded = math.exp(log_weights[j]) * (1.0 + move + quadratic)
                loss += (exact - bounded) / total
        if loss <= criteria.MAX_LOSS * size * gain:
            break
        size *= 0.5
    return size


@in_order
def _settled(log_weights: np.ndarray, change: np.ndarray) -> bool:
    for j in range(len(change)):
        allowed = criteria.STEP_TOLERANCE - criteria.RELATIVE_STEP_TOLERANCE * log_weights[j]
        if not abs(change[j]) <= allowed:
            return False
    return True


@in_order
def _on_face(change: np.ndarray, row_sizes: np.ndarray, step_length: float) -> bool:
    """Whether the step sends some weights to zero and, but for rounding, raises none."""
    vanishing = False
    for j in range(len(change)):
        rounding = criteria.FACE_TOLERANCE * step_length * row_sizes[j]
        if change[j] > min(rounding, criteria.MAX_RISE_ON_A_FACE):
            return False
        vanishing |= change[j] < -0.5
    return vanishing


@in_order
def _start(log_baseline: np.ndarray, log_weights: np.ndarray, roots: np.ndarray) -> float:
    """Set the weights to the baseline, the largest being 1. Returns the smallest log weight."""
    differing = 0
    for j in range(len(roots)):
        differing += log_baseline[j] - log_baseline[0] != 0.0
        log_weights[j] = 0.0
        roots[j] = 1.0
    if differing == 0:
        return 0.0
    lowest = highest = log_baseline[0]
    for value in log_baseline:
        if not math.isfinite(value):
            return math.nan
        lowest, highest = min(lowest, value), max(highest, value)
    reweight(log_weights, log_baseline, 1.0, highest, roots)
    return lowest - highest


@in_order
def iterate(
    moments: np.ndarray,
    scale: np.ndarray,
    log_baseline: np.ndarray,
    log_probs: np.ndarray,
    probs: np.ndarray,
    multiplier: np.ndarray,
    inverse_root: np.ndarray,
) -> Status:
    """Fill the last four arguments, which mean something only if the solve converged."""
    count, rows = moments.shape
    change = empty_vector(rows)
    roots = probs  # of the weights, until the last step squares them
    block, gram = workspace(count, rows)
    vectors, squares = np.empty((4, count)), np.empty((3, count, count))
    step, direction, units, dropped = vectors[0], vectors[1], vectors[2], vectors[3]
    whitener, residuals, basis = squares[0], squares[1], squares[2]
    for a in range(count):
        multiplier[a], units[a], dropped[a] = 0.0, 1.0, 0.0
        for b in range(count):
            basis[a, b] = 1.0 if a == b else 0.0

    headroom = -_start(log_baseline, log_probs, roots)
    if math.isnan(headroom):
        return Status.NOT_FINITE
    working, row_sizes = moments, change
    careful, sound, rebases = False, True, 0
    for passes in range(criteria.MAX_PASSES):
        if not careful and (not sound or passes == criteria.FIRST_CAREFUL_PASS):
            careful, working, row_sizes = True, np.empty((count, rows)), np.empty(rows)
            if not standardise(moments, scale, working, units, row_sizes):
                return Status.NOT_FINITE
            scale = scale[:0]

        accumulate(working, scale, roots, block, gram)
        total = gram[count, count]
        log_total = math.log(total)
        if headroom + log_total < -1e-9:
            return Status.INFEASIBLE
        sound = factor(gram, dropped, whitener, residuals)
        rebases = 0 if sound else rebases + 1
        if rebases > criteria.MAX_REBASES_IN_A_ROW:
            break
        if not sound:
            if careful:
                rebase(working, basis, dropped, whitener, residuals, row_sizes, change)
            continue

        gain = 0.0
        for a in range(count):
            whitened = step[a] = direction[a] = 0.0
            for b in range(a + 1):
                whitened += whitener[a, b] * gram[count, b]
            gain += whitened * whitened / total
            for b in range(a + 1):
                step[b] -= whitened * whitener[a, b]
        step_length = 0.0
        for b in range(count):
            for a in range(b, count):
                direction[b] += step[a] * basis[a, b]
            step_length += abs(direction[b])

        moving, positive, large = combine(working, scale, step, change)
        converged = moving == 0 or (careful and _settled(log_probs, change))
        if not converged and (
            positive == 0 or (careful and _on_face(change, row_sizes, step_length))
        ):
            return Status.INFEASIBLE
        size = _step_size(log_probs, total, change, gain) if large and not converged else 1.0
        for a in range(count):
            multiplier[a] += size * direction[a] / units[a]

        if converged:
            share, root = 1.0 / total, math.sqrt(total)
            for j in range(rows):
                log_probs[j] += change[j] - log_total
                probs[j] = roots[j] * roots[j] * share * abs(1.0 + change[j])
            for a in range(count):
                for c in range(count):
                    entry = 0.0
                    for b in range(c, a + 1):
                        entry += whitener[a, b] * basis[b, c]
                    inverse_root[a, c] = entry * root / units[c]
            return Status.CONVERGED
        reweight(log_probs, change, size, log_total, roots)
        headroom += log_total
    return Status.GAVE_UP
