"""One interface to SciPy's and PyMC's univariate distributions."""

import operator
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import rvs_in_graph
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from scipy import stats

from pymc_momcond.charts.coordinates import Coordinates
from pymc_momcond.compat import draw
from pymc_momcond.symbolic.evaluation import current_value, interpret

Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ContinuousLaw:
    """The upper tail has its own functions, because ``1 - cdf`` stops at 1e-16."""

    cdf: Function
    sf: Function
    ppf: Function
    isf: Function
    logpdf: Function
    low: float
    high: float


@dataclass(frozen=True)
class DiscreteLaw:
    """A law on ``centre`` plus the integers."""

    logpmf: Function
    centre: float


# By the name of PyMC's random variable, from its inputs. SciPy's quantiles are fast and reach deep.
_SCIPY_TWINS: dict[str, Callable[..., Any]] = {
    "normal": stats.norm,
    "gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "t": stats.t,
    "lognormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "exponential": lambda scale: stats.expon(scale=scale),
    "beta": stats.beta,
    "uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "halfnormal": stats.halfnorm,
    "cauchy": stats.cauchy,
    "halfcauchy": lambda scale: stats.halfcauchy(scale=scale),
    "laplace": stats.laplace,
    "logistic": stats.logistic,
    "invgamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "pareto": lambda shape, scale: stats.pareto(shape, scale=scale),
}


def read_baseline(baseline: Any) -> tuple[list[ContinuousLaw | DiscreteLaw], Coordinates]:
    """One distribution, or a list or dict of them for independent coordinates."""
    if isinstance(baseline, Mapping):
        members, coordinates = list(baseline.values()), Coordinates(len(baseline), tuple(baseline))
    elif isinstance(baseline, list | tuple):
        members, coordinates = list(baseline), Coordinates(len(baseline))
    else:
        members, coordinates = [baseline], Coordinates(1, scalar=True)
    if not members:
        raise ValueError("`baseline` is empty. Give a distribution for each coordinate.")
    return [read_law(member) for member in members], coordinates


def read_law(baseline: Any) -> ContinuousLaw | DiscreteLaw:
    if isinstance(baseline, TensorVariable):
        return _from_pymc(baseline)
    if not hasattr(baseline, "support") or not hasattr(baseline, "median"):
        raise TypeError(
            "`baseline` must be a univariate SciPy distribution or PyMC `.dist()`, or a list or "
            f"dict of them for independent coordinates, not {type(baseline).__name__}. For "
            "dependent coordinates, pass simulated draws to `Chart.from_sample`."
        )
    if getattr(baseline, "numargs", 0) or isinstance(baseline, type):
        raise TypeError("`baseline` is a family. Give it its parameters, as in `stats.gamma(2)`.")
    low, high = baseline.support()
    if np.ndim(low) or not low < high:
        raise ValueError(
            "`baseline` has array or invalid parameters. Give one distribution with valid scalar "
            "parameters for each coordinate, in a list."
        )
    centre = float(baseline.median())
    if hasattr(baseline, "logpmf") and baseline.logpmf(centre) > -np.inf:
        return DiscreteLaw(baseline.logpmf, centre)
    if hasattr(baseline, "ppf"):
        cdf, sf = baseline.cdf, baseline.sf
        ppf, isf = (partial(_scipy_quantiles, baseline, name) for name in ("ppf", "isf"))
    else:
        cdf, sf, ppf, isf = baseline.cdf, baseline.ccdf, baseline.icdf, baseline.iccdf
    return ContinuousLaw(cdf, sf, ppf, isf, baseline.logpdf, float(low), float(high))


def _scipy_quantiles(baseline: Any, name: str, probs: np.ndarray) -> np.ndarray:
    """Bisects where SciPy has no formula, and so seeks one root at a time, or where that fails."""
    family = type(getattr(baseline, "dist", baseline))
    generic = {
        method
        for method in ("ppf", "isf", "sf")
        if getattr(family, f"_{method}", None) is getattr(stats.rv_continuous, f"_{method}")
    }
    # The generic `isf` is `ppf(1 - p)`, which is shallower than a family's own `sf`.
    if name not in generic or (name == "isf" and generic == {"isf", "sf"}):
        with (
            warnings.catch_warnings(record=True, action="always") as complaints,
            np.errstate(all="ignore"),
        ):
            quantiles = getattr(baseline, name)(probs)
        if not complaints:
            return quantiles
    passed, tail = (operator.gt, baseline.cdf) if name == "ppf" else (operator.le, baseline.sf)
    with warnings.catch_warnings(action="ignore"):
        return _first_float(lambda x: passed(tail(x), probs), np.shape(probs))


def _from_pymc(variable: TensorVariable) -> ContinuousLaw | DiscreteLaw:
    node = variable.owner
    if node is None or not isinstance(node.op, MeasurableOp) or variable.ndim:
        raise TypeError(
            "`baseline` must be a scalar `.dist()`, such as `pm.Normal.dist(0, 1)`. Give a list of "
            "them for several coordinates."
        )
    # A mixture or a truncation has unnamed distributions among its inputs.
    if any(rv.name or isinstance(node.op, RandomVariable) for rv in rvs_in_graph(node.inputs)):
        raise ValueError("`baseline` has random parameters, but must be fixed. Give it numbers.")
    if (twin := _SCIPY_TWINS.get(getattr(node.op, "name", ""))) is not None:
        return read_law(twin(*(float(current_value(x)) for x in node.op.dist_params(node))))

    if isinstance(node.op, RandomVariable):  # PyMC 5 stores a parameter such as 3.5 as float32
        params = (
            x.astype("float64") if x.dtype == "float32" else x for x in node.op.dist_params(node)
        )
        _, variable = draw(node.op, *params, rng=node.op.rng_param(node))
    if not variable.dtype.startswith("float"):
        centre = float(current_value(variable))
        return DiscreteLaw(_Interpreted(pm.logp, variable), centre)
    try:
        logcdf, logsf = _Interpreted(pm.logcdf, variable), _Interpreted(pm.logccdf, variable)
    except NotImplementedError:
        raise TypeError(
            "PyMC has no `logcdf` for this `baseline`. Use its SciPy counterpart, or pass draws "
            "from it to `Chart.from_sample`."
        ) from None

    cdf, sf = partial(_exp_of, logcdf), partial(_exp_of, logsf)
    ppf, isf = partial(_quantiles, operator.gt, logcdf), partial(_quantiles, operator.le, logsf)
    shares = np.concatenate([[1e-9], np.arange(1, 500) / 500, [1 - 1e-9]])
    if not np.allclose(cdf(ppf(shares)), shares, rtol=0, atol=1e-6):
        raise ValueError(
            "`baseline` has invalid parameters, or a point mass as censored and hurdle laws do. "
            "Check them, or pass draws from it to `Chart.from_sample`."
        )

    # A cdf that has underflowed looks like the end of the support, but the density outlasts it.
    logp, middle = _Interpreted(pm.logp, variable), ppf(np.array(0.5))
    low = _first_float(lambda x: (x >= middle) | (logp(x) > -np.inf), ())
    high = _first_float(lambda x: (x >= middle) & ~(logp(x) > -np.inf), ())
    return ContinuousLaw(cdf, sf, ppf, isf, logp, float(low), float(np.nextafter(high, middle)))


def _exp_of(function: Function, values: np.ndarray) -> np.ndarray:
    return np.exp(function(values))


def _quantiles(passed: Callable[..., Any], log_tail: Function, probs: np.ndarray) -> np.ndarray:
    return _first_float(lambda x: passed(log_tail(x), np.log(probs)), np.shape(probs))


class _Interpreted:
    """``density(variable, values)`` as a NumPy function."""

    def __init__(self, density: Callable[..., Any], variable: TensorVariable) -> None:
        self._arguments = density, variable
        self._dtype = "float64" if variable.dtype.startswith("float") else "int64"
        values = pt.vector(dtype=self._dtype)
        self._function = interpret([values], [density(variable, values)])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self._function(np.ravel(values).astype(self._dtype))[0].reshape(np.shape(values))


def _first_float(holds: Function, shape: tuple[int, ...]) -> np.ndarray:
    """Where a condition turns true, by bisecting on the order of the floats themselves."""

    def value(ranks: np.ndarray) -> np.ndarray:
        return np.copysign(np.asarray(np.abs(ranks)).view(np.float64), ranks)

    above = np.full(shape, np.float64(1e150).view(np.int64))
    below = -above
    for _ in range(64):
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        reached = holds(value(middle))
        below, above = np.where(reached, below, middle), np.where(reached, middle, above)
    return value(above)
