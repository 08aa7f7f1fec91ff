"""Evaluates graphs through NumPy, for the few calls that would not repay seconds of compiling."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import compile as compile_pymc
from pymc.pytensorf import rvs_in_graph
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable, clone_get_equiv
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import explicit_graph_inputs, graph_inputs

from pymc_momcond.symbolic.numpy_mode import NUMPY_MODE


def without_c_compiler() -> Any:
    """Stops PyTensor from running the C compiler only to fold constants."""
    return pytensor.config.change_flags(cxx="")


def interpret(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> Callable[..., list[np.ndarray]]:
    """A function that gives NaN or infinity in silence: callers check what they get."""
    with without_c_compiler(), np.errstate(all="ignore"):
        function = compile_pymc(
            list(inputs), list(outputs), mode=NUMPY_MODE, on_unused_input="ignore"
        )
    # The rewriter would keep a mask as large as the data for each constant that it compared.
    merging = function.maker.fgraph.merge_feature
    merging.atomic_sig.clear()
    merging.atomic_sig_inv.clear()
    return np.errstate(all="ignore")(function)


def is_constant(graph: Variable) -> bool:
    return all(isinstance(leaf, Constant) for leaf in graph_inputs([graph]))


def is_zero(graph: Variable) -> bool:
    return is_constant(graph) and not current_value(graph).any()


def has_free_inputs(graph: Variable) -> bool:
    return any(True for _ in explicit_graph_inputs([graph]))


def has_parameters(graph: Variable) -> bool:
    return bool(rvs_in_graph(graph))


def substitute(graphs: Sequence[Variable], values: Mapping[Variable, Any]) -> list[Any]:
    """All at once. PyTensor 2's `graph_replace` fails where one key depends on another."""
    memo = {old: old.type.filter_variable(new) for old, new in values.items()}
    copies = clone_get_equiv(list(memo), graphs, copy_inputs=False, copy_orphans=False, memo=memo)
    return [copies[graph] for graph in graphs]


def at_typical_parameters(graphs: Sequence[Variable]) -> list[Variable]:
    """Replace the random variables by plausible values, for checks that hold at any value."""
    variables = list(rvs_in_graph(list(graphs)))
    if not variables:
        return list(graphs)
    centres = make_initial_point_expression(
        free_rvs=variables, rvs_to_transforms={}, initval_strategies={}
    )
    # Off centre, because a coefficient of exactly zero hides whatever it multiplies.
    values = [
        (1.07 * centre + 0.13).astype(centre.dtype) if centre.dtype.startswith("float") else centre
        for centre in centres
    ]
    return substitute(graphs, dict(zip(variables, values, strict=True)))


def current_value(graph: Variable) -> np.ndarray:
    """The value under the data as it now stands, and at typical parameters."""
    if isinstance(graph, Constant):
        return np.asarray(graph.data)
    if isinstance(graph, SharedVariable):
        return graph.get_value(borrow=True)
    return interpret([], at_typical_parameters([graph]))()[0]


def value_reader(graph: Variable) -> Callable[[], np.ndarray]:
    """`current_value` for many calls. Stored data are not copied."""
    if isinstance(graph, Constant | SharedVariable):
        return partial(current_value, graph)
    function = interpret([], [graph])
    return lambda: function()[0]


def with_data_frozen(graphs: Sequence[Variable]) -> list[Variable]:
    """Replace `pm.Data` and mutable lengths by their values, so that rewrites can use them."""
    values = {
        leaf: leaf.type.filter_variable(np.asarray(leaf.get_value()))
        for leaf in graph_inputs(graphs)
        if isinstance(leaf, SharedVariable) and hasattr(leaf.type, "dtype")
    }
    return graph_replace(list(graphs), values)
