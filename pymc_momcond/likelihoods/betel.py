"""The Bayesian exponentially tilted empirical likelihood."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_momcond.arrays import as_floats
from pymc_momcond.likelihoods.arguments import subtract_target
from pymc_momcond.likelihoods.base import MomentLikelihood, MomentRV, Operands, draw_indices
from pymc_momcond.symbolic.data import Data
from pymc_momcond.symbolic.evaluation import current_value
from pymc_momcond.symbolic.tracing import MomentFunction, stack, trace


class BETELRV(MomentRV):
    name = "betel"
    unit = "rows"
    _print_name = ("BETEL", "\\operatorname{BETEL}")

    def log_terms(self, log_probs: Any, value: Any, observed: Any) -> TensorVariable:
        if value is not observed:
            raise ValueError(
                "A BETEL likelihood is a law on its own rows, so it cannot score others, as "
                "`pm.observe` asks. Hold the data in `pm.Data` and call `pm.set_data`, or build "
                "the model again."
            )
        as_floats(current_value(observed), "`observed`")
        return log_probs

    def counts(self, value: np.ndarray) -> np.ndarray:
        return np.ones(len(value))


def _resample_rows(probs: TensorVariable, operands: Operands) -> tuple[Variable, TensorVariable]:
    rng, rows = draw_indices(probs, operands.observed.shape[0], operands.rng)
    return rng, operands.observed[rows]


class BETELLikelihood(MomentLikelihood):
    """The likelihood of ``E[moments(X, *params)] = target``, from tilting the rows of the data.

    The logp is ``sum(log(w)) / temperature``, where ``w`` is the law on the rows that is nearest
    to uniform and meets the moments. It is ``-inf`` where no strictly positive ``w`` does.
    Predictive draws resample whole rows by ``w``.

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
    temperature
        Divides the log-likelihood: above 1, the posterior widens.
    dims
        The name of the dimension of the rows.
    """

    rv_type = BETELRV

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        moments: MomentFunction,
        *params: Any,
        observed: Any,
        target: Any = 0,
        temperature: Any = 1,
    ) -> TensorVariable:
        data = Data(observed, "`observed`")
        parts = trace(moments, params, data)
        matrix = subtract_target(stack([part.on(data) for part in parts], parts), parts, target)
        if data.names is None:
            rows, columns = data.column(None), None
        else:
            read = {key for selection in parts[0].placeholders for key in selection.keys}
            keys = [key for key in data.names if key in read]
            rows, columns = data.matrix(keys), tuple(data.labels(keys))
        uniform = pt.zeros(rows.type.shape[0] or rows.shape[0], dtype="float64")
        return BETELRV.build(
            matrix, uniform, temperature, rows, _resample_rows, parts, columns=columns
        )
