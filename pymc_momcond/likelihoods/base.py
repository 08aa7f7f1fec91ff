"""What the distributions share: their random variable, and how it joins a model.

The moments are computed outside the random variable and passed in as a matrix. So closures over
model variables and `pm.Data` are ordinary parents, and no Python callable has to be kept.
"""

import inspect
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pymc.printing import str_for_dist
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorVariable

from pymc_momcond.compat import draw
from pymc_momcond.likelihoods.arguments import read_temperature
from pymc_momcond.likelihoods.design import Design, check_design
from pymc_momcond.ops import tilt
from pymc_momcond.symbolic.evaluation import current_value
from pymc_momcond.symbolic.tracing import Part, labels_of


class Operands(NamedTuple):
    """The inputs of a `MomentRV`."""

    moments: TensorVariable  # moments by rows or cells, target subtracted
    log_baseline: TensorVariable
    temperature: TensorVariable
    observed: TensorVariable
    weights: TensorVariable
    groups: TensorVariable
    checks: TensorVariable  # the moments at points that only test the tilt; empty if none do
    rng: Variable

    @property
    def design(self) -> Design:
        return Design(self.weights, self.groups)


class MomentRV(SymbolicRandomVariable):
    """Draws from the tilted law. Subclasses say how, and which terms make up the logp."""

    baseline_is_data = False
    scores_other_rows = False
    unit_labels: Any = None  # an index of the clusters, where they have labels
    unit: str  # what a column of the moment matrix is, for messages
    labels: tuple[str, ...]
    columns: tuple[str, ...] | None

    @classmethod
    def build(
        cls,
        moments: TensorVariable,
        log_baseline: TensorVariable,
        temperature: Any,
        observed: TensorVariable,
        simulate: Callable[[TensorVariable, Operands], tuple[Variable, TensorVariable]],
        parts: Sequence[Part],
        design: Design | None = None,
        checks: TensorVariable | None = None,
        **attributes: Any,
    ) -> TensorVariable:
        rng = pytensor.shared(np.random.default_rng())
        temperature, design = read_temperature(temperature), design or Design.simple()
        checks = pt.constant(np.zeros((0, 0))) if checks is None else checks
        outer = Operands(moments, log_baseline, temperature, observed, *design, checks, rng)
        inner = Operands(*(variable.type() for variable in outer))
        probs = tilt(inner.moments, inner.log_baseline).probs
        feasible = probs.sum() > 0
        next_rng, values = simulate(pt.where(feasible, probs, 1.0 / probs.shape[0]), inner)
        draws = pt.specify_shape(pt.where(feasible, values, np.nan), observed.type.shape)
        axes = ",".join(f"x{axis}" for axis in range(observed.ndim))
        op = cls(
            inputs=list(inner),
            outputs=[next_rng, draws.astype("float64")],
            extended_signature=f"(d,k),(k),(),({axes}),(w),(g),(c,m),[rng]->[rng],({axes})",
        )
        op.labels = tuple(labels_of(parts))
        for name, value in attributes.items():
            setattr(op, name, value)
        op.check_design(outer)
        return op(*outer)

    def check_design(self, operands: Operands) -> None:
        if operands.design.weighted or operands.design.grouped:
            weights, groups, rows = map(current_value, (*operands.design, operands.observed))
            check_design(weights, groups, len(rows), len(self.labels))

    def log_probs(self, moments: TensorVariable, log_baseline: TensorVariable) -> TensorVariable:
        """One per column of ``moments``. The log-likelihood is their sum, weighted by `counts`."""
        return tilt(moments, log_baseline).log_probs

    def spread_out(self, probs: np.ndarray) -> np.ndarray:
        """From a value for each column of the moments to one for each of the user's units."""
        return probs

    def is_sound(self, operands: Operands) -> TensorVariable | None:
        """Any test beyond `log_probs` that the tilt must pass, or the logp is ``-inf``."""
        return None

    def log_terms(self, log_probs: Any, value: Any) -> TensorVariable:
        """The pointwise log-likelihood of ``value``. Checks the data as it now stands."""
        raise NotImplementedError

    def counts(self, value: np.ndarray) -> np.ndarray:
        """How often the log-likelihood counts each row or cell, or one count for them all."""
        raise NotImplementedError


def draw_indices(probs: TensorVariable, count: Any, rng: Variable) -> tuple[Variable, Any]:
    """By the inverse distribution function: PyTensor's categorical costs draws times categories."""
    rng, uniforms = draw(pt.random.basic.uniform, 0.0, 1.0, rng=rng, size=(count,))
    reached = pt.cumsum(probs)
    return rng, pt.minimum(pt.searchsorted(reached, uniforms * reached[-1]), probs.shape[0] - 1)


def is_same_data(value: Variable, observed: Variable) -> bool:
    """By what they read and what they hold: PyMC rewrites one graph, and may cast the other."""
    if value is observed:
        return True
    sources = [
        {leaf for leaf in graph_inputs([graph]) if not isinstance(leaf, Constant)}
        for graph in (value, observed)
    ]
    if sources[0] != sources[1]:
        return False
    given, own = current_value(value), current_value(observed)
    rounded = (own.astype(dtype, copy=False) for dtype in (own.dtype, "float32"))
    return given is own or any(np.array_equal(given, x, equal_nan=True) for x in rounded)


@_logprob.register(MomentRV)
def _moment_logprob(op: MomentRV, values: Any, *inputs: Any, **kwargs: Any) -> TensorVariable:
    moments, log_baseline, temperature, observed, *_ = inputs
    op.check_design(Operands(*inputs))
    log_probs = op.log_probs(moments, log_baseline) / read_temperature(temperature)
    if is_same_data(values[0], observed):
        return op.log_terms(log_probs, observed)
    if not op.scores_other_rows:
        raise ValueError(
            f"The {op.name} likelihood holds the moments of its own rows, so it cannot score "
            "others, as `pm.observe` asks. Hold the data in `pm.Data` and call `pm.set_data`, or "
            "build the model again."
        )
    return op.log_terms(log_probs, values[0])


@_support_point.register(MomentRV)
def _moment_support_point(op: MomentRV, rv: Any, *inputs: Any) -> TensorVariable:
    return Operands(*inputs).observed


class MomentLikelihood(pm.Distribution):
    """Registers the variable that ``dist`` builds as observed.

    `pm.Distribution` would convert the data itself, losing column names and imputing NaN.
    """

    def __new__(cls, name: str, *args: Any, dims: Any = None, **kwargs: Any) -> Any:
        model = pm.modelcontext(None)
        if not isinstance(name, str):
            raise TypeError(f"The first argument is the likelihood's name, not {name!r}.")
        known = [*inspect.signature(cls.dist).parameters, "dims"]
        if unknown := sorted(kwargs.keys() - known):
            raise TypeError(f"`{cls.__name__}` has no argument {unknown}. It takes {known}.")
        variable = cls.dist(*args, **kwargs)
        operands = Operands(*variable.owner.inputs)
        observed = operands.observed
        if dims is not None and operands.design.grouped:
            raise TypeError(
                "With `groups` or `block_length`, the log-likelihood has a term per unit and the "
                "data a value per row, so one `dims` cannot label both. Leave `dims` out."
            )
        dims = _complete_dims(model, name, dims, observed, variable.owner.op.columns)
        variable = model.register_rv(variable, name, observed=observed, dims=dims)
        variable.str_repr = types.MethodType(str_for_dist, variable)
        variable._repr_latex_ = types.MethodType(
            partial(str_for_dist, formatting="latex"), variable
        )
        return variable


def _complete_dims(
    model: pm.Model, name: str, dims: Any, observed: TensorVariable, columns: Sequence[str] | None
) -> tuple[str, ...] | None:
    """Check the user's dims, and add those that label a table's columns."""
    given = [dims] if isinstance(dims, str) else list(dims or ())
    if not given and columns is None:
        return None
    if len(given) > observed.ndim:
        raise ValueError(f"`dims` has {len(given)} names, but the data has {observed.ndim} axes.")
    prefix = model.name_for(name)
    for axis, length in enumerate(current_value(observed).shape):
        labels = columns if axis == 1 else None
        if axis == len(given):
            given.append(f"{prefix}_column" if labels else f"{prefix}_dim_{axis}")
        dim = given[axis]
        if dim not in model.dim_lengths:
            size = observed.type.shape[axis] or observed.shape[axis]
            model.add_coord(dim, labels, length=None if labels else size)
        elif (declared := int(current_value(model.dim_lengths[dim]))) != length:
            raise ValueError(
                f"`dims` names {dim!r}, of length {declared}, but axis {axis} of the data has "
                f"length {length}."
            )
        elif labels and list(map(str, model.coords[dim] or labels)) != list(labels):
            raise ValueError(
                f"`dims` names {dim!r} for the columns, but its coords are not {list(labels)}. "
                "Name only the dimension of the rows."
            )
    return tuple(given)
