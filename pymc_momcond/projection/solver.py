"""The one entry point to the compiled solver, for Python callers and Numba graphs alike.

Numba optimises a callee again inside each caller, which costs seconds for every PyTensor graph.
So the solver is compiled once, cached on disk as a C function, and called by its symbol's name.
"""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba import types

from pymc_momcond.projection import basis, criteria, memory, newton, sweeps
from pymc_momcond.projection.criteria import Status
from pymc_momcond.projection.memory import empty_vector

Solution = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]


def source_hash(*modules: str) -> str:
    sources = "".join(inspect.getsource(sys.modules[name]) for name in modules)
    return hashlib.sha256(sources.encode()).hexdigest()[:16]


# Numba's cache notices edits to the file of the cached function only.
SOURCE_HASH = source_hash(
    __name__, *(module.__name__ for module in (basis, criteria, memory, newton, sweeps))
)
_SYMBOL = f"pymc_momcond_solve_{SOURCE_HASH}"
_SIGNATURE = types.intp(*[types.intp] * 3, *[types.CPointer(types.float64)] * 7)
_call_by_symbol = types.ExternalFunction(_SYMBOL, _SIGNATURE)


def _from_pointers(
    count: int,
    rows: int,
    scaled: int,
    moments: Any,
    scale: Any,
    log_q: Any,
    log_p: Any,
    p: Any,
    lam: Any,
    root: Any,
) -> int:
    log_probs, probs = numba.carray(log_p, rows), numba.carray(p, rows)
    multiplier, inverse_root = numba.carray(lam, count), numba.carray(root, (count, count))
    status = newton.iterate(
        numba.carray(moments, (count, rows)),
        numba.carray(scale, scaled),
        numba.carray(log_q, rows),
        log_probs,
        probs,
        multiplier,
        inverse_root,
    )
    if status != Status.CONVERGED:
        for j in range(rows):
            log_probs[j], probs[j] = -np.inf, 0.0
        for a in range(count):
            multiplier[a] = 0.0
            for b in range(count):
                inverse_root[a, b] = 0.0
    return status.value + 1  # Numba returns 0 for an exception, which must not read as converged


def _solve(moments: np.ndarray, log_baseline: np.ndarray, scale: Any = None) -> Solution:
    factors = log_baseline[:0] if scale is None else scale
    count, rows = moments.shape
    if len(log_baseline) != rows or 0 < len(factors) != rows or rows == 0 or count == 0:
        raise ValueError("The projection needs a moment, a row, and one baseline weight per row.")
    log_probs, probs = empty_vector(rows), empty_vector(rows)
    multiplier, inverse_root = np.empty(count), np.empty((count, count))
    code = _call_by_symbol(
        count,
        rows,
        len(factors),
        np.ascontiguousarray(moments).ctypes,
        np.ascontiguousarray(factors).ctypes,
        np.ascontiguousarray(log_baseline).ctypes,
        log_probs.ctypes,
        probs.ctypes,
        multiplier.ctypes,
        inverse_root.ctypes,
    )
    if code == 0:
        raise MemoryError("The projection could not allocate its workspace.")
    return log_probs, probs, multiplier, inverse_root, code - 1


for _function in (_from_pointers, _solve):
    _function.__qualname__ += SOURCE_HASH  # Numba names its cache files after this


@cache
def _library() -> Any:
    compiled = numba.cfunc(_SIGNATURE, cache=True, error_model="numpy")(_from_pointers)
    llvmlite.binding.add_symbol(_SYMBOL, compiled.address)
    return compiled


@cache
def compiled_solver() -> Callable[..., Solution]:
    """Compile the solver, or load it from the cache.

    It maps float64 moments (moments by rows, target subtracted) and the log baseline (up to a
    constant) to the log probabilities, the probabilities, the multiplier, a matrix ``R`` with
    ``R.T @ R`` the inverse covariance of the moments, and a `Status`. Unless it converged, the log
    probabilities are ``-inf`` and the other arrays zero. A third argument, unless it is empty,
    multiplies each row's moments. The solver keeps no state between calls.
    """
    _library()
    return numba.njit(cache=True, nogil=True)(_solve)
