"""How the solver's passes meet the machine's caches and pages."""

import mmap

import numba
import numpy as np
from numba import types

_BLOCK = 512  # rows that stay in the first-level cache while all their products are summed
_LEAST_ROWS = 2**19
_PAGE, _ADVICE = mmap.PAGESIZE, getattr(mmap, "MADV_HUGEPAGE", 0)  # only Linux has it
_madvise = types.ExternalFunction("madvise", types.intc(types.uintp, types.uintp, types.intc))


@numba.njit(inline="always")
def block_rows(count: int, rows: int) -> int:
    """Beyond the cache, short blocks let the processor prefetch a few moments all at once."""
    return 64 if count <= 16 and rows * (count + 5) > 3_000_000 else _BLOCK


def _advised(rows: int) -> np.ndarray:
    """On huge pages, as NumPy allocates and Numba does not. That saves most of the page faults."""
    vector = np.empty(rows)
    if rows >= _LEAST_ROWS:
        offset = vector.ctypes.data % np.uint64(_PAGE)
        _madvise(vector.ctypes.data - offset, np.uint64(vector.nbytes) + offset, _ADVICE)
    return vector


empty_vector = numba.njit(_advised) if _ADVICE else np.empty


def keep_freed_vectors() -> None:
    """glibc keeps freed memory for reuse up to twice the largest block that it has seen freed.

    Until then, each gradient on a million rows gets fresh pages, and waits longer for them than it
    computes. This block is the largest that counts. It is never touched, so it takes no memory.
    """
    np.empty(2**25 - 2 * _PAGE, np.uint8)
