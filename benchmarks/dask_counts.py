"""From rows on a local Dask cluster to a posterior: time and peak memory.

python benchmarks/dask_counts.py [--rows 100000000] [--workers 1]
"""

import argparse
import resource
import sys
import time

import dask.array as da
import pymc as pm
from distributed import Client, LocalCluster
from scipy import stats

import pymc_momcond as mc

TRUE_MEAN, CELLS, CHUNK_ROWS = 0.5, 20_000, 1_000_000


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()

    # The bias of the cells must shrink with the posterior, so many rows need many cells.
    chart = mc.Chart.from_distribution(stats.norm(), CELLS)
    rows = da.random.default_rng(0).normal(TRUE_MEAN, 1, options.rows, chunks=CHUNK_ROWS)
    with (
        LocalCluster(
            n_workers=options.workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
        Client(cluster) as client,
    ):
        chart.counts(rows[:10])  # so that the imports are not timed
        start = time.perf_counter()
        counts = chart.counts(rows)
        counting = time.perf_counter() - start
        worker_peak = max(client.run(peak_megabytes).values())
        sample_mean = rows.mean().compute()

    start = time.perf_counter()
    with pm.Model():
        mu = pm.Normal("mu")
        mc.ICLLikelihood(
            "x", lambda x: [x, x**2], target=[mu, mu**2 + 1], chart=chart, counts=counts
        )
        draws = mc.sample(chains=4, cores=1, random_seed=0, progressbar=False).posterior["mu"]
    sampling = time.perf_counter() - start

    print(f"{counts.sum():,} rows ({rows.nbytes / 1e6:,.0f} MB) in {CELLS:,} cells")
    print(f"Generating and counting: {counting:.1f} s, peak {worker_peak:.0f} MB per worker")
    print(f"Compiling and sampling: {sampling:.1f} s, peak {peak_megabytes():.0f} MB in the client")
    print(f"Posterior mean {draws.mean():.6f}, SD {draws.std():.6f}; data mean {sample_mean:.6f}")


if __name__ == "__main__":
    main()
