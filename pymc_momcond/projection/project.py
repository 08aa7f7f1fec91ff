"""`project`: the KL projection of a baseline onto a set of moment conditions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pymc_momcond.arrays import as_floats, as_probabilities, check_target_shape
from pymc_momcond.errors import ConvergenceError, InfeasibleError
from pymc_momcond.projection.criteria import Status
from pymc_momcond.projection.infeasibility import explain_infeasibility
from pymc_momcond.projection.solver import compiled_solver

MAX_GEOMETRY_ROWS = 5_000


@dataclass(frozen=True, eq=False)
class Projection:
    """The law nearest to a baseline, in KL divergence, among those that meet the moments.

    Attributes
    ----------
    probs
        The probability of each row.
    log_probs
        Their logarithms, which stay accurate where ``probs`` underflows.
    multiplier
        The tilt: ``probs`` is proportional to ``baseline * exp(values @ multiplier)``. It is zero
        for a moment that the ones before it make redundant.
    divergence
        The KL divergence of ``probs`` from the baseline.
    baseline
        The baseline, scaled to sum to one.
    """

    probs: np.ndarray
    log_probs: np.ndarray = field(repr=False)
    multiplier: np.ndarray
    divergence: float
    baseline: np.ndarray = field(repr=False)
    _constraints: np.ndarray = field(repr=False)  # independent moments by rows, target subtracted

    @cached_property
    def reduced_hessian(self) -> np.ndarray:
        """The curvature of the divergence along the laws that meet the moments (equation 5).

        It is ``V.T @ diag(1 / probs) @ V`` for an orthonormal basis ``V`` of the tangent space,
        so only its eigenvalues are unique. It is built on first use, for up to 5,000 rows.
        """
        count, rows = self._constraints.shape
        if rows > MAX_GEOMETRY_ROWS:
            raise ValueError(
                f"The reduced Hessian of {rows:,} rows is past the limit of {MAX_GEOMETRY_ROWS:,}. "
                "Project the cell means of a chart instead."
            )
        probs = self.probs[self.baseline > 0]
        if not probs.all():
            raise OverflowError(
                "Some probabilities are below 1e-300, so the curvature is beyond float64. "
                "The target is very near the edge of the hull, or a row is an extreme outlier."
            )
        normals = np.column_stack([np.ones(rows), self._constraints.T])
        tangent = np.linalg.qr(normals, mode="complete")[0][:, count + 1 :]
        return (tangent.T / probs) @ tangent

    @cached_property
    def condition_number(self) -> float:
        """The largest eigenvalue of `reduced_hessian` over the smallest (1 if it has none)."""
        hessian = self.reduced_hessian
        return float(np.linalg.cond(hessian)) if hessian.size else 1.0


def project(
    values: ArrayLike, target: ArrayLike = 0, baseline: ArrayLike | None = None
) -> Projection:
    """Find the law nearest to ``baseline`` under which the mean of ``values`` is ``target``.

    Parameters
    ----------
    values
        A vector, or a matrix of rows by moments, such as ``chart.cell_means(h)``.
    target
        One value per moment, or a single number for them all.
    baseline
        A nonnegative weight per row, such as ``chart.probs``. Uniform by default. A row of
        weight zero keeps probability zero.

    Raises
    ------
    InfeasibleError
        If the target is outside the convex hull of the rows, or on its boundary.
    ConvergenceError
        If float64 cannot settle the question.
    """
    matrix = as_floats(values, "`values`")
    if matrix.ndim not in (1, 2) or matrix.size == 0:
        raise ValueError(
            f"`values` must be a vector or a matrix of rows by moments, not shape {matrix.shape}."
        )
    matrix = matrix.reshape(len(matrix), -1)
    rows, count = matrix.shape
    goal = as_floats(target, "`target`")
    check_target_shape(goal.shape, count)
    weights = as_probabilities(np.ones(rows) if baseline is None else baseline, rows, "`baseline`")

    support = weights > 0
    moments = np.subtract(matrix.T.compress(support, axis=1), goal.reshape(-1, 1), order="C")
    log_baseline = np.log(weights[support])
    log_p, p, multiplier, inverse_root, status = compiled_solver()(moments, log_baseline)
    if status == Status.INFEASIBLE:
        labels: Sequence[object] = getattr(values, "columns", range(count))
        cause = explain_infeasibility(moments, [f"moment {label}" for label in labels], "rows")
        raise InfeasibleError(f"`target` is not inside the convex hull of `values`: {cause}")
    if status != Status.CONVERGED:
        raise ConvergenceError(
            "The projection did not converge: the rows span more orders of magnitude than float64 "
            "can weigh. Look for extreme outliers in `values`, or tiny weights in `baseline`."
        )

    probs, log_probs = np.zeros(rows), np.full(rows, -np.inf)
    probs[support], log_probs[support] = p, log_p
    divergence = max(0.0, float(p @ (log_p - log_baseline)))
    independent = moments[inverse_root.any(axis=1)]
    return Projection(probs, log_probs, multiplier, divergence, weights, independent)
