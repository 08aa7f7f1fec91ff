"""Normal approximations held as a centre and a root, whose columns are steps of about one SD.

A covariance, ``root @ root.T``, would square the parameters' units.
"""

import numpy as np


def standardise(root: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each row of ``offsets`` in the coordinates of a square ``root``."""
    units = np.abs(root).max(axis=1)
    return np.linalg.solve(root / units[:, None], (offsets / units).T).T


def distance(root: np.ndarray, offset: np.ndarray) -> float:
    """The length of ``offset`` in standard deviations."""
    units = np.linalg.norm(root, axis=1)
    free = units > 0
    scaled = np.linalg.lstsq(root[free] / units[free, None], offset[free] / units[free])[0]
    return float(np.linalg.norm(scaled))


def matched(
    centre: np.ndarray, root: np.ndarray, points: np.ndarray, weights: np.ndarray, inertia: float
) -> tuple[np.ndarray, np.ndarray]:
    """Moved toward the weighted points' mean and covariance, against ``inertia`` points' worth."""
    standard, trust = standardise(root, points - centre), 1 / (1 + inertia * weights @ weights)
    mean = weights @ standard
    covariance = ((standard - mean).T * weights) @ (standard - mean)
    shrunken = np.linalg.cholesky(trust * covariance + (1 - trust) * np.eye(len(centre)))
    return centre + trust * root @ mean, root @ shrunken
