"""Counts the rows of a Dask collection without gathering them. Dask is imported only for that."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

Counter = Callable[[Any, str], np.ndarray]  # takes rows, and their name for errors


def is_chunked(x: Any) -> bool:
    if isinstance(x, Mapping) and any(map(is_chunked, x.values())):
        raise TypeError(
            "`x` is a dict of Dask collections, whose chunks need not line up. Join them in one "
            "Dask DataFrame, or stack them as the columns of one Dask array."
        )
    return hasattr(x, "__dask_graph__") and hasattr(x, "to_delayed") and hasattr(x, "ndim")


def count_chunks(
    x: Any, names: Sequence[Hashable] | None, count: Counter, cell_count: int
) -> np.ndarray:
    import dask
    import dask.array as da

    if isinstance(x, da.Array):
        chunks = x.rechunk(dict.fromkeys(range(1, x.ndim), -1)).to_delayed().ravel()
    else:
        # Selecting first spares a columnar file the reading of its other columns.
        selectable = names and set(names) <= set(getattr(x, "columns", ())) and x.columns.is_unique
        chunks = (x[list(names or ())] if selectable else x).to_delayed()
    counter = dask.delayed(_ChunkCounter(count, cell_count), traverse=False)  # sent only once
    by_chunk = [
        da.from_delayed(counter(chunk, number), (cell_count,), "int64")
        for number, chunk in enumerate(chunks)
    ]
    counts = da.stack(by_chunk).sum(axis=0).compute()
    if not counts.any():
        raise ValueError("`x` has no rows. Give one value or row per observation.")
    return counts


class _ChunkCounter:
    def __init__(self, count: Counter, cell_count: int) -> None:
        self._count, self._cell_count = count, cell_count

    def __call__(self, chunk: Any, number: int) -> np.ndarray:
        if np.shape(chunk)[:1] == (0,):  # as a filter may leave it
            return np.zeros(self._cell_count, "int64")
        return self._count(chunk, f"`x` (chunk {number})")
