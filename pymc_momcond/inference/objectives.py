"""The functions that the search for the mode minimises. Each gives a value and a gradient.

They are interpreted, not compiled: the whole search costs less than one compilation would.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.tensor import TensorVariable
from scipy.linalg import block_diag

from pymc_momcond.inference.parameters import Parameters
from pymc_momcond.likelihoods.base import MomentRV, Operands
from pymc_momcond.projection.criteria import RANK_TOLERANCE
from pymc_momcond.symbolic.evaluation import current_value, interpret, without_c_compiler

Evaluation = tuple[float, np.ndarray]


class Likelihood(NamedTuple):
    name: str
    op: MomentRV
    weights: np.ndarray  # of each row or cell in the log-likelihood: its count over the temperature
    shares: np.ndarray  # the data's own law on the rows or cells, made strictly positive


class Objectives:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        model = parameters.model
        ours = [rv for rv in model.observed_RVs if isinstance(rv.owner.op, MomentRV)]
        others = [rv for rv in model.basic_RVs + model.potentials if rv not in ours]
        operands = [Operands(*rv.owner.inputs) for rv in ours]
        self.likelihoods = [_describe(rv, model.rvs_to_values[rv]) for rv in ours]

        x = parameters.symbol()
        matrices = model.replace_rvs_by_values([operand.moments for operand in operands])
        with without_c_compiler():
            graphs = parameters.in_terms_of(x, [model.logp(others), *matrices])
            log_rest, *matrices = rewrite_pregrad(graphs)
        means = [
            (G * L.shares).sum(axis=1) for G, L in zip(matrices, self.likelihoods, strict=True)
        ]

        def with_gradient(cost: TensorVariable) -> list[TensorVariable]:
            return [cost, pytensor.grad(cost, x, disconnected_inputs="ignore")]

        share = pt.dscalar()
        cost = pt.zeros((), "float64")
        for G, mean, operand, L in zip(matrices, means, operands, self.likelihoods, strict=True):
            log_baseline = current_value(operand.log_baseline)
            log_probs = L.op.log_probs(G - (1 - share) * mean[:, None], log_baseline)
            cost -= pt.sum(L.weights * log_probs)
        stacked, cotangent = pt.concatenate(means or [x[:0]]), pt.dvector()

        self.matrices = interpret([x], matrices)
        self._rest = interpret([x], with_gradient(-log_rest))
        self._relaxed = interpret([x, share], with_gradient(cost))
        self._means = interpret([x], [stacked])
        self._pullback = interpret([x, cotangent], with_gradient(pt.dot(stacked, cotangent))[1:])

    def rest(self, x: np.ndarray) -> Evaluation:
        """Minus the log of the priors and of any ordinary likelihoods."""
        return _checked(*self._rest(x))

    def relaxed(self, x: np.ndarray, share: float) -> Evaluation:
        """Minus the log-likelihood, with the target only ``share`` of the way from the data's mean.

        At 0 every parameter is feasible, and at 1 it is the likelihood itself.
        """
        return _checked(*self._relaxed(x, share))

    def posterior(self, x: np.ndarray) -> Evaluation:
        (rest, slope), (likelihood, other_slope) = self.rest(x), self.relaxed(x, 1.0)
        return rest + likelihood, slope + other_slope

    def whitener(self, x: np.ndarray) -> np.ndarray:
        """The root of the efficient GMM weight at ``x``, with a row per independent moment."""
        blocks = [_whiten(G, L) for G, L in zip(self.matrices(x), self.likelihoods, strict=True)]
        return block_diag(*blocks) if blocks else np.zeros((0, 0))

    def gmm(self, x: np.ndarray, whitener: np.ndarray) -> Evaluation:
        errors = whitener @ self._means(x)[0]
        return _checked(errors @ errors / 2, self._pullback(x, errors @ whitener)[0])

    def jacobian(self, x: np.ndarray, whitener: np.ndarray) -> np.ndarray:
        return np.reshape([self._pullback(x, row)[0] for row in whitener], (-1, len(x)))


def _describe(rv: TensorVariable, value: TensorVariable) -> Likelihood:
    operands = Operands(*rv.owner.inputs)
    baseline = np.exp(current_value(operands.log_baseline))
    counts = np.broadcast_to(rv.owner.op.counts(current_value(value)), baseline.shape)
    shares = (counts + baseline / baseline.sum()) / (counts.sum() + 1)
    return Likelihood(
        str(rv.name), rv.owner.op, counts / current_value(operands.temperature), shares
    )


def _checked(value: np.ndarray, gradient: np.ndarray) -> Evaluation:
    if np.isfinite(value) and np.isfinite(gradient).all():
        return float(value), gradient
    return np.inf, np.zeros_like(gradient)


def _whiten(moments: np.ndarray, likelihood: Likelihood) -> np.ndarray:
    shares = likelihood.shares
    centred = (moments - (moments @ shares)[:, None]) * np.sqrt(shares)
    size = np.abs(moments).max(axis=1)
    units = np.abs(centred).max(axis=1)
    units[units <= RANK_TOLERANCE * size * np.sqrt(shares.max())] = np.inf  # a constant
    triangle = np.linalg.qr((centred / units[:, None]).T, mode="r")
    _, spreads, directions = np.linalg.svd(triangle, full_matrices=False)
    kept = spreads > RANK_TOLERANCE * spreads[0]
    return np.sqrt(likelihood.weights.sum()) * directions[kept] / spreads[kept, None] / units


def all_finite(arrays: Sequence[np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)
