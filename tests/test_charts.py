import pickle

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from support import central_differences, interpreted, log_likelihood

import pymc_momcond as mc
from pymc_momcond import Chart


def powers(x):
    return [x, x**2]


def edges_of(chart):
    return np.append(chart.bounds[:, 0, 0], np.inf)


def normal_means(edges):
    finite = np.where(np.isinf(edges), 0.0, edges)
    below = edges[1:] <= 0
    mass = np.where(below, np.diff(stats.norm.cdf(edges)), -np.diff(stats.norm.sf(edges)))
    density = stats.norm.pdf(edges)
    return np.column_stack([-np.diff(density) / mass, 1 - np.diff(finite * density) / mass])


def gamma_means(edges, shape, scale):
    def mass(power):
        law = stats.gamma(shape + power, scale=scale)
        below = edges[1:] < law.median()
        return np.where(below, np.diff(law.cdf(edges)), -np.diff(law.sf(edges)))

    return np.column_stack(
        [special.poch(shape, k) * scale**k * mass(k) / mass(0) for k in (1, 2)],
    )


def student_means(edges, df):
    finite = np.where(np.isinf(edges), 0.0, edges)
    mass = np.diff(stats.t.cdf(edges, df))
    first = -np.diff((df + finite**2) / (df - 1) * stats.t.pdf(edges, df))
    lighter = np.diff(stats.t.cdf(edges * np.sqrt((df - 2) / df), df - 2))
    return np.column_stack([first / mass, df * ((df - 1) / (df - 2) * lighter / mass - 1)])


# Continuous baselines


@pytest.mark.parametrize("cells", [1, 2, 7, 20, 500, [-9, -1, 0.3, 6, 12]], ids=str)
def test_normal_cell_means_match_the_closed_form(cells):
    chart = Chart.from_distribution(stats.norm(), cells)
    assert_allclose(chart.cell_means(powers), normal_means(edges_of(chart)), 1e-8, 1e-12)


@pytest.mark.parametrize(("shape", "scale"), [(0.3, 1.0), (2.5, 1e6), (400.0, 1e-4)])
def test_gamma_cell_means_match_the_closed_form(shape, scale):
    chart = Chart.from_distribution(stats.gamma(shape, scale=scale), 20)
    assert_allclose(chart.probs, 0.05, 1e-10)
    assert_allclose(chart.cell_means(powers), gamma_means(edges_of(chart), shape, scale), 1e-8)


@pytest.mark.parametrize("df", [2.5, 3, 5, 30])
def test_student_cell_means_match_the_closed_form(df):
    chart = Chart.from_distribution(stats.t(df), 20)
    assert_allclose(chart.cell_means(powers), student_means(edges_of(chart), df), 1e-8)


def test_the_papers_chart_has_the_recomputed_means_and_projection():
    # Recomputed from section 8 of the paper, independently of this package.
    chart = Chart.from_distribution(stats.norm(), 20)
    expected = [[-2.06271281, 4.39286064], [-0.06274804, 0.00525252]]
    assert_allclose(chart.cell_means(powers)[[0, 9]], expected, atol=1e-8)
    projection = chart.project(powers, [0.5, 1.25])
    assert_allclose(projection.multiplier, [0.49441236, 0.02716357], atol=1e-8)
    assert_allclose(projection.log_probs[[0, -1]], [-4.04871503, -2.00905361], atol=1e-8)


def test_means_of_functions_that_are_not_polynomials():
    chart = Chart.from_distribution(stats.norm(), 5)
    edges = edges_of(chart)
    means = chart.cell_means(lambda x: [pt.exp(2 * x), x > 0.4, abs(x - 0.1)])
    assert_allclose(means[:, 0], np.exp(2) * np.diff(stats.norm.cdf(edges - 2)) / 0.2, 1e-8)
    assert_allclose(means[:, 1], np.diff(stats.norm.cdf(np.maximum(edges, 0.4))) / 0.2, 1e-8)
    assert_allclose(means[:, 2].mean(), stats.foldnorm(0.1).mean(), 1e-8)


def test_an_integrable_pole_at_the_end_of_the_support():
    means = Chart.from_distribution(stats.gamma(2.5), 4).cell_means(lambda x: [pt.log(x), 1 / x])
    assert_allclose(means.mean(axis=0), [special.digamma(2.5), 1 / 1.5], 1e-8)


def test_a_large_offset_keeps_the_spread():
    chart = Chart.from_distribution(stats.norm(1.7e9, 1e3), 10)
    expected = normal_means((edges_of(chart) - 1.7e9) / 1e3)
    assert_allclose(chart.cell_means(lambda x: powers((x - 1.7e9) / 1e3)), expected, 1e-7)


@pytest.mark.parametrize(
    ("build", "law"),
    [
        (lambda: pm.Normal.dist(1, 2), stats.norm(1, 2)),
        (lambda: pm.Gamma.dist(3, 2), stats.gamma(3, scale=0.5)),
        (lambda: pm.StudentT.dist(5, mu=1, sigma=2), stats.t(5, 1, 2)),
        (lambda: pm.LogNormal.dist(0.3, 0.5), stats.lognorm(0.5, scale=np.exp(0.3))),
        (lambda: pm.Exponential.dist(4), stats.expon(scale=0.25)),
        (lambda: pm.Beta.dist(2, 3), stats.beta(2, 3)),
        (lambda: pm.Uniform.dist(-1, 3), stats.uniform(-1, 4)),
        (lambda: pm.HalfNormal.dist(2), stats.halfnorm(0, 2)),
        (lambda: pm.Laplace.dist(1, 2), stats.laplace(1, 2)),
        (lambda: pm.Logistic.dist(1, 2), stats.logistic(1, 2)),
        (lambda: pm.InverseGamma.dist(6, 2), stats.invgamma(6, scale=2)),
        (lambda: pm.Pareto.dist(5, 2), stats.pareto(5, scale=2)),
        (lambda: pm.Weibull.dist(1.5, 2), stats.weibull_min(1.5, scale=2)),
        (lambda: pm.Gumbel.dist(1, 2), stats.gumbel_r(1, 2)),
        (lambda: pm.TruncatedNormal.dist(0, 1, lower=-1, upper=2), stats.truncnorm(-1, 2)),
        (lambda: stats.exponnorm(1.5), stats.exponnorm(1.5)),
        (stats.wald, stats.wald()),
        (lambda: stats.Normal(mu=1, sigma=2), stats.norm(1, 2)),
    ],
    ids=lambda value: getattr(getattr(value, "dist", None), "name", ""),
)
def test_other_forms_of_a_baseline_match_scipy(build, law):
    chart = Chart.from_distribution(build(), 4)
    assert_allclose(edges_of(chart)[1:-1], law.ppf([0.25, 0.5, 0.75]), 1e-7, 1e-12)
    means = chart.cell_means(powers).mean(axis=0)
    assert_allclose(means, [law.moment(1), law.moment(2)], 1e-7)


@pytest.mark.parametrize(
    ("build", "h"),
    [
        (stats.cauchy, lambda x: x),
        (lambda: pm.Cauchy.dist(0, 1), lambda x: x),
        (lambda: pm.HalfCauchy.dist(1), lambda x: x),
        (lambda: stats.t(2), lambda x: x**2),
        (lambda: stats.t(3), lambda x: x**3),
        (lambda: stats.lognorm(1), pt.exp),
        (stats.expon, pt.exp),
        (stats.expon, lambda x: 1 / x),
        (stats.norm, lambda x: 1 / (x - 0.3)),
        (stats.norm, pt.log),
        (lambda: stats.geom(0.5), lambda x: 2.0**x),
    ],
)
@pytest.mark.parametrize("cells", [1, 6])
def test_a_mean_that_the_baseline_lacks_is_an_error(build, h, cells):
    with pytest.raises(ValueError, match="no finite mean"):
        Chart.from_distribution(build(), cells).cell_means(h)


def test_a_cauchy_has_bounded_moments():
    chart = Chart.from_distribution(stats.cauchy(), 4)
    assert_allclose(chart.cell_means(pt.arctan)[:, 0], np.pi / 8 * np.array([-3, -1, 1, 3]), 1e-8)


# Discrete baselines, samples and tables


@pytest.mark.parametrize(
    ("build", "law"),
    [
        (lambda: stats.poisson(3.5), stats.poisson(3.5)),
        (lambda: pm.Poisson.dist(3.5), stats.poisson(3.5)),
        (lambda: pm.Binomial.dist(12, 0.3), stats.binom(12, 0.3)),
        (lambda: pm.NegativeBinomial.dist(n=3, p=0.2), stats.nbinom(3, 0.2)),
        (lambda: pm.Bernoulli.dist(0.3), stats.bernoulli(0.3)),
    ],
)
@pytest.mark.parametrize("cells", [4, [0.5, 2, 7]], ids=str)
def test_discrete_cell_means_match_a_direct_sum(build, law, cells):
    chart = Chart.from_distribution(build(), cells)
    values = np.arange(400.0)
    values = values[law.pmf(values) > 0]
    cell, mass = np.searchsorted(edges_of(chart)[1:], values), law.pmf(values)
    assert_array_equal(chart.assign(values), cell)
    assert_allclose(chart.probs, np.bincount(cell, mass), 1e-7)
    expected = np.bincount(cell, mass * values**2) / np.bincount(cell, mass)
    assert_allclose(chart.cell_means(lambda x: x**2)[:, 0], expected, 1e-7)


def test_a_sample_chart_averages_its_weighted_rows():
    rng = np.random.default_rng(1)
    x, weights = rng.lognormal(size=1000), rng.random(1000)
    chart = Chart.from_sample(x, 8, weights)
    cell = chart.assign(x)
    assert_allclose(chart.probs, 1 / 8, atol=0.003)
    assert_allclose(chart.probs, np.bincount(cell, weights) / weights.sum())
    expected = np.bincount(cell, weights * np.log(x)) / np.bincount(cell, weights)
    assert_allclose(chart.cell_means(pt.log)[:, 0], expected)


@pytest.mark.parametrize("cells", [2, 10, 10_000, [-5, -4, 0, 0.5, 1, 50]], ids=str)
def test_ties_share_a_cell_and_no_cell_is_empty(cells):
    x = np.random.default_rng(2).poisson(0.7, 500)
    chart = Chart.from_sample(x, cells)
    assert chart.counts(x).min() > 0
    assert_allclose(chart.counts(x) / 500, chart.probs)
    assert_array_equal(chart.assign([-1e300, 1e300]), [0, len(chart.probs) - 1])


def test_a_sample_in_several_dimensions_has_no_empty_cell():
    x = np.random.default_rng(3).multivariate_normal([0, 0], [[1, 0.99], [0.99, 1]], 900)
    chart = Chart.from_sample(x, [3, 5])
    cell = chart.assign(x)
    assert_array_equal(chart.counts(x), np.full(15, 60))
    assert ((chart.bounds[cell, :, 0] < x) & (x <= chart.bounds[cell, :, 1])).all()
    expected = np.bincount(cell, x.prod(axis=1)) / 60
    assert_allclose(chart.cell_means(lambda x: x[:, 0] * x[:, 1])[:, 0], expected)


def test_a_table_keeps_its_order_and_projects_a_die():
    faces = np.array([6, 1, 2, 5, 4, 3])
    chart = Chart.from_table(faces, np.ones(6))
    assert_array_equal(chart.counts([6, 6, 3]), [2, 0, 0, 0, 0, 1])
    jaynes = np.array([0.054353, 0.078772, 0.114160, 0.165447, 0.239774, 0.347494])
    assert_allclose(chart.project(lambda x: x, 4.5).probs, jaynes[faces - 1], atol=1e-6)


def test_adequacy_names_the_condition_that_fails():
    chart = Chart.from_distribution(stats.norm(), 20)
    assert chart.adequacy(powers, [0.5, 1.25])
    assert Chart.from_table([1, 2, 3], [1, 1, 0]).adequacy(lambda x: x, 1.5).failed == (1,)
    assert chart.with_cells(2).adequacy(powers, [0, 1]).failed == (2,)
    assert chart.adequacy(powers, [3, 10]).failed == (3,)


def test_a_table_of_rows():
    chart = Chart.from_table({"a": [1, 0, 1], "b": [5, 5, 2]}, [0.2, 0.3, 0.5])
    assert_array_equal(chart.assign({"b": [2, 5], "a": [1, 0]}), [2, 1])
    assert_array_equal(chart.cell_means(lambda d: d["a"] * d["b"]), [[5], [0], [2]])
    with pytest.raises(ValueError, match="outside the support"):
        chart.assign({"a": [0], "b": [2]})


def test_independent_coordinates_multiply():
    laws = {"x": stats.norm(), "y": stats.gamma(2.0), "k": stats.bernoulli(0.25)}
    chart = Chart.from_distribution(laws, {"x": 4, "y": [1.0, 3.0], "k": 2})
    normal = normal_means(stats.norm.ppf(np.linspace(0, 1, 5)))
    gamma = gamma_means(np.array([0, 1, 3, np.inf]), 2.0, 1.0)
    means = chart.cell_means(lambda d: d["x"] ** 2 * d["y"] * (1 + d["k"]))[:, 0]
    assert_allclose(means, np.kron(np.kron(normal[:, 1], gamma[:, 0]), [1, 2]), 1e-8)
    assert_array_equal(chart.assign({"k": [1], "y": [2.0], "x": [0.1]}), [2 * 6 + 1 * 2 + 1])
    assert_allclose(chart.probs @ means, 2 * 1.25, 1e-8)


def test_a_curved_function_of_two_coordinates():
    chart = Chart.from_distribution([stats.norm(), stats.norm()], 3)
    edges = stats.norm.ppf(np.linspace(0, 1, 4))
    one, other = (3 * np.exp(b**2 / 2) * np.diff(stats.norm.cdf(edges - b)) for b in (1, -0.5))
    means = chart.cell_means(lambda x: pt.exp(x[:, 0] - 0.5 * x[:, 1]))
    assert_allclose(means[:, 0], np.kron(one, other), 1e-8)


# Parameters


@pytest.mark.parametrize(
    "h",
    [lambda x, b: [x - b, (x - b) ** 2 - 1], lambda x, b: pt.exp(b * x) - 1.2],
    ids=["polynomial", "exponential"],
)
def test_cell_means_are_differentiable_in_the_parameters(h):
    chart = Chart.from_distribution(stats.norm(), 8)
    x = np.random.default_rng(4).normal(0.3, 1, 50)
    with pm.Model() as model:
        b = pm.Normal("b")
        mc.ICLLikelihood("x", h, b, chart=chart, observed=x)

    def direct(value):
        return chart.counts(x) @ mc.project(chart.cell_means(h, value), 0, chart.probs).log_probs

    assert_allclose(log_likelihood(model, b=0.4), direct(0.4), 1e-9)
    slope = interpreted(model, pt.grad(model.observedlogp, model.value_vars[0]))({"b": 0.4})
    assert_allclose(slope, central_differences(direct, 0.4), 1e-5)


def test_a_mean_that_fails_at_some_parameters_is_infeasible_there():
    chart = Chart.from_distribution(stats.expon(), 8)
    with pm.Model() as model:
        b = pm.Normal("b")
        mc.ICLLikelihood("x", lambda x: pt.exp(b * x), target=2, chart=chart, observed=[1.0, 2.0])
    assert_allclose(log_likelihood(model, b=0.5), 2 * np.log(1 / 8), 1e-8)
    assert log_likelihood(model, b=1.05) == -np.inf


# Other cells on one baseline


def several_charts():
    rng = np.random.default_rng(5)
    x = np.column_stack([rng.normal(size=2000), rng.poisson(4, 2000)])
    return [
        (Chart.from_distribution(stats.norm(), [-2.0, 0.5]), x[:, 0]),
        (Chart.from_distribution([stats.t(5), stats.poisson(4)], 3), x),
        (Chart.from_sample(x[:1000, 0], 5), x[:, 0]),
        (Chart.from_sample(x[:1000], 3, rng.random(1000)), x),
    ]


@pytest.mark.parametrize("index", range(4))
def test_a_refinement_is_nested_and_keeps_the_baseline(index):
    chart, x = several_charts()[index]
    fine = chart.refine().refine(3)
    inner, outer = fine.bounds[:, None], chart.bounds[None]
    within = ((inner[..., 0] >= outer[..., 0]) & (inner[..., 1] <= outer[..., 1])).all(axis=2)
    assert_array_equal(within.sum(axis=1), 1)
    assert len(fine.probs) >= 6 * len(chart.probs)
    assert_allclose(fine.probs @ within, chart.probs)
    assert_array_equal(within.argmax(axis=1)[fine.assign(x)], chart.assign(x))


def test_refining_equally_probable_cells_keeps_them_so():
    assert_allclose(Chart.from_distribution(stats.gamma(2), 5).refine(3).probs, np.full(15, 1 / 15))


@pytest.mark.parametrize("index", range(4))
def test_other_cells_keep_the_baselines_mean(index):
    chart, x = several_charts()[index]
    other = chart.with_cells(2)
    assert len(other.probs) == 2**x.ndim
    assert_allclose(*(c.probs @ c.cell_means(lambda x: x**2) for c in (chart, other)), 1e-8)


def test_the_heuristic_follows_the_rate_of_remark_6():
    assert Chart.heuristic_cells(1000) == 10
    assert Chart.heuristic_cells(10_000, dimension=2) ** 2 == 10_000 ** (2 / 4)


def test_a_chart_survives_pickling():
    chart = Chart.from_distribution([stats.norm(), pm.Weibull.dist(2, 1), pm.Poisson.dist(2)], 3)
    copy = pickle.loads(pickle.dumps(chart))
    assert_array_equal(copy.assign([[0.1, 2.0, 1]]), chart.assign([[0.1, 2.0, 1]]))


# Data as people hold it

WHOLE = np.random.default_rng(6).integers(1, 60_000, 200)
FLAGS = WHOLE % 3 == 0
CLEAN = pd.DataFrame({"é x": WHOLE.astype(float), "flag": FLAGS.astype(float)})
FORMS = {
    "int32": lambda: pd.DataFrame({"é x": WHOLE.astype("int32"), "flag": FLAGS}),
    "float32": lambda: CLEAN.astype("float32"),
    "nullable": lambda: CLEAN.astype({"é x": "Int64", "flag": "boolean"}),
    "arrow": lambda: CLEAN.astype("int64[pyarrow]"),
    "polars": lambda: pl.DataFrame({"é x": WHOLE, "flag": FLAGS}),
    "shuffled": lambda: CLEAN.sample(frac=1, random_state=0).set_axis(np.zeros(200)),
    "lists": lambda: {"flag": FLAGS.tolist(), "é x": WHOLE.tolist()},
    "unused columns": lambda: CLEAN.assign(text="a", gap=np.nan, day=pd.Timestamp("2020")),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_table_changes_nothing(form):
    def h(data):
        return data["é x"] ** 2 * data["flag"]

    data, cells = FORMS[form](), {"é x": 4, "flag": 2}
    chart, clean = Chart.from_sample(data, cells), Chart.from_sample(CLEAN, cells)
    assert_array_equal(clean.counts(data), clean.counts(CLEAN))
    assert_allclose(chart.cell_means(h), clean.cell_means(h), 1e-13)


def test_the_layout_of_an_array_changes_nothing():
    x = CLEAN.to_numpy()
    frozen = np.asfortranarray(x)
    frozen.flags.writeable = False
    expected = Chart.from_sample(x, 3).counts(x)
    for data in (frozen, np.repeat(x, 2, axis=0)[::2], x[::-1], x.tolist(), pd.DataFrame(x)):
        assert_array_equal(Chart.from_sample(data, 3).counts(data), expected)


@pytest.mark.parametrize("unit", [1e-8, 1e12])
def test_units_change_no_projection(unit):
    def probs(unit):
        chart = Chart.from_distribution(stats.gamma(2, scale=unit), 10)
        return chart.project(powers, [2.2 * unit, 7 * unit**2]).probs

    assert_allclose(probs(unit), probs(1.0), 1e-8)


def test_row_order_changes_no_cell():
    rng = np.random.default_rng(7)
    for size in range(3, 60):
        x = rng.integers(0, 12, size)
        weights, order = rng.integers(1, 4, size) / 10, rng.permutation(size)
        one, other = (
            Chart.from_sample(x, 4, weights),
            Chart.from_sample(x[order], 4, weights[order]),
        )
        assert_array_equal(one.bounds, other.bounds)


# Bad input

NORMAL = Chart.from_distribution(stats.norm(), 4)
PAIR = Chart.from_sample(CLEAN, 2)
DIE = Chart.from_table([1, 2, 3], [1, 1, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Chart.from_distribution(stats.norm(), 0), "at least 1"),
        (lambda: Chart.from_distribution(stats.norm(), 2.5), "whole number"),
        (lambda: Chart.from_distribution(stats.norm(), [1, 0]), "increasing"),
        (lambda: Chart.from_distribution(stats.norm(), [np.nan]), "missing"),
        (lambda: Chart.from_distribution(stats.norm(), ["0", "1"]), "not numbers"),
        (lambda: Chart.from_distribution(stats.norm(0, -1), 3), "invalid parameters"),
        (lambda: Chart.from_distribution(stats.norm([0, 1]), 3), "array or invalid"),
        (lambda: Chart.from_distribution(stats.gamma, 3), "`baseline`"),
        (lambda: Chart.from_distribution(pm.Normal, 3), "`baseline`"),
        (lambda: Chart.from_distribution(pm.Weibull.dist(-1, 1), 3), "`baseline`"),
        (lambda: Chart.from_distribution(stats.multivariate_normal([0, 0]), 3), "from_sample"),
        (lambda: Chart.from_distribution(pm.Normal.dist(shape=2), 3), "scalar"),
        (lambda: Chart.from_distribution(pm.Normal.dist(pm.Normal.dist()), 3), "fixed"),
        (
            lambda: Chart.from_distribution(pm.Censored.dist(pm.Normal.dist(), 0, None), 4),
            "point mass",
        ),
        (lambda: Chart.from_distribution([], 3), "empty"),
        (lambda: Chart.from_distribution([stats.norm()] * 2, [1, 2, 3]), "2 coordinates"),
        (lambda: Chart.from_distribution({"a": stats.norm()}, {"b": 3}), "names"),
        (lambda: Chart.from_distribution(stats.norm(), 10**9), "limit"),
        (lambda: Chart.from_distribution([stats.norm()] * 8, 100), "limit"),
        (lambda: NORMAL.refine(10**9), "limit"),
        (lambda: NORMAL.refine(1), "`parts`"),
        (lambda: Chart.heuristic_cells(0), "`n`"),
        (lambda: Chart.from_sample([], 3), "no rows"),
        (lambda: Chart.from_sample([1, np.nan], 3), "`sample` has missing"),
        (lambda: Chart.from_sample([1, 2], 2, [1, -1]), "negative"),
        (lambda: Chart.from_sample([1, 2], 2, [1]), "`weights` must have shape"),
        (lambda: Chart.from_sample(CLEAN, 2, CLEAN["flag"][::-1]), "index"),
        (lambda: Chart.from_sample(CLEAN[["flag", "flag"]], 2), "several columns"),
        (lambda: Chart.from_table([1, 1], [1, 1]), "more than once"),
        (lambda: Chart.from_table([1, 2], [1]), "`probs` must have shape"),
        (lambda: DIE.assign([1.5]), "outside the support"),
        (lambda: DIE.assign([3]), "probability zero"),
        (lambda: DIE.with_cells(2), "one cell for each value"),
        (lambda: DIE.refine(), "one cell for each value"),
        (lambda: Chart.from_distribution(stats.expon(), 3).assign([-1]), "outside the support"),
        (lambda: Chart.from_distribution(stats.poisson(2), 3).assign([0.5]), "outside"),
        (lambda: NORMAL.counts([np.inf]), "infinite"),
        (lambda: NORMAL.counts(np.ma.masked_equal([1, 2], 2)), "missing"),
        (lambda: NORMAL.counts(pd.array([1, pd.NA])), "missing"),
        (lambda: NORMAL.counts(["1.5"]), "not numbers"),
        (lambda: NORMAL.counts(np.ones((3, 2))), "2 values per row"),
        (lambda: PAIR.counts(CLEAN.rename(columns={"flag": "flags"})), "Did you mean 'flags'"),
        (lambda: NORMAL.cell_means(lambda x: x.mean()), "do not average"),
        (lambda: NORMAL.cell_means(lambda x: x - x.mean()), "mixes rows"),
        (lambda: NORMAL.project(lambda x: x, 5), "convex hull"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
