import time
import timeit

import pymc as pm
from pymc.model.transform.optimization import freeze_dims_and_data


def fastest(call, repeats=9):
    """Seconds for one call, after a first that may compile."""
    call()
    number = max(1, int(0.05 / timeit.timeit(call, number=1)))
    return min(timeit.repeat(call, number=number, repeat=repeats)) / number


def once(call):
    began = time.perf_counter()
    result = call()
    return result, time.perf_counter() - began


def gradient_function(model: pm.Model):
    """In the Numba back end that `mc.sample` uses."""
    compiled = freeze_dims_and_data(model).logp_dlogp_function(ravel_inputs=True, mode="NUMBA")
    compiled._pytensor_function.trust_input = True
    return compiled._pytensor_function


def seconds_per_gradient(model: pm.Model, points):
    function, points = gradient_function(model), list(points)
    return fastest(lambda: [function(point) for point in points]) / len(points)


def duration(seconds):
    unit, size = next(pair for pair in [("s", 1), ("ms", 1e-3), ("µs", 0)] if seconds >= pair[1])
    return f"{float(f'{seconds / (size or 1e-6):.3g}'):g} {unit}"
