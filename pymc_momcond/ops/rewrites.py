"""Graph rewrites for the Ops."""

from importlib import import_module

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter, node_rewriter
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize

from pymc_momcond.ops.cells import CellTerms


@register_canonicalize  # the stage that PyMC runs before it takes a gradient
@node_rewriter([Sum])
def momcond_sum_by_counts(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Make the cost of an ICL gradient independent of the number of observations."""
    terms = node.inputs[0].owner
    if terms is None or not isinstance(terms.op, CellTerms) or node.outputs[0].ndim:
        return None
    log_probs, cells = terms.inputs
    if not isinstance(cells, Constant) or (cells.data < 0).any():
        return None
    counts = np.bincount(cells.data)
    occupied = np.flatnonzero(counts)  # 0 * -inf would be NaN
    return [pt.sum(log_probs[occupied] * counts[occupied].astype("float64"))]


class LoadJaxDispatch(GraphRewriter):
    """Imports JAX only once a graph is on its way there, because JAX is optional and slow."""

    def apply(self, fgraph: FunctionGraph) -> None:
        import_module("pymc_momcond.ops.jax_dispatch")


optdb.register("momcond_load_jax_dispatch", LoadJaxDispatch(), "jax", position=-2)
