"""Gradients and effective draws, beside the rival's."""

from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import rival
import workloads
from scipy import stats
from timing import duration, fastest, once, seconds_per_gradient

import pymc_momcond as mc

SIZES = [(rows, moments) for moments in (2, 8, 30) for rows in (300, 1000, 10**4, 10**5, 10**6)]


def gradients():
    yield "Workload", "Ours", "JAX", "Ratio", "Two sweeps", "Ours over that at n / 10"
    sizes = sorted([*SIZES, (2000, 8)], key=lambda size: size[::-1])
    others = [lambda: workloads.poisson(3000, 6), workloads.mroz, workloads.pensions]
    times, by_size = [], {}
    for build in [*(lambda size=size: workloads.linear_iv(*size) for size in sizes), *others]:
        workload = build()
        points = workload.typical_points(max(2, min(50, 10**6 // workload.z.size)))
        ours = seconds_per_gradient(workload.model(), points)
        theirs = fastest(rival.gradients(workload, points), repeats=5) / len(points)
        times.append((ours, theirs))
        rival.jax.clear_caches()
        floor, (rows, moments) = two_sweeps(workload), workload.z.shape
        by_size[rows, moments] = ours
        smaller = by_size.get((rows / 10, moments))
        yield (
            workload.name,
            duration(ours),
            duration(theirs),
            f"{theirs / ours:.1f}",
            duration(floor),
            f"{ours / smaller:.1f}" if smaller else "",
        )
    yield "Geometric mean", "", "", f"{stats.gmean([b / a for a, b in times]):.1f}", "", ""
    draw(np.array(sizes), np.array(times[: len(sizes)]))


def two_sweeps(workload):
    """The least that a gradient could cost: to read the instruments twice, at the speed of BLAS."""
    z, ones = np.ascontiguousarray(workload.z.T), np.ones(workload.z.shape[1])
    return fastest(lambda: z @ (ones @ z))


def draw(sizes, times):
    figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    for colour, moments in enumerate(np.unique(sizes[:, 1])):
        rows, (ours, theirs) = sizes[sizes[:, 1] == moments, 0], times[sizes[:, 1] == moments].T
        ax.loglog(rows, ours, "o-", color=f"C{colour}", label=f"{moments} moments")
        ax.loglog(rows, theirs, ":", color=f"C{colour}", label="the same in JAX")
    ax.set(xlabel="Rows", ylabel="Seconds for the logp and its gradient")
    ax.legend()
    figure.savefig(Path(__file__).parents[1] / "docs" / "cost.png", dpi=90)


def smallest_ess(chains):
    return min(float(az.ess(chains[..., index])) for index in range(chains.shape[-1]))


def sampling():
    yield "Workload", "Our ESS/s", "JAX and NumPyro", "Ratio"
    sizes = [(300, 2), (1000, 2), (500, 5), (2000, 8), (1000, 16), (3000, 30)]
    cases = [workloads.linear_iv(*size) for size in sizes]
    for workload in [*cases, workloads.poisson(3000, 6), workloads.mroz(), workloads.pensions()]:
        model = workload.model()

        def run(seed, model=model):
            return mc.sample(model=model, random_seed=seed, progressbar=False, cores=1)

        run(0)  # compiles
        runs = [once(lambda seed=seed: run(seed)) for seed in (1, 2, 3)]
        ours = np.median([smallest_ess(x["posterior"]["beta"].values) / t for x, t in runs])
        chains, seconds = rival.sample(workload, workload.typical_points(2))
        theirs = smallest_ess(chains) / seconds
        yield workload.name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}"
