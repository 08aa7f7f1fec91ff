"""Finds the posterior's main modes.

The likelihood is ``-inf`` almost everywhere and has poor local modes, so the search goes by
stages: to a GMM estimate, which is smooth everywhere; into the feasible region; up to the mode.
It does so from several starts, and uses no seed of the user's: one model has one answer.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from pymc_momcond.inference.descent import Objective, curvature, descend, rescale
from pymc_momcond.inference.failure import nothing_feasible
from pymc_momcond.inference.objectives import Evaluation, Objectives, all_finite
from pymc_momcond.inference.roots import distance

DISTINCT_MODES = 6.0  # standard deviations apart, past which chains seldom cross
_SCATTERED_STARTS = 4
_WEAK_PRIOR = 1e-6
_MAX_ROUNDS = 30

Estimate = tuple[np.ndarray, np.ndarray]  # a point, and the root of its covariance


class Mode(NamedTuple):
    point: np.ndarray
    root: np.ndarray  # of the local covariance
    height: float  # the log posterior

    @property
    def log_mass(self) -> float:
        return self.height + np.linalg.slogdet(self.root)[1]


@np.errstate(all="ignore")  # overflow far from the mode is expected, and is treated as infinite
def find_modes(objectives: Objectives, hints: list[np.ndarray], scatter: bool) -> list[Mode]:
    """Without ``scatter``, it stops at the first start that leads anywhere. Hints come first."""
    # A hierarchical prior's density is unbounded as its scale shrinks, so scales wait their turn.
    held = objectives.parameters.scale_hyperparameters & objectives.bayesian
    free = np.eye(len(held))[:, ~held]
    estimates: list[Estimate] = []
    modes: list[Mode] = []
    closest: tuple[float, np.ndarray] | None = None
    for start, prior_weight in _starts(objectives, hints, free):
        if (estimate := _gmm_estimate(objectives, start, free, prior_weight, estimates)) is None:
            continue
        estimates.append(estimate)
        root = estimate[1]
        share, point = enter_hull(objectives, *estimate)
        if share < 1:
            closest = closest if closest and closest[0] >= share else (share, point)
            continue
        mode = _posterior_mode(objectives, point, root, held)
        if all(distance(other.root, mode.point - other.point) > 1 for other in modes):
            modes.append(mode)
        if not scatter:
            break
    if not modes:
        raise nothing_feasible(objectives, closest[1] if closest else objectives.parameters.initial)
    return modes


def _starts(
    objectives: Objectives, hints: list[np.ndarray], free: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """Points at which the moments are finite, each with a weight for the prior."""
    rng = np.random.default_rng(0)

    def usable(point: np.ndarray) -> bool:
        if not all_finite(objectives.matrices(point)):
            return False
        return bool(np.isfinite(_penalised(objectives, objectives.whitener(point), 1.0, point)[0]))

    for hint in filter(usable, hints):
        yield hint, 1.0
    initial = objectives.parameters.initial
    nudged = (
        initial + free @ rng.normal(size=free.shape[1]) * 10.0**power
        for power in np.repeat([0, -2, 1, -4, 2, -6], 10)
    )
    if (centre := next(filter(usable, chain([initial], hints, nudged)), None)) is None:
        return
    yield centre, 1.0
    # Far from the data the GMM weight is small, and a firm prior can hold the estimate there.
    if objectives.bayesian:
        yield centre, _WEAK_PRIOR

    # Scatter as far as one observation's worth of information allows, whatever the units.
    observations = max((weights.sum() for weights in objectives.weights), default=1.0)
    root = gauss_newton_root(
        objectives, centre, free, objectives.whitener(centre) / np.sqrt(observations), 1.0
    )
    for _ in range(_SCATTERED_STARTS // 2):
        offset = root @ rng.normal(size=root.shape[1]) / np.sqrt(root.shape[1])
        for sign in (1, -1):
            tries = (centre + sign * offset / 10**power for power in range(8))
            if (point := next(filter(usable, tries), None)) is not None:
                yield point, 1.0


def _penalised(
    objectives: Objectives, whitener: np.ndarray, prior_weight: float, x: np.ndarray
) -> Evaluation:
    (misfit, slope), (rest, rest_slope) = objectives.gmm(x, whitener), objectives.rest(x)
    return misfit + prior_weight * rest, slope + prior_weight * rest_slope


def gauss_newton_root(
    objectives: Objectives, x: np.ndarray, root: np.ndarray, whitener: np.ndarray, weight: float
) -> np.ndarray:
    jacobian = objectives.jacobian(x, whitener) @ root
    return rescale(root, jacobian.T @ jacobian + weight * curvature(objectives.rest, x, root))


def _gmm_estimate(
    objectives: Objectives,
    point: np.ndarray,
    root: np.ndarray,
    prior_weight: float,
    known: list[Estimate],
) -> Estimate | None:
    """Iterated GMM, penalised by the prior. None as soon as it reaches a known estimate."""
    for rounds in range(_MAX_ROUNDS):
        before, whitener = point, objectives.whitener(point)
        root = gauss_newton_root(objectives, point, root, whitener, prior_weight)
        objective = partial(_penalised, objectives, whitener, prior_weight)
        point, _, gain = descend(objective, point, root, steps=10)
        if rounds < _MAX_ROUNDS // 2:
            point = _off_the_bounds(objectives, before, point)
        if any(distance(scale, point - other) < 0.5 for other, scale in known):
            return None
        if not gain > 0.01:
            break
    if prior_weight != 1:
        root = gauss_newton_root(objectives, point, root, whitener, 1.0)
    return point, root


def _off_the_bounds(objectives: Objectives, before: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Put back any constrained parameter that has run to a bound, where it has no gradient left.

    While a mean is still far off, for example, the best variance is zero.
    """
    leapt = objectives.parameters.constrained & (np.abs(point - before) > 3)
    if not leapt.any():
        return point
    effects = np.linalg.norm(objectives.jacobian(point, objectives.whitener(point)), axis=0)
    restored = np.where(leapt & (effects < 1e-2), before, point)
    return restored if all_finite(objectives.matrices(restored)) else point


def enter_hull(
    objectives: Objectives, point: np.ndarray, root: np.ndarray
) -> tuple[float, np.ndarray]:
    """Move the target from the data's own mean toward its place, re-centring the point each time.

    Returns the share of the way that it got, and the point.
    """

    def relaxed(share: float, x: np.ndarray) -> Evaluation:
        value, gradient = objectives.relaxed(x, share)
        return (value if np.isfinite(objectives.rest(x)[0]) else np.inf), gradient

    share = 0.0
    for _ in range(_MAX_ROUNDS):
        if np.isfinite(relaxed(1.0, point)[0]):
            return 1.0, point
        reach, beyond = share, 1.0
        for _ in range(12):
            middle = (reach + beyond) / 2
            feasible = np.isfinite(relaxed(middle, point)[0])
            reach, beyond = (middle, beyond) if feasible else (reach, middle)
        if reach == share:
            break
        share += 0.9 * (reach - share)
        point = descend(partial(relaxed, share), point, root, steps=20).point
    return share, point


def climb(objective: Objective, point: np.ndarray, root: np.ndarray) -> tuple[Mode, bool]:
    """The mode within the span of ``root``, and whether the search settled there."""
    for rounds in range(6):
        point, value, gain = descend(objective, point, root, steps=40)
        hessian = curvature(objective, point, root)
        root = rescale(root, hessian)
        already_scaled = np.abs(hessian - np.eye(len(hessian))).max(initial=0) < 0.2
        if gain < 0.01 and (rounds or already_scaled):
            break
    remaining = np.linalg.norm(objective(point)[1] @ root)
    return Mode(point, root, -value), bool(remaining < 0.1)


def _posterior_mode(
    objectives: Objectives, point: np.ndarray, root: np.ndarray, held: np.ndarray
) -> Mode:
    mode, _ = climb(objectives.posterior, point, root)
    if not held.any():
        return mode
    root = np.eye(len(held))
    root[:, ~held] = mode.root
    root = rescale(root, np.diag(np.diag(curvature(objectives.posterior, mode.point, root))))
    released, settled = climb(objectives.posterior, mode.point, root)
    mode = mode._replace(root=root)
    return released if settled and released.log_mass > mode.log_mass - 1 else mode
