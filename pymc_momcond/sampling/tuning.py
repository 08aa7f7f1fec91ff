"""Defaults for NUTS that follow the shape of the posterior."""

from pymc_momcond.sampling.starts import Starts

_PROBE = 4.0  # standard deviations
_NEARLY_NORMAL, _STEEP = 1.3, 2.5  # times the drop of a normal density at the probe
_LEAST_COORDINATES = 5
_LEAST_SHARED = 2**22  # entries of the moments: fewer stay in one core's cache


def target_accept(starts: Starts) -> float:
    """Long steps pay on a normal posterior, but diverge where it falls steeply to an edge."""
    mode, objectives = starts.modes[0], starts.objectives
    if objectives.parameters.scale_hyperparameters.any():
        return 0.9
    probes = (mode.point + reach * axis for axis in mode.root.T for reach in (_PROBE, -_PROBE))
    steepness = (mode.height - min(map(objectives.log_density, probes))) / (_PROBE**2 / 2)
    return 0.7 if steepness < _NEARLY_NORMAL else 0.8 if steepness < _STEEP else 0.9


def nutpie_tune(starts: Starts) -> int:
    """The chains start in the bulk with a metric that fits, unless a hierarchy makes a funnel."""
    return 1000 if starts.objectives.parameters.scale_hyperparameters.any() else 300


def spare_coordinates(starts: Starts) -> int:
    """In few dimensions NUTS turns back early. Independent extras carry it across the posterior."""
    return max(0, _LEAST_COORDINATES - starts.objectives.parameters.size)


def suits_threads(starts: Starts) -> bool:
    sizes = (len(L.op.labels) * len(L.counts) for L in starts.objectives.likelihoods)
    return max(sizes, default=0) >= _LEAST_SHARED
