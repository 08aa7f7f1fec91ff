"""Shares the parts of a sweep over the rows among threads.

The parts depend on the data alone, so the number of threads changes no bit of any result. Each
sweep starts its own threads and joins them. Numba's pools would abort the process: one after a
fork, and the other when two chains call it at once.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pymc_momcond.projection.memory import inlined
from pymc_momcond.projection.routines import address_of, call_at, declare, symbol

PART_ROWS = 2**15
_LEAST_PARTS = 2  # for each thread: fewer do not repay starting it
_HAS_THREADS = os.name == "posix"
_LIMIT = ctypes.c_ssize_t(1)
binding.add_symbol(symbol("thread_limit"), ctypes.addressof(_LIMIT))

_start = types.ExternalFunction("pthread_create", types.intc(*[types.intp] * 4))
_join = types.ExternalFunction("pthread_join", types.intc(types.intp, types.intp))


@contextmanager
def solver_threads(count: int) -> Iterator[None]:
    """Let each solve in this process use up to ``count`` threads. Otherwise it uses one."""
    _LIMIT.value = count
    try:
        yield
    finally:
        _LIMIT.value = 1


@inlined
def count_parts(rows: int) -> int:
    return (rows + PART_ROWS - 1) // PART_ROWS


@intrinsic
def _read(_context: Any, _address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], cgutils.intp_t.as_pointer()))

    return types.intp(types.intp), emit


def run_share(share: Any) -> int:
    """Of the routine, the task, the first part, the end, and a place for the result."""
    for part in range(share[2], share[3]):
        share[4] |= call_at(share[0], share[1], part)
    return 0


def run_parts(routine: int, task: int, parts: int) -> int:
    threads, result = min(_read(address_of("thread_limit")), parts // _LEAST_PARTS), 0
    if threads < 2 or not _HAS_THREADS:
        for part in range(parts):
            result |= call_at(routine, task, part)
        return result
    shares = np.empty((threads, 6), np.intp)  # the last entry is the thread's handle
    for index in range(threads - 1, -1, -1):
        share = shares[index]
        share[0], share[1], share[4] = routine, task, 0
        share[2], share[3] = parts * index // threads, parts * (index + 1) // threads
        address = np.intp(share.ctypes.data)
        if index == 0 or _start(address + 5 * share.itemsize, 0, address_of("run_share"), address):
            call_at(address_of("run_share"), address, 0)
            share[5] = 0
    for index in range(threads):
        if shares[index, 5]:
            _join(shares[index, 5], 0)
        result |= shares[index, 4]
    return result


declare(run_share, types.intp(types.CPointer(types.intp)))
declare(run_parts, types.intp(types.intp, types.intp, types.intp))
