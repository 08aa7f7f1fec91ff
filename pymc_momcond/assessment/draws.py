"""A result's draws, checked against the model and in its unconstrained coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pymc.backends.arviz import find_constants

from pymc_momcond.inference.objectives import Objectives

SEPARATE_CHAINS = 2.0  # within-chain standard deviations between chains' means


@dataclass(frozen=True, eq=False)
class Draws:
    by_chain: np.ndarray  # chains by draws by coordinates
    diverging: np.ndarray  # chains by draws

    @property
    def pooled(self) -> np.ndarray:
        return self.by_chain.reshape(-1, self.by_chain.shape[-1])

    def thinned(self, count: int) -> np.ndarray:
        pooled = self.pooled
        return pooled[np.linspace(0, len(pooled) - 1, min(count, len(pooled))).astype(int)]

    @cached_property
    def central(self) -> np.ndarray:
        """The draw nearest to the median. The median itself may be infeasible."""
        offsets = np.abs(self.pooled - np.median(self.pooled, axis=0))
        return self.pooled[(offsets / (offsets.mean(axis=0) + 1e-300)).max(axis=1).argmin()]

    @cached_property
    def separation(self) -> float:
        """The widest gap between two chains' means, in within-chain standard deviations."""
        gaps = np.ptp(self.by_chain.mean(axis=1), axis=0)
        return float((gaps / (np.median(self.by_chain.std(axis=1), axis=0) + 1e-300)).max())


def read_draws(idata: Any, objectives: Objectives) -> Draws:
    by_chain = objectives.parameters.draws(idata)
    held = {
        "observed_data": {L.name: L.observed for L in objectives.likelihoods},
        "constant_data": find_constants(objectives.parameters.model),
    }
    for group, values in held.items():
        for name in values.keys() & (idata[group].data_vars if group in idata else ()):
            then, now = np.ravel(idata[group][name].values), np.ravel(values[name])
            if then.shape != now.shape or not np.allclose(then, now, 1e-6, 0, equal_nan=True):
                raise ValueError(
                    f"`idata` was sampled on other data than {name!r} now holds. Pass the model "
                    "that it came from, or restore the data with `pm.set_data`."
                )
    stats = idata["sample_stats"].data_vars if "sample_stats" in idata else {}
    if "diverging" in stats:
        return Draws(by_chain, stats["diverging"].values.astype(bool))
    return Draws(by_chain, np.zeros(by_chain.shape[:2], bool))
