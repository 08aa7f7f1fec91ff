"""Bayesian inference from moment conditions, for PyMC."""

from pymc_momcond.charts import Chart
from pymc_momcond.errors import ConvergenceError, InfeasibleError, MomentWarning
from pymc_momcond.inference.sample import sample
from pymc_momcond.inference.starts import initvals
from pymc_momcond.likelihoods import BETELLikelihood, ICLLikelihood
from pymc_momcond.projection.project import project

__all__ = [
    "BETELLikelihood",
    "Chart",
    "ConvergenceError",
    "ICLLikelihood",
    "InfeasibleError",
    "MomentWarning",
    "initvals",
    "project",
    "sample",
]
