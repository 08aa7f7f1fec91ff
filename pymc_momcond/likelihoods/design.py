"""Survey weights, clusters and blocks: how rows of data become independent units."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_momcond.arrays import as_probabilities, whole_number
from pymc_momcond.symbolic.data import Data, group_codes
from pymc_momcond.symbolic.evaluation import current_value
from pymc_momcond.symbolic.tracing import sum_columns


class Design(NamedTuple):
    """A vector of length zero stands for equal weights, or for a unit in each row."""

    weights: TensorVariable
    groups: TensorVariable  # the unit of each row, numbered from zero

    @classmethod
    def simple(cls) -> "Design":
        return cls(*(pt.constant(np.zeros(0), dtype="float64") for _ in cls._fields))

    @property
    def weighted(self) -> bool:
        return self.weights.type.shape != (0,)

    @property
    def grouped(self) -> bool:
        return self.groups.type.shape != (0,)

    @property
    def unit_count(self) -> Any:
        fixed = isinstance(self.groups, pt.TensorConstant)
        return int(self.groups.data.max()) + 1 if fixed else self.groups.max() + 1

    def sum_by_unit(self, moments: TensorVariable) -> TensorVariable:
        """Moments by rows, target subtracted, to moments by units."""
        if self.weighted:
            moments = moments * (self.weights / self.weights.mean())
        return sum_columns(moments, self.groups, self.unit_count) if self.grouped else moments

    def row_probs(self, unit_probs: TensorVariable) -> TensorVariable:
        """The law on the rows that meets the moments, up to a constant."""
        probs = unit_probs[self.groups] if self.grouped else unit_probs
        return probs * self.weights if self.weighted else probs


def check_design(weights: np.ndarray, groups: np.ndarray, rows: int, moment_count: int) -> None:
    """For the values as they now stand, which `pm.set_data` may have changed."""
    for argument, values in (("`weights`", weights), ("`groups`", groups)):
        if len(values) not in (0, rows):
            raise ValueError(
                f"{argument} has {len(values)} entries, but `observed` now has {rows} rows. Hold "
                "both in `pm.Data`, and change them in one call to `pm.set_data`."
            )
    if len(weights):
        as_probabilities(weights, rows, "`weights`")
    if 0 < (count := len(np.unique(groups))) <= moment_count:
        raise ValueError(
            f"`groups` or `block_length` gives {count} independent units, but {moment_count} "
            f"moments need at least {moment_count + 1}. Use more units, or fewer moments."
        )


def check_within_units(clusters: TensorVariable, design: Design) -> None:
    """For moments that mix the rows of each of ``clusters``."""
    inner = current_value(clusters)
    units = current_value(design.groups) if design.grouped else np.arange(len(inner))
    if len(np.unique([inner, units], axis=1).T) > len(np.unique(inner)):
        raise TypeError(
            "`moments` mixes the rows of each cluster, so they are not independent. Give the "
            "likelihood the same column as `groups`."
        )


def read_design(
    data: Data, rows: TensorVariable, weights: Any, groups: Any, block_length: Any
) -> tuple[Design, pd.Index | None]:
    """Also the labels of the units, where they have any."""
    design, labels = Design.simple(), None
    if weights is not None:
        design = design._replace(weights=Data(*_beside(data, weights, "`weights`")).column(None))
    if groups is not None and block_length is not None:
        raise TypeError(
            "Give `groups` or `block_length`, not both. For blocks within groups, give `groups` "
            "a label for each block."
        )
    if groups is not None:
        codes, labels = group_codes(*_beside(data, groups, "`groups`"))
        design = design._replace(groups=pt.as_tensor_variable(codes).astype("int64"))
    if block_length is not None:
        design = design._replace(groups=_blocks(data, rows, block_length))
    return design, labels


def _beside(data: Data, source: Any, argument: str) -> tuple[Any, str]:
    """A vector that goes with the rows of ``data``, and its name in messages."""
    if isinstance(source, Hashable) and not isinstance(source, Variable | tuple | range):
        if data.names is None:
            raise TypeError(
                f"{argument} is {source!r}, but `observed` has no named columns. Give an array "
                "with one entry per row."
            )
        source, argument = data.raw(source), f"{argument} (column {source!r})"
    listed = isinstance(source, list | tuple) and 0 < len(source) < data.row_count
    if listed and all(name in (data.names or ()) for name in source):
        raise TypeError(f"{argument} takes one column, not {source}. Combine them, or choose.")
    shape = np.shape(current_value(source) if isinstance(source, Variable) else source)
    if len(shape) != 1:
        raise ValueError(f"{argument} must be a vector or a column's name, not shape {shape}.")
    data.check_rows(argument, shape, source)
    return source, argument


def _blocks(data: Data, rows: TensorVariable, length: Any) -> TensorVariable:
    length, index = whole_number(length, "`block_length`", 1), data.index
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) and not index.is_monotonic_increasing:
        raise ValueError(
            "`block_length` takes the rows to be in time order, but the dates in the index of "
            "`observed` are not. Use `.sort_index()`."
        )
    if (count := rows.type.shape[0]) is None:
        return pt.arange(rows.shape[0]) // length
    return pt.constant(np.arange(count) // length, dtype="int64")
