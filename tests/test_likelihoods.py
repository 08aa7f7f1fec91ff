import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from models import section_8
from pymc.model.fgraph import clone_model
from pymc.model.transform.optimization import freeze_dims_and_data
from pytensor.graph.traversal import ancestors
from scipy import stats
from support import (
    central_differences,
    dual_solution,
    interpreted,
    log_likelihood,
    normal_cell_means,
    posterior_at,
    uncompiled,
)

import pymc_momcond as mc

X = np.random.default_rng(0).normal(0.2, 1, 80)
CHART = mc.Chart.from_distribution(stats.norm(), cells=20)
both = pytest.mark.parametrize("chart", [None, CHART], ids=["betel", "icl"])


def expected_terms(x, mu, chart):
    target = [mu, mu**2 + 1]
    if chart is None:
        return dual_solution(np.column_stack([x, x**2]) - target)
    edges, means = normal_cell_means(20)
    return dual_solution(means - target)[np.searchsorted(edges, x)]


@both
@pytest.mark.parametrize("temperature", [1, 4])
def test_logp_is_the_tempered_sum_of_log_weights(chart, temperature):
    model = section_8(X, chart, temperature=temperature)
    expected = expected_terms(X, 0.3, chart).sum() / temperature
    assert log_likelihood(model, mu=0.3) == pytest.approx(expected, rel=1e-9)
    assert log_likelihood(model, mu=5) == -np.inf
    assert not model.potentials


@both
def test_gradient_and_hessian_match_finite_differences(chart):
    model = section_8(X, chart)
    found = interpreted(model, [model.dlogp(), model.d2logp(negate_output=False)])({"mu": 0.3})

    def slope(mu):
        return central_differences(lambda m: expected_terms(X, m, chart).sum() - m**2 / 2, mu, 1e-4)

    assert found[0][0] == pytest.approx(slope(0.3), rel=1e-5)
    assert found[1][0, 0] == pytest.approx(central_differences(slope, 0.3, 1e-3), rel=1e-4)


@pytest.mark.parametrize("x", [X, X.round(1)], ids=["distinct", "tied"])
def test_icl_on_the_empirical_support_is_betel(x):
    values, counts = np.unique(x, return_counts=True)
    betel = log_likelihood(section_8(x), mu=0.3)
    for chart in (mc.Chart.from_table(values, counts), mc.Chart.from_sample(x, len(x))):
        icl = log_likelihood(section_8(x, chart), mu=0.3)
        assert icl == pytest.approx(betel + counts @ np.log(counts), rel=1e-10)


def test_counts_stand_in_for_observations():
    model = section_8(None, CHART, counts=CHART.counts(X))
    assert log_likelihood(model, mu=0.3) == pytest.approx(expected_terms(X, 0.3, CHART).sum())
    assert log_likelihood(model, mu=5) == -np.inf


@pytest.mark.parametrize("mutable", [False, True])
def test_icl_gradient_touches_no_array_as_long_as_the_data(mutable):
    model = freeze_dims_and_data(section_8(np.tile(X, 50), CHART, mutable=mutable))
    function = model.logp_dlogp_function(ravel_inputs=True, mode="FAST_COMPILE")
    outputs = function._pytensor_function.maker.fgraph.outputs
    assert max(np.size(getattr(variable, "data", 0)) for variable in ancestors(outputs)) < 4000


@both
def test_set_data_with_another_number_of_rows(chart):
    model = section_8(X, chart, mutable=True)
    pm.set_data({"sample": X[:50] - 0.1}, model=model)
    expected = expected_terms(X[:50] - 0.1, 0.3, chart).sum()
    assert log_likelihood(model, mu=0.3) == pytest.approx(expected)
    pm.set_data({"sample": np.append(X, np.inf)}, model=model)
    with pytest.raises(ValueError, match="infinite"):
        model.logp()


@both
@pytest.mark.parametrize(
    "copy", [clone_model, freeze_dims_and_data, lambda m: cloudpickle.loads(cloudpickle.dumps(m))]
)
def test_a_copied_model_has_the_same_logp(chart, copy):
    model = copy(section_8(X, chart, mutable=True))
    assert log_likelihood(model, mu=0.3) == pytest.approx(expected_terms(X, 0.3, chart).sum())


@both
def test_do_fixes_a_parameter(chart):
    model = pm.do(section_8(X, chart), {"mu": 0.3})
    assert log_likelihood(model) == pytest.approx(expected_terms(X, 0.3, chart).sum())


def test_observe_scores_new_values_under_icl_and_is_refused_by_betel():
    icl, betel = (pm.observe(section_8(X, chart), {"x": -X}) for chart in (CHART, None))
    assert log_likelihood(icl, mu=0.3) == pytest.approx(expected_terms(-X, 0.3, CHART).sum())
    with pytest.raises(ValueError, match=r"pm\.set_data"):
        betel.logp()


def test_closures_hierarchical_priors_nesting_and_several_likelihoods():
    with pm.Model() as model:
        scale = pm.HalfNormal("scale")
        mu = pm.Normal("mu", 0, scale)
        mc.BETELLikelihood("first", lambda x: [x - mu, (x - mu) ** 2 - scale**2], observed=X)
        with pm.Model("inner"):
            mc.ICLLikelihood("x", lambda x: [x - mu, (x - mu) ** 2 - 1], chart=CHART, observed=X)
        pm.Normal("ordinary", mu, observed=[0.5])
    expected = sum(expected_terms(X, 0.3, chart).sum() for chart in (None, CHART))
    expected += stats.norm.logpdf(0.5, 0.3)
    assert log_likelihood(model, mu=0.3, scale_log__=0) == pytest.approx(expected)


def test_moments_that_overflow_or_are_nan_give_minus_infinity():
    with pm.Model() as model:
        a = pm.Normal("a")
        mc.BETELLikelihood("x", lambda x: pt.exp(a * x) - pt.sqrt(a), observed=X)
    with np.errstate(all="ignore"):
        assert log_likelihood(model, a=1e4) == log_likelihood(model, a=-1) == -np.inf


@both
def test_float32_models_keep_the_projection_in_float64(chart):
    with pytensor.config.change_flags(floatX="float32"):
        model = section_8(X, chart)
        found = interpreted(model, model.observedlogp)({"mu": np.float32(0.25)})
    assert found == pytest.approx(expected_terms(X, 0.25, chart).sum(), rel=1e-6)


@both
def test_pointwise_log_likelihood_is_labelled_and_feeds_loo(chart):
    likelihood = mc.BETELLikelihood if chart is None else mc.ICLLikelihood
    options = {} if chart is None else {"chart": chart}
    with pm.Model(coords={"person": [f"p{i}" for i in range(len(X))]}):
        mu = pm.Normal("mu")
        likelihood(
            "x",
            lambda data: [data["x"], data["x"] ** 2],
            target=[mu, mu**2 + 1],
            observed=pd.DataFrame({"x": X}),
            dims="person",
            **options,
        )
        draws = np.random.default_rng(0).normal(X.mean(), 0.05, 400)
        idata = pm.compute_log_likelihood(posterior_at(mu=draws), progressbar=False, **uncompiled())
    terms = idata["log_likelihood"]["x"]
    assert terms.dims == ("chain", "draw", "person")
    np.testing.assert_allclose(terms[0, 7], expected_terms(X, draws[7], chart))
    assert len(az.loo(idata, pointwise=True).pareto_k) == len(X)


@both
def test_predictive_draws_meet_the_moments_and_are_nan_where_infeasible(chart):
    with section_8(X, chart):
        idata = posterior_at(mu=[0.5] * 300 + [9])
        draws = pm.sample_posterior_predictive(idata, random_seed=0, progressbar=False)
    *feasible, infeasible = draws["posterior_predictive"]["x"].values[0]
    assert np.isnan(infeasible).all()
    assert np.mean(feasible) == pytest.approx(0.5, abs=0.025)
    assert np.var(feasible) == pytest.approx(1, abs=0.04)
    assert np.isin(feasible, X).all() == (chart is None)


def test_predictive_draws_are_whole_rows_labelled_by_column():
    frame = pd.DataFrame({"note": "text", "a": X, "b": 3 * X + 1})
    with pm.Model():
        mu = pm.Normal("mu", 0, 0.1)
        mc.BETELLikelihood("rows", lambda data: data["b"] - data["a"] - 1 - mu, observed=frame)
        draws = pm.sample_prior_predictive(5, random_seed=0, **uncompiled())["prior_predictive"][
            "rows"
        ]
    np.testing.assert_allclose(draws.sel(rows_column="b"), 3 * draws.sel(rows_column="a") + 1)


def test_predictive_draws_from_counts_are_counts():
    die = mc.Chart.from_table(range(1, 7), np.ones(6))
    with pm.Model():
        mean = pm.Normal("mean", 4.5, 1e-9)
        mc.ICLLikelihood("rolls", lambda x: x, target=mean, chart=die, counts=[1000] * 6)
        draws = pm.sample_prior_predictive(20, random_seed=0, **uncompiled())["prior_predictive"][
            "rolls"
        ]
    assert (draws.values.sum(axis=-1) == 6000).all()
    # Jaynes's die.
    expected = [0.054353, 0.078772, 0.114160, 0.165447, 0.239774, 0.347494]
    np.testing.assert_allclose(draws.values[0].mean(axis=0) / 6000, expected, atol=0.005)


@both
def test_graphviz_shows_the_parameter_as_a_parent(chart):
    source = pm.model_to_graphviz(section_8(X, chart)).source
    assert "mu -> x" in source
    assert ("BETEL" if chart is None else "ICL") in source


@both
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 0}, "`temperature` must be one positive"),
        ({"temperature": np.nan}, "`temperature` has missing"),
        ({"dims": ("a", "b")}, "`dims` has 2 names"),
    ],
)
def test_bad_options_are_named(chart, options, message):
    with pytest.raises(ValueError, match=message):
        section_8(X, chart, **options)


def test_a_target_of_the_wrong_length_is_named():
    with pm.Model(), pytest.raises(ValueError, match=r"`target` has shape \(3,\), but there are 2"):
        mc.BETELLikelihood("x", lambda x: [x, x**2], target=[0, 1, 2], observed=X)


@pytest.mark.parametrize(
    ("chart", "message"),
    [
        (mc.Chart.from_distribution(stats.expon(), 5), "outside the support"),
        (mc.Chart.from_table([0, 1, 2], [1, 1, 1]), "outside the support"),
        (mc.Chart.from_table([-1, 0, 1, 2], [0, 1, 1, 1]), "probability zero"),
    ],
)
def test_an_observation_that_the_baseline_rules_out_is_named(chart, message):
    with pytest.raises(ValueError, match=f"`observed` has values.*{message}"):
        section_8([0, 1, 2, -1], chart)


@pytest.mark.parametrize("counts", [[0.5] * 20, [-1] + [1] * 19, [0] * 20, [1] * 19])
def test_bad_counts_are_named(counts):
    with pytest.raises(ValueError, match="`counts`"):
        section_8(None, CHART, counts=counts)


def test_an_unknown_argument_is_named_beside_the_known_ones():
    with pm.Model(), pytest.raises(TypeError, match=r"no argument \['cluster'\].*'groups'"):
        mc.BETELLikelihood("x", lambda x: x, observed=X, cluster=X > 0)
