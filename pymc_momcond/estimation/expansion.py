"""The likelihood to second order about its maximum, and the sandwich that follows (section 7.1).

Derivatives are taken along ``basis``, whose columns are steps of about one standard error in the
directions that the moments identify. So no difference depends on the parameters' units.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from pymc_momcond.inference.objectives import Objectives

_RANK_TOLERANCE = 1e-10
_SETTLED = 1e-2  # the Newton step that may be left, in standard errors


class Overidentification(NamedTuple):
    """Hansen's J test that the moments hold. With no spare moment, the p-value is NaN."""

    statistic: float
    df: int
    p_value: float


class Scores(NamedTuple):
    """From the slopes of one likelihood's terms along the basis."""

    information: np.ndarray  # equation (20), times the number of observations
    influence: np.ndarray  # by rows or cells, allowing for each one's effect on the baseline


@dataclass(frozen=True, eq=False)
class Expansion:
    objectives: Objectives
    point: np.ndarray
    log_likelihood: float
    scales: np.ndarray  # each coordinate's standard error with the others held fixed, or 1
    basis: np.ndarray
    null: np.ndarray  # orthonormal in units of `scales`: the directions that are not identified
    whitener: np.ndarray
    errors: np.ndarray  # the whitened means of the moments
    fitted: np.ndarray  # their slopes along the basis, which are orthonormal
    hessian: np.ndarray  # of minus the log-likelihood; NaN if the maximum is not regular
    gradient: np.ndarray
    scores: list[Scores]  # none if the moments jump

    @property
    def regular(self) -> bool:
        return bool(np.isfinite(self.hessian).all())

    @cached_property
    def to_basis(self) -> np.ndarray:
        """Maps a move of the parameters to steps along the basis."""
        orthogonal = self.basis / self.scales[:, None]
        return (orthogonal / (orthogonal**2).sum(axis=0)).T / self.scales

    @cached_property
    def spread(self) -> np.ndarray:
        """The covariance along the basis that the likelihood's own curvature implies."""
        return np.linalg.inv(self.hessian) if self.regular else self.hessian

    @cached_property
    def influences(self) -> list[np.ndarray]:
        """How far one observation in each row or cell moves the estimate along the basis."""
        return [scores.influence @ self.spread for scores in self.scores]

    @cached_property
    def sandwich(self) -> np.ndarray:
        pairs = zip(self.influences, self.objectives.weights, strict=False)
        terms = [(influence.T * counts) @ influence for influence, counts in pairs]
        return np.sum(terms, axis=0) if terms else self.spread

    @property
    def matching_temperature(self) -> float:
        return float(np.trace(self.hessian @ self.sandwich) / max(1, len(self.hessian)))

    @cached_property
    def information(self) -> np.ndarray:
        """Equation (20), times the number of observations."""
        terms = [scores.information for scores in self.scores]
        return np.sum(terms, axis=0) if terms else self.hessian

    @cached_property
    def overidentification(self) -> Overidentification:
        spare = self.fitted.shape[0] - self.fitted.shape[1]
        if spare == 0:
            return Overidentification(0.0, 0, np.nan)
        statistic = float(np.sum(self._unexplained(self.errors) ** 2))
        return Overidentification(statistic, spare, float(stats.chi2.sf(statistic, spare)))

    @cached_property
    def conflicts(self) -> np.ndarray:
        """For each moment, the z-score of letting it alone fail. NaN if no other can check it."""
        free = self._unexplained(self.whitener)
        lengths = np.linalg.norm(free, axis=0)
        testable = lengths > 1e-6 * np.linalg.norm(self.whitener, axis=0)
        return self.errors @ free / np.where(testable, lengths, np.nan)

    def _unexplained(self, whitened: np.ndarray) -> np.ndarray:
        return whitened - self.fitted @ (self.fitted.T @ whitened)


@np.errstate(all="ignore")
def expand(objectives: Objectives, point: np.ndarray, jumps: bool) -> Expansion:
    """``objectives`` ignore the priors, and ``point`` is at or very near their maximum."""
    whitener = objectives.whitener(point, centred=False)
    differentiable = objectives.smoothed() if jumps else objectives
    estimable = differentiable.graphs.adapt_smoothing(point)
    jacobian = np.nan_to_num(differentiable.jacobian(point, whitener), posinf=0, neginf=0)
    lengths = np.linalg.norm(jacobian, axis=0)
    scales = 1 / np.where(lengths > 0, lengths, 1.0)
    fitted, strengths, directions = np.linalg.svd(jacobian * scales)
    rank = int(np.sum(strengths > _RANK_TOLERANCE))
    basis = scales[:, None] * directions[:rank].T / strengths[:rank]

    scores: list[Scores] = []
    if jumps:
        # GMM's curvature, from a kernel estimate of the slopes. That needs rows of data.
        left = np.linalg.norm(whitener @ objectives.means(point) @ fitted[:, :rank])
        regular = estimable and objectives.on_rows and left < 2 + np.sqrt(rank)
        hessian, gradient = np.eye(rank) * (1.0 if regular else np.nan), np.zeros_like(point)
    else:
        point, hessian, gradient = _settle(objectives, point, basis)
        scores = _scores(objectives, point, basis)
    return Expansion(
        objectives,
        point,
        objectives.log_likelihood(point),
        scales,
        basis,
        directions[rank:].T,
        whitener,
        whitener @ objectives.means(point),
        fitted[:, :rank],
        hessian,
        gradient,
        scores,
    )


def _step(objectives: Objectives) -> float:
    """Of the central differences, in standard errors."""
    return 3e-2 if objectives.parameters.single_precision else 1e-3


def _settle(
    objectives: Objectives, point: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Finish the climb by a Newton step. Returns the point, the Hessian and the gradient."""
    size, reach = basis.shape[1], _step(objectives)
    gradient = objectives.posterior(point)[1]
    hessian = np.zeros((size, size))
    for index, move in enumerate(reach * basis.T):
        (ahead, rising), (behind, falling) = map(objectives.posterior, (point + move, point - move))
        usable = np.isfinite(ahead + behind)
        hessian[index] = (rising - falling) @ basis / (2 * reach) if usable else np.nan
    hessian = (hessian + hessian.T) / 2
    if np.isfinite(hessian).all() and (np.linalg.eigvalsh(hessian) > 0).all():
        step = np.linalg.solve(hessian, gradient @ basis)
        if max(step @ step, step @ hessian @ step) < _SETTLED**2:
            return point - basis @ step, hessian, gradient
    return point, np.full_like(hessian, np.nan), gradient


def _scores(objectives: Objectives, point: np.ndarray, basis: np.ndarray) -> list[Scores]:
    def terms(x: np.ndarray) -> list[np.ndarray]:
        return objectives.graphs.influence(x, *objectives.weights, *objectives.log_baselines)

    reach, probs = _step(objectives), [values[1].copy() for values in terms(point)]
    plain, full = ([np.empty((basis.shape[1], len(p))) for p in probs] for _ in range(2))
    for index, move in enumerate(reach * basis.T):
        for at, (ahead, behind) in enumerate(
            zip(terms(point + move), terms(point - move), strict=True)
        ):
            plain[at][index], full[at][index] = (ahead[::2] - behind[::2]) / (2 * reach)
    scores = []
    for slopes, influence, p, counts in zip(plain, full, probs, objectives.weights, strict=True):
        slopes *= np.sqrt(counts.sum() * p)
        influence -= (influence @ counts / counts.sum())[:, None]
        scores.append(Scores(slopes @ slopes.T, influence.T))
    return scores
