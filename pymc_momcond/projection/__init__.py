"""The KL projection on a finite set of rows, in NumPy, SciPy and Numba alone."""
