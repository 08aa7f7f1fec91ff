"""Conditional moments, through a spline basis."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_momcond.symbolic.placeholders import SymbolicTable, as_names, values_of
from pymc_momcond.symbolic.tracing import MomentFunction

_MAX_KNOTS = 50


def conditional(residual: MomentFunction, given: Any, knots: int = 4) -> MomentFunction:
    """``E[residual | given] = 0``, as the residual times a natural cubic spline of each column.

    Parameters
    ----------
    residual
        A function of the data, and of any parameters of the likelihood, that returns a vector.
    given
        A column's name or a list of names. Their bases are added, with no interactions.
    knots
        How many each column gets, at its quantiles. It adds one moment fewer than that.
    """
    if not isinstance(knots, int | np.integer) or not 2 <= knots <= _MAX_KNOTS:
        raise ValueError(f"`knots` must be a whole number from 2 to {_MAX_KNOTS}, not {knots!r}.")

    def moments(data: SymbolicTable, *params: Any) -> dict[str, TensorVariable]:
        error = residual(data, *params)
        if getattr(error, "ndim", None) != 1:
            raise TypeError("`residual` must return one vector, with a value for each row.")
        splines = {
            f"spline({name})": (pt.stack(list(_basis(data, name, knots))) * error).T
            for name in as_names(given)
        }
        return {"residual": error, **splines}

    return moments


def _basis(data: SymbolicTable, name: Hashable, count: int) -> Iterator[TensorVariable]:
    """Truncated powers, without the constant. The projection is blind to the choice of basis."""
    values = values_of(data, name)
    knots = np.unique(np.quantile(values, np.linspace(0.05, 0.95, count), method="nearest"))
    if (spread := values.std()) == 0:
        raise ValueError(
            f"Column {name!r} of `observed` gives no knots: it is constant, or the likelihood is "
            "on a chart. Leave it out of `given`, or write the basis yourself."
        )
    x, knots = (data[name] - values.mean()) / spread, (knots - values.mean()) / spread

    def bend(knot: float) -> TensorVariable:
        return (pt.maximum(x - knot, 0) ** 3 - pt.maximum(x - knots[-1], 0) ** 3) / (
            knots[-1] - knot
        )

    yield x
    for knot in knots[:-2]:
        yield bend(knot) - bend(knots[-2])
