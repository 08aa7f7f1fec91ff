"""A model's continuous parameters as one unconstrained vector."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_momcond.symbolic.evaluation import interpret, with_data_frozen, without_c_compiler


class Parameters:
    """Discrete variables are not in the vector: they stay at their initial values."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self._point = self._initial_point({}, seed=0)
        self._slices: dict[Variable, slice] = {}
        self.size = 0
        for variable in model.continuous_value_vars:
            length = self._point[variable.name].size
            self._slices[variable] = slice(self.size, self.size + length)
            self.size += length
        if self.size == 0:
            raise ValueError("The model has no continuous free variable. Give a parameter a prior.")
        self.initial = self._ravel(self._point)

    def symbol(self) -> TensorVariable:
        return pt.tensor("parameters", dtype="float64", shape=(self.size,))

    def in_terms_of(self, vector: TensorVariable, graphs: Sequence[Variable]) -> list[Any]:
        """Rewrite graphs of the model's value variables as graphs of ``vector`` alone."""
        replacements = {}
        for variable in self.model.value_vars:
            value = self._point[variable.name]
            if variable in self._slices:
                value = vector[self._slices[variable]].reshape(value.shape).astype(variable.dtype)
            replacements[variable] = variable.type.filter_variable(value)
        return with_data_frozen(graph_replace(list(graphs), replacements, strict=False))

    def values(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """The free variables, on the scale that the user declared."""
        names = [variable.name for variable in self.model.free_RVs]
        return dict(zip(names, map(np.array, self._constrain(vector)), strict=True))

    def vector(self, values: Mapping[Any, Any], seed: int) -> np.ndarray:
        """The inverse of `values`, for anything that `pm.sample` takes as ``initvals``."""
        return self._ravel(self._initial_point(values, seed))

    def scale_hyperparameters(self) -> np.ndarray:
        """Marks the constrained variables that other variables' priors depend on."""
        model = self.model
        parents = set(ancestors([x for rv in model.free_RVs for x in rv.owner.inputs]))
        marked = np.zeros(self.size, bool)
        for variable, positions in self._slices.items():
            rv = model.values_to_rvs[variable]
            marked[positions] = rv in parents and model.rvs_to_transforms[rv] is not None
        return marked

    @cached_property
    def _constrain(self) -> Any:
        vector, model = self.symbol(), self.model
        return interpret(
            [vector], self.in_terms_of(vector, model.replace_rvs_by_values(model.free_RVs))
        )

    def _initial_point(self, overrides: Mapping[Any, Any], seed: int) -> dict[str, np.ndarray]:
        with without_c_compiler(), np.errstate(all="ignore"):
            return make_initial_point_fn(model=self.model, overrides=dict(overrides))(seed)

    def _ravel(self, point: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate(
            [point[variable.name].ravel() for variable in self._slices], dtype=float
        )
