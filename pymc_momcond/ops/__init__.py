"""The PyTensor Ops, with their rewrites and their Numba and JAX implementations."""

from pymc_momcond.ops import numba_dispatch, rewrites  # noqa: F401  (importing registers them)
from pymc_momcond.ops.cells import CellTerms, DrawBetweenNodes, DrawWithinCells
from pymc_momcond.ops.tilt import tilt

__all__ = ["CellTerms", "DrawBetweenNodes", "DrawWithinCells", "tilt"]
