"""The JAX back end on a GPU: its answers beside Numba's on the CPU, and its time."""

import numpy as np
import rival
import workloads
from pymc.sampling.jax import get_jaxified_logp
from rival import jax
from timing import duration, gradients_at, side_by_side


def table():
    device = jax.devices()[0]
    yield f"On {device.device_kind}", "Ours", "The rival", "Ours on one CPU core", "Largest gap"
    for moments in (2, 8, 30):
        workload = workloads.linear_iv(10**6, moments)
        model, points = workload.model(), workload.typical_points(10)
        logp = get_jaxified_logp(model)
        in_jax = rival.at_each(lambda beta, logp=logp: logp([beta]), points)
        in_numba = gradients_at(model, points)
        expected = map(np.array, zip(*in_numba(), strict=True))
        gap = max(abs(a - b).max() / abs(b).max() for a, b in zip(in_jax(), expected, strict=True))
        times = side_by_side([in_jax, rival.gradients(workload, points), in_numba], rounds=2)
        yield workload.name, *(duration(x / len(points)) for x in times), f"{gap:.0e}"
