"""The exceptions and the warning that the package raises."""


class InfeasibleError(ValueError):
    """No strictly positive weights on the rows or cells meet the moments."""


class ConvergenceError(RuntimeError):
    """The solver stopped without proving the target either feasible or infeasible."""


class MomentWarning(UserWarning):
    """A result was computed as defined, but a conclusion drawn from it is at risk."""
