"""The Bayesian exponentially tilted empirical likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_momcond.arrays import check_finite
from pymc_momcond.likelihoods.arguments import subtract_target
from pymc_momcond.likelihoods.base import MomentLikelihood, MomentRV, Operands, draw_indices
from pymc_momcond.likelihoods.design import Design, check_within_units, read_design
from pymc_momcond.symbolic.data import Data, GroupCodes
from pymc_momcond.symbolic.evaluation import current_value
from pymc_momcond.symbolic.tracing import MomentFunction, Part, stack, trace


class BETELRV(MomentRV):
    name = "BETEL"
    baseline_is_data = True
    _print_name = ("BETEL", "\\operatorname{BETEL}")

    def log_terms(self, log_probs: Any, value: Any) -> TensorVariable:
        self.counts(current_value(value))
        return log_probs

    def counts(self, value: np.ndarray) -> np.ndarray:
        check_finite(value, "`observed`")
        return np.ones(1)


def _resample_rows(probs: TensorVariable, operands: Operands) -> tuple[Variable, TensorVariable]:
    probs = operands.design.row_probs(probs)
    rng, rows = draw_indices(probs, operands.observed.shape[0], operands.rng)
    return rng, operands.observed[rows]


class BETELLikelihood(MomentLikelihood):
    """The likelihood of ``E[moments(X, *params)] = target``, from tilting the rows of the data.

    The logp is ``sum(log(w)) / temperature``, where ``w`` is the law on the rows that is nearest
    to uniform and meets the moments. It is ``-inf`` where no strictly positive ``w`` does.
    Predictive draws resample whole rows by ``w``, times any ``weights``.

    Parameters
    ----------
    name
        The name of the observed variable.
    moments
        A function of the data and ``params``, written in PyTensor. It returns a vector, a matrix
        of rows by moments, or a list or dict of these. It may close over model variables.
    *params
        Passed on to ``moments``.
    observed
        An array, a Series, a DataFrame, a dict of arrays, or `pm.Data`. With a table,
        ``data["a"]`` is a column and ``data[["a", "b"]]`` a matrix, and other columns are ignored.
    target
        One value per moment, a single number for them all, or a dict with the keys of ``moments``.
        A Series that names the moments, or their columns, is matched by name.
    temperature
        Divides the log-likelihood: above 1, the posterior widens.
    weights
        Survey design weights, as an array or a column's name. They multiply the moments, so their
        scale changes nothing.
    groups
        Cluster labels of any kind, as an array or a column's name. Each cluster is one
        independent unit, whose moments are the sum of ``weight * (moments - target)`` over it.
    block_length
        For a time series in time order: each run of this many rows is one cluster.
    dims
        The name of the dimension of the rows.
    """

    rv_type = BETELRV

    @classmethod
    def dist(
        cls,
        moments: MomentFunction,
        *params: Any,
        observed: Any,
        target: Any = 0,
        temperature: Any = 1,
        weights: Any = None,
        groups: Any = None,
        block_length: int | None = None,
    ) -> TensorVariable:
        data = Data(observed, "`observed`")
        parts = trace(moments, params, data)
        read = {key for selection in parts[0].placeholders for key in selection.keys}
        if data.names is None:
            rows, columns = data.column(None), None
        else:
            keys = [key for key in data.names if key in read]
            rows, columns = data.matrix(keys), tuple(data.labels(keys))
        matrix = subtract_target(stack([part.on(data) for part in parts], parts), parts, target)
        design, labels = read_design(data, rows, weights, groups, block_length)
        for key in read:
            if isinstance(key, GroupCodes):
                check_within_units(data.column(key), design)
        variable = tilt_rows(matrix, rows, parts, temperature, design, columns)
        variable.owner.op.unit_labels = labels
        return variable


def tilt_rows(
    moments: TensorVariable,
    rows: TensorVariable,
    parts: Sequence[Part],
    temperature: Any = 1,
    design: Design | None = None,
    columns: tuple[str, ...] | None = None,
) -> TensorVariable:
    """``moments`` is moments by rows, with the target subtracted."""
    design = design or Design.simple()
    units = design.unit_count if design.grouped else rows.type.shape[0] or rows.shape[0]
    return BETELRV.build(
        design.sum_by_unit(moments),
        pt.zeros(units, dtype="float64"),
        temperature,
        rows,
        _resample_rows,
        parts,
        design,
        columns=columns,
        unit="groups" if design.grouped else "rows",
    )
