"""Keeps what goes with each row of the data from taking as much memory as the data."""

from collections.abc import Iterator

import numpy as np

_BLOCK = 4096


def compact(vector: np.ndarray) -> np.ndarray:
    """If its entries are all the same, a view of one. BETEL's counts and baseline are."""
    same = vector.strides == (0,) or (vector == vector[0]).all()
    return np.broadcast_to(vector[0], vector.shape) if same else vector


def blocks_of(rows: int) -> Iterator[slice]:
    """For work on the rows whose temporaries would be as large as the data."""
    return (slice(start, start + _BLOCK) for start in range(0, rows, _BLOCK))
