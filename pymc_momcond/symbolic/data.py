"""Reads arrays, Series, DataFrames, dicts and `pm.Data` as rows of float64."""

import difflib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.raise_op import Assert
from pytensor.tensor import TensorVariable

from pymc_momcond.arrays import as_floats, check_same_index
from pymc_momcond.symbolic.evaluation import current_value, has_parameters


@dataclass(frozen=True)
class GroupCodes:
    """A key that reads a column of labels as the numbers 0, 1, 2 and so on."""

    name: Hashable


def group_codes(labels: Any, what: str) -> tuple[Any, pd.Index | None]:
    """Each row's group, numbered in sorted order, and the groups' labels.

    The numbers follow `pm.Data`, which must then hold numbers, and has no fixed labels.
    """
    if isinstance(labels, Variable):
        Data(labels, what).column(None)
        known = Assert(f"{what} has missing labels.")(labels, ~pt.isnan(labels).any())
        return pt.searchsorted(pt.unique(known), known), None
    codes, distinct = pd.factorize(pd.Series(labels), sort=True)
    if (missing := codes < 0).any():
        raise ValueError(
            f"{what} has missing labels: {missing.sum()} in all, the first at position "
            f"{missing.argmax()}. Label every row, or drop those rows."
        )
    return codes, pd.Index(distinct, name="groups")


def _constant(values: np.ndarray) -> TensorVariable:
    """`pt.constant` would copy them."""
    return pt.TensorConstant(pt.TensorType("float64", values.shape), values)


class Data:
    """Rows of data. A column is converted and checked only once something reads it.

    An array has the one key ``None``, and ``names`` is ``None``.
    """

    def __init__(self, source: Any, argument: str) -> None:
        self.argument = argument
        self.names: list[Hashable] | None = None
        if isinstance(source, Mapping):
            self.names = list(source)
        elif hasattr(source, "columns"):
            self.names = list(source.columns)
        elif isinstance(source, np.ndarray) and source.dtype.names:
            self.names = list(source.dtype.names)
        self._source = source
        self._read: dict[Hashable, TensorVariable] = {}
        self._first: tuple[str, int] | None = None
        self._indexed: tuple[str, pd.Series | pd.DataFrame] | None = None

    @property
    def row_count(self) -> int:
        if self._first is None:
            raise ValueError(f"`moments` reads no column of {self.argument}: use `data[name]`.")
        return self._first[1]

    @property
    def index(self) -> pd.Index | None:
        return self._indexed[1].index if self._indexed else None

    def describe(self, key: Hashable) -> str:
        return self.argument if self.names is None else f"Column {key!r} of {self.argument}"

    def column(self, key: Hashable) -> TensorVariable:
        """The float64 values under ``key``. The first axis is the rows."""
        if key not in self._read:
            raw, what = self.raw(key), self.describe(key)
            if isinstance(raw, Variable):
                if has_parameters(raw):
                    raise TypeError(
                        f"{what} is random (a model variable or `pm.Minibatch`). Pass the whole "
                        "data: the tilt of a batch is another likelihood."
                    )
                values = as_floats(current_value(raw), what)
                self._read[key] = pt.as_tensor_variable(raw).astype("float64")
            else:
                values = as_floats(raw, what, "F")
                self._read[key] = _constant(values)
            self.check_rows(what, values.shape, raw)
        return self._read[key]

    def matrix(self, keys: Sequence[Hashable]) -> TensorVariable:
        """The columns side by side, each contiguous in memory."""
        columns = [self.column(key) for key in keys]
        if all(isinstance(column, Constant) for column in columns):
            blocks = [column.data.reshape(self.row_count, -1).T for column in columns]
            matrix = np.ascontiguousarray(np.concatenate(blocks))
            # The columns become views of it, so that the data are held once.
            views = np.split(matrix, np.cumsum([len(block) for block in blocks])[:-1])
            for key, column, view in zip(keys, columns, views, strict=True):
                self._read[key] = _constant(view.T.reshape(column.data.shape))
            return _constant(matrix.T)
        flat = [column[:, None] if column.ndim == 1 else column.flatten(2) for column in columns]
        return pt.concatenate([block.T for block in flat]).T

    def row_shape(self, key: Hashable) -> tuple[int, ...]:
        return current_value(self.column(key)).shape[1:]

    def labels(self, keys: Sequence[Hashable]) -> list[str]:
        """One per column of `matrix`."""
        return [
            f"{key}{list(position) or ''}"
            for key in keys
            for position in np.ndindex(self.row_shape(key))
        ]

    def raw(self, key: Hashable) -> Any:
        if self.names is None:
            return self._source
        if isinstance(key, GroupCodes):
            return group_codes(self.raw(key.name), self.describe(key.name))[0]
        if key not in self.names:
            nearest = difflib.get_close_matches(str(key), [str(name) for name in self.names], 1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"It has {self.names[:30]}."
            raise MissingColumnError(f"{self.argument} has no column {key!r}. {hint}")
        if self.names.count(key) > 1:
            raise ValueError(f"{self.argument} has several columns named {key!r}. Rename them.")
        return self._source[key]

    def check_rows(self, what: str, shape: tuple[int, ...], raw: Any) -> None:
        """Refuse values whose rows do not match those read before."""
        if not shape or 0 in shape:
            raise ValueError(f"{what} has no rows. Give one value or row per observation.")
        first, length = self._first = self._first or (what, shape[0])
        if shape[0] != length:
            raise ValueError(
                f"{what} has {shape[0]} rows, unlike the {length} before it ({first}). "
                "Give every column one entry per observation."
            )
        if isinstance(raw, pd.Series | pd.DataFrame):
            first, indexed = self._indexed = self._indexed or (what, raw)
            check_same_index(raw, indexed, what, f"the one before it ({first})")


class MissingColumnError(KeyError, ValueError):
    """A `KeyError`, as from pandas, and a `ValueError`, as from our other checks of the data."""

    def __str__(self) -> str:
        return str(self.args[0])
