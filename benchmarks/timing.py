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


def seconds_per_gradient(model: pm.Model, points):
    """Called from Python, in the Numba back end that `mc.sample` uses."""
    compiled = freeze_dims_and_data(model).logp_dlogp_function(ravel_inputs=True, mode="NUMBA")
    function, points = compiled._pytensor_function, list(points)
    function.trust_input = True
    return fastest(lambda: [function(point) for point in points]) / len(points)


def duration(seconds):
    unit, size = next(pair for pair in [("s", 1), ("ms", 1e-3), ("µs", 0)] if seconds >= pair[1])
    return f"{float(f'{seconds / (size or 1e-6):.3g}'):g} {unit}"
