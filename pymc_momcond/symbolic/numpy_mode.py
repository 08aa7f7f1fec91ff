"""PyTensor's interpreter, with NumPy calls for the operations that it runs element by element."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.elemwise import Elemwise

_FUNCTIONS: dict[type, Callable[..., Any]] = {
    ps.Add: lambda *terms: reduce(np.add, terms),
    ps.Mul: lambda *factors: reduce(np.multiply, factors),
    ps.Second: lambda like, value: np.full(np.broadcast(like, value).shape, value),
    ps.Cast: np.array,
    ps.Identity: np.array,
    ps.Clip: np.clip,
    ps.Softplus: lambda x: np.logaddexp(0, x),
}


class _WholeArray(Op):
    __props__ = ("kind", "output_type")

    def __init__(self, kind: type, output_type: Any) -> None:
        self.kind, self.output_type = kind, output_type

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [self.output_type()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        dtype = self.output_type.dtype
        # Booleans would add as logic, and small integers overflow.
        arrays = [np.asarray(x, np.promote_types(x.dtype, dtype)) for x in inputs]
        outputs[0][0] = np.asarray(_FUNCTIONS[self.kind](*arrays), dtype)


@node_rewriter([Elemwise])
def _by_whole_arrays(fgraph: Any, node: Apply) -> list[Variable] | None:
    kind = type(node.op.scalar_op)
    if kind not in _FUNCTIONS or (kind in (ps.Add, ps.Mul) and len(node.inputs) <= 2):
        return None
    return [_WholeArray(kind, node.outputs[0].type)(*node.inputs)]


NUMPY_MODE = get_mode("FAST_COMPILE").register((in2out(_by_whole_arrays), 200))
