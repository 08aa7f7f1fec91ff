"""How often 95% posterior intervals cover the truth.

    python benchmarks/interval_coverage.py [replications]

Each design's logp is compiled once. Intervals come from importance sampling on it, and those of
the first replications are checked against `mc.sample`.
"""

import sys
import warnings

import numpy as np
import pymc as pm
from scipy import signal, special, stats

import pymc_momcond as mc

LEVELS = [0.025, 0.975]
SPOT_CHECKS = 3


def skewed_mean(rng):
    """Mean of 1,000 lognormal draws"""
    return {"y": rng.lognormal(size=1000) - np.exp(0.5)}


def heteroskedastic_iv(rng, rows=500):
    """IV slope, 500 rows, 2 instruments, heteroskedastic"""
    z, w, confounder, noise = rng.normal(size=(4, rows))
    x = 0.7 * z + 0.4 * w + confounder + noise
    return {"y": 1 + confounder * (0.5 + np.abs(z)), "x": x, "z": z, "w": w}


def larger_iv(rng):
    """The same with 2,000 rows"""
    return heteroskedastic_iv(rng, 2000)


def clusters(rng, count=100):
    """Slope of a cluster-level regressor, 100 clusters of 1 to 19 rows"""
    group = np.repeat(np.arange(count), rng.integers(1, 20, count))
    x, effect = rng.normal(size=(2, count))[:, group]
    return {"y": effect + rng.normal(size=len(group)), "x": x, "group": group}


def more_clusters(rng):
    """The same with 400 clusters"""
    return clusters(rng, 400)


def survey(rng):
    """Mean of about 600 rows, sampled with probabilities that depend on the outcome"""
    y = rng.normal(size=40_000)
    chance = 0.005 + 0.02 * special.expit(2 * y)
    chosen = rng.random(len(y)) < chance
    return {"y": y[chosen], "weight": 1 / chance[chosen]}


def series(rng):
    """Mean of 3,000 steps of an AR(1) with coefficient 0.5, in blocks of 40"""
    return {"y": signal.lfilter([1], [1, -0.5], rng.normal(size=3100))[100:]}


def median(rng):
    """Median regression slope, 500 rows, heteroskedastic"""
    x = rng.uniform(0, 2, 500)
    return {"y": (1 + x) * rng.standard_t(3, 500), "x": x}


def mean_of(theta):
    return mc.moments.known_means({"y": theta[0]})


def slope_of(theta, helper=mc.moments.linear, **options):
    return helper("y", "x", theta[0], intercept=theta[1], **options)


# The data, the number of parameters, the moments and the design. The true `theta[0]` is zero.
STUDIES = [
    (skewed_mean, 1, mean_of, {}),
    (heteroskedastic_iv, 2, lambda theta: slope_of(theta, instruments=["z", "w"]), {}),
    (larger_iv, 2, lambda theta: slope_of(theta, instruments=["z", "w"]), {}),
    (clusters, 2, slope_of, {"groups": "group"}),
    (more_clusters, 2, slope_of, {"groups": "group"}),
    (survey, 1, mean_of, {"weights": "weight"}),
    (series, 1, mean_of, {"block_length": 40}),
    (median, 2, lambda theta: slope_of(theta, mc.moments.quantile, level=0.5), {}),
]


def study(simulate, size, moments, design, replications):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        data = {name: pm.Data(name, values) for name, values in simulate(rng).items()}
        theta = pm.Normal("theta", 0, 10, shape=size)
        mc.BETELLikelihood("rows", moments(theta), observed=data, **design)
    logp, fit = model.compile_logp(), mc.fit(model)
    proposal = stats.t(4, scale=1.2)
    standard = proposal.ppf(stats.qmc.Sobol(size, rng=0).random(1024))
    log_proposal = proposal.logpdf(standard).sum(axis=1)

    covered, wald, gaps = 0, 0, []
    for replication in range(replications):
        pm.set_data(simulate(rng), model=model)
        fit = fit.refit()
        points = fit.estimate["theta"] + standard @ np.linalg.cholesky(fit.covariance).T
        weights = special.softmax([logp({"theta": point}) for point in points] - log_proposal)
        ends = np.quantile(points[:, 0], LEVELS, weights=weights, method="inverted_cdf")
        covered += ends[0] < 0 < ends[1]
        wald += abs(fit.estimate["theta"][0]) < 1.96 * fit.se["theta"][0]
        if replication < SPOT_CHECKS:
            idata = mc.sample(5000, model=model, random_seed=replication, quiet=True)
            draws = idata["posterior"]["theta"].values[..., 0]
            gaps.append(np.abs(np.quantile(draws, LEVELS) - ends).max() / draws.std())
    return covered / replications, wald / replications, max(gaps)


if __name__ == "__main__":
    warnings.simplefilter("ignore", mc.MomentWarning)  # some replications reject by chance
    replications = int(sys.argv[1]) if sys.argv[1:] else 500
    print("| Design | Posterior | `fit` | Gap to `sample` (SDs) |\n| --- | --- | --- | --- |")
    for row in STUDIES:
        posterior, wald, gap = study(*row, replications)
        print(f"| {row[0].__doc__} | {posterior:.1%} | {wald:.1%} | {gap:.2f} |", flush=True)
