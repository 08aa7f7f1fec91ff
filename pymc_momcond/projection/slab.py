"""The conditioning event of equation 6, and the tilt under which it is typical (Remark 4)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from pymc_momcond.errors import ConvergenceError
from pymc_momcond.projection.constraints import EPSILON, Constraints
from pymc_momcond.projection.criteria import Status
from pymc_momcond.projection.solver import compiled_solver

_MAX_STEPS = 500
_MAX_HALVINGS = 60


@dataclass(frozen=True, eq=False)
class Tilt:
    """``log_probs = log_baseline + multiplier @ moments - log_normaliser``."""

    probs: np.ndarray
    log_probs: np.ndarray
    multiplier: np.ndarray
    log_normaliser: float
    divergence: float


@dataclass(frozen=True, eq=False)
class Event:
    """The mean of the moments over ``n`` draws is within ``window`` of the target."""

    constraints: Constraints
    independent: np.ndarray  # whether each moment adds to the rank
    n: int
    window: float

    def holds(self, totals: Iterable[np.ndarray]) -> np.ndarray:
        """Given each moment's sums. The window is closed, and rounding cannot shut its edge."""
        unit = self.window or 1.0
        excess = np.zeros(())
        for total, rounding in zip(totals, self.constraints.rounding, strict=True):
            beyond = np.maximum(np.abs(total) / self.n - rounding, 0)
            excess = np.hypot(excess, beyond / unit)
        return excess <= (1 + 4 * EPSILON if self.window else 0)

    def projection(self) -> Tilt:
        return self._slab_minimiser(np.zeros(len(self.independent)), 0.0)

    def slab_minimiser(self) -> Tilt:
        return self._slab_minimiser(np.zeros(len(self.independent)), self.window)

    def completing_tilt(self, total: np.ndarray, remaining: int) -> Tilt | None:
        """A tilt under which ``remaining`` draws typically turn ``total`` into the event.

        None if no law on the cells can.
        """
        moments = self.constraints.moments
        centre, radius = -total / remaining, self.window * self.n / remaining
        start = _nearest_in_hull(moments, centre) if radius else centre
        # No tilt reaches a face of the hull. One draw's worth inside it serves as well.
        start = start + (moments.mean(axis=1) - start) / (remaining + 1)
        tilt = self._tilt_to(start)
        if tilt is None or np.linalg.norm(start - centre) >= radius:
            return tilt
        return self._descend(tilt, centre, radius)

    def _slab_minimiser(self, centre: np.ndarray, radius: float) -> Tilt:
        tilt = self._tilt_to(centre)
        if tilt is None:
            raise ConvergenceError("The target is within rounding of the edge of the hull.")
        return self._descend(tilt, centre, radius) if radius else tilt

    def _tilt_to(self, mean: np.ndarray) -> Tilt | None:
        moments, log_baseline = self.constraints.moments, self.constraints.log_baseline
        # Redundant moments follow the others, and could only disagree with them by rounding.
        shifted = (moments - mean[:, None]) * self.independent[:, None]
        log_probs, probs, multiplier, _, status = compiled_solver()(shifted, log_baseline)
        if status != Status.CONVERGED:
            return None
        divergence = float(probs @ (log_probs - log_baseline))
        return Tilt(probs, log_probs, multiplier, float(multiplier @ mean) - divergence, divergence)

    def _descend(self, tilt: Tilt, centre: np.ndarray, radius: float) -> Tilt:
        """Newton's method on the mean, where the divergence has the multiplier as its gradient."""
        moments = self.constraints.moments
        for _ in range(_MAX_STEPS):
            mean = moments @ tilt.probs
            root = (moments - mean[:, None]) * np.sqrt(tilt.probs)
            step = centre + _best_in_ball(root, mean - centre, tilt.multiplier, radius) - mean
            gain = -float(tilt.multiplier @ step)
            slack = 64 * EPSILON * (1 + tilt.divergence)
            for halvings in range(_MAX_HALVINGS):
                trial = self._tilt_to(mean + step / 2**halvings)
                if trial is not None and trial.divergence <= tilt.divergence + slack:
                    tilt = trial
                    break
            if gain <= 1e-12 * (1 + tilt.divergence):
                return tilt
        raise ConvergenceError(
            "The slab minimiser did not converge. Put the moments on similar scales, since "
            "`window` is one Euclidean distance for them all."
        )


def _best_in_ball(
    root: np.ndarray, offset: np.ndarray, gradient: np.ndarray, radius: float
) -> np.ndarray:
    """Minimise, over a ball, the quadratic whose inverse Hessian is ``root @ root.T``."""
    axes, deviations, _ = np.linalg.svd(root, full_matrices=False)
    free = axes.T @ offset - deviations * (deviations * (axes.T @ gradient))
    if np.linalg.norm(free / radius) <= 1:
        return axes @ free
    relative = (deviations / deviations[0]) ** 2

    def shrunk(log_penalty: float) -> np.ndarray:
        return free / (1 + np.exp(log_penalty) * relative)

    def excess(log_penalty: float) -> float:
        return float(np.linalg.norm(shrunk(log_penalty) / radius)) - 1

    if excess(300) > 0:  # the radius is below the rounding of the mean
        return offset
    return axes @ shrunk(optimize.brentq(excess, -50, 300, xtol=1e-14))


def _nearest_in_hull(moments: np.ndarray, point: np.ndarray) -> np.ndarray:
    offsets = moments - point[:, None]
    system = np.vstack([offsets / (np.abs(offsets).max() or 1.0), np.ones(moments.shape[1])])
    weights = optimize.nnls(system, np.eye(len(system))[-1])[0]
    return moments @ weights / weights.sum()
