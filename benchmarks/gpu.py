"""The JAX back end on a GPU: its answers beside Numba's on the CPU, and its time."""

import numpy as np
import rival
import workloads
from pymc.sampling.jax import get_jaxified_logp
from rival import jax
from timing import duration, fastest, gradient_function


def table():
    device = jax.devices()[0]
    yield f"On {device.device_kind}", "Ours", "The rival", "Ours on one CPU core", "Largest gap"
    for moments in (2, 8, 30):
        workload = workloads.linear_iv(10**6, moments)
        model, points = workload.model(), workload.typical_points(20)
        logp = get_jaxified_logp(model)
        in_jax = rival.at_each(lambda beta, logp=logp: logp([beta]), points)
        in_numba = gradient_function(model)
        expected = map(np.array, zip(*map(in_numba, points), strict=True))
        gap = max(abs(a - b).max() / abs(b).max() for a, b in zip(in_jax(), expected, strict=True))
        yield (
            workload.name,
            duration(fastest(in_jax) / len(points)),
            duration(fastest(rival.gradients(workload, points)) / len(points)),
            duration(fastest(lambda f=in_numba, point=points[0]: f(point))),
            f"{gap:.0e}",
        )
