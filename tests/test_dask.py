import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from scipy import stats

from pymc_momcond import Chart

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"note": "text", "k": RNG.poisson(3, 5000).astype("int32"), "x": RNG.normal(size=5000)}
)
EDGES = [[-1.0, 0.0, 2.0], [1.5, 4.5]]
PAIR = Chart.from_distribution({"x": stats.norm(), "k": stats.poisson(3)}, EDGES)
LINE = Chart.from_distribution(stats.norm(), EDGES[0])


def histogram(frame):
    bins = [[-np.inf, *edges, np.inf] for edges in EDGES]
    return np.histogram2d(frame["x"], frame["k"], bins)[0]


@pytest.fixture(scope="module", autouse=True)
def client():
    """A worker in another process, so the chart and the errors must travel."""
    options = {"n_workers": 1, "threads_per_worker": 1, "silence_logs": 50}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_a_dataframe_counts_as_a_histogram_does():
    frame = dd.from_pandas(FRAME, npartitions=7)
    assert_array_equal(PAIR.counts(frame), histogram(FRAME).ravel())
    assert_array_equal(LINE.counts(frame["x"]), histogram(FRAME).sum(axis=1))


def test_chunks_may_split_rows_or_have_unknown_lengths():
    array = da.from_array(FRAME[["x", "k"]].to_numpy(), chunks=(700, 1))
    assert_array_equal(PAIR.counts(array), histogram(FRAME).ravel())
    assert_array_equal(PAIR.counts(array[array[:, 1] > 2]), histogram(FRAME[FRAME.k > 2]).ravel())


def test_empty_chunks_count_for_nothing():
    frame = dd.from_pandas(FRAME, npartitions=50)
    assert_array_equal(PAIR.counts(frame[frame.x > 3]), histogram(FRAME[FRAME.x > 3]).ravel())
    with pytest.raises(ValueError, match="no rows"):
        PAIR.counts(frame[frame.x > 30])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(x=FRAME.x.where(FRAME.index != 4000)), r"'x' of `x` \(chunk 4\) has missing"),
        (FRAME.assign(k=FRAME.k - 1), "outside the support"),
        (FRAME.astype({"k": str}), "not numbers"),
        (FRAME.rename(columns={"k": "kk"}), "Did you mean 'kk'"),
    ],
)
def test_chunks_get_the_same_checks(frame, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PAIR.counts(dd.from_pandas(frame, npartitions=5))


def test_a_dict_of_collections_is_refused_rather_than_gathered():
    with pytest.raises(TypeError, match="one Dask DataFrame"):
        PAIR.counts({"x": da.zeros(5), "k": da.zeros(5)})
