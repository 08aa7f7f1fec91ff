"""Locates the posterior, or the likelihood's maximum, whether or not the moments are smooth."""

from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy import optimize

from pymc_momcond.errors import InfeasibleError
from pymc_momcond.inference.modes import Mode, find_modes, nothing_feasible
from pymc_momcond.inference.objectives import Objectives

_LEAST_RELATIVE_MASS = 0.1  # of a mode worth a chain
_BISECTIONS = 30
_LEAST_JUMP = 1e-5  # of a moment's change along a line; a smooth one changes by 2**-30 of it


class Located(NamedTuple):
    modes: list[Mode]  # those with a real share of the posterior, or the highest maxima, best first
    jumps: bool


@np.errstate(all="ignore")
def locate(objectives: Objectives, hints: list[np.ndarray], scatter: bool = True) -> Located:
    if objectives.graphs.steps:
        smoothed, modes = objectives.smoothed(), []
        with suppress(InfeasibleError):
            # Each again from where it ended, so that the bandwidth suits that place.
            rough = find_modes(smoothed, hints, scatter)
            modes = [find_modes(smoothed, [mode.point], scatter=False)[0] for mode in rough]
        if modes and _jumps_near(objectives, modes[0]):
            exact = [climb_steps(objectives, mode) for mode in modes]
            if not any(np.isfinite(mode.height) for mode in exact):
                raise nothing_feasible(objectives, modes[0].point)
            return Located(_largest(objectives, exact), jumps=True)
        hints = [*hints, *(mode.point for mode in modes)]
    modes = _largest(objectives, find_modes(objectives, hints, scatter))
    return Located(modes, bool(objectives.graphs.steps) and _jumps_near(objectives, modes[0]))


def _largest(objectives: Objectives, modes: list[Mode]) -> list[Mode]:
    size = attrgetter("log_mass" if objectives.bayesian else "height")
    modes = sorted(modes, key=size, reverse=True)
    return [mode for mode in modes if size(mode) >= size(modes[0]) + np.log(_LEAST_RELATIVE_MASS)]


def _jumps_near(objectives: Objectives, mode: Mode) -> bool:
    """A comparison in the graph is not enough: Huber's score has one, and is continuous."""
    rng, steps = np.random.default_rng(0), objectives.graphs.step_values
    for index in range(len(objectives.graphs.steps)):

        def differ(one: np.ndarray, other: np.ndarray, index: int = index) -> bool:
            return not np.array_equal(steps(one)[index], steps(other)[index], equal_nan=True)

        direction = mode.root @ rng.normal(size=mode.root.shape[1])
        spans = (mode.point + np.outer([-reach, reach], direction) for reach in (1, 3, 10, 100))
        if (span := next((span for span in spans if differ(*span)), None)) is None:
            continue
        low, high = span
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (low, middle) if differ(low, middle) else (middle, high)
        for first, last, before, after in zip(
            *map(objectives.matrices, (*span, low, high)), strict=True
        ):
            whole = np.abs(last - first).max(axis=1) + 1e-6 * np.abs(before).max(axis=1)
            if (np.abs(after - before).max(axis=1) > _LEAST_JUMP * whole).any():
                return True
    return False


@np.errstate(all="ignore")
def climb_steps(objectives: Objectives, mode: Mode) -> Mode:
    """A high point of a step function, within the span of the mode's root."""
    point, size = mode.point, mode.root.shape[1]
    for reach in (1.0, -0.5, 0.2)[: 3 * bool(size)]:
        simplex = np.vstack([np.zeros(size), reach * np.eye(size)])
        result = optimize.minimize(
            lambda u, centre=point: -objectives.log_density(centre + mode.root @ u),
            simplex[0],
            method="Nelder-Mead",
            options={"initial_simplex": simplex, "xatol": 0.02, "maxfev": 40 * size},
        )
        point = point + mode.root @ result.x
    return Mode(point, mode.root, objectives.log_density(point))
