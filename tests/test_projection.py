import json
from pathlib import Path

import fuzz
import jax
import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import dual_solution, is_inside_hull, log_likelihood

import pymc_momcond as mc
from pymc_momcond.ops import jax_newton

jax.config.update("jax_enable_x64", True)

# Each case names the independent solver or the argument that gave its answer.
CASES = json.loads((Path(__file__).parent / "tilt_cases.json").read_text())
seeds = st.integers(0, 2**32)


def through_project(values):
    try:
        return mc.project(values).log_probs.sum()
    except mc.InfeasibleError:
        return -np.inf


def through_logp(values):
    with pm.Model() as model:
        mc.BETELLikelihood("g", lambda g: g, target=pm.Normal("shift"), observed=values)
    return log_likelihood(model, shift=0)


def through_jax(values):
    values = np.reshape(values, (len(values), -1)).astype(float)
    return float(jax_newton.solve(values.T, np.zeros(len(values)))[0].sum())


def feasible_problem(seed):
    rng = np.random.default_rng(seed)
    rows, count = rng.integers(8, 60), rng.integers(1, 6)
    values = rng.standard_t(4, (rows, count))
    return values - rng.dirichlet(np.full(rows, 3.0)) @ values, rng


@pytest.mark.parametrize("solve", [through_project, through_logp, through_jax])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_case(case, solve):
    expected = -np.inf if case["sum_log_p"] is None else case["sum_log_p"]
    assert solve(np.array(case["g"])) == pytest.approx(expected, rel=1e-9)


@given(seeds)
def test_weights_sum_to_one_meet_the_moments_and_match_scipy(seed):
    values, rng = feasible_problem(seed)
    baseline, target = rng.uniform(0.2, 1, len(values)), rng.normal(size=values.shape[1])
    projection = mc.project(values + target, target, baseline)
    assert projection.probs.sum() == pytest.approx(1, abs=1e-12)
    np.testing.assert_allclose(projection.probs @ values, 0, atol=1e-11)
    np.testing.assert_allclose(projection.log_probs, dual_solution(values, baseline), atol=1e-7)
    tilted = baseline * np.exp(values @ projection.multiplier)
    np.testing.assert_allclose(projection.probs, tilted / tilted.sum(), rtol=1e-9)


@given(seeds)
def test_row_order_units_linear_maps_and_redundant_moments_change_nothing(seed):
    values, rng = feasible_problem(seed)
    rows, count = values.shape
    order = rng.permutation(rows)
    mixed = values @ rng.normal(size=(count, count + rng.integers(3)))
    mixed = np.column_stack([mixed * 10 ** rng.uniform(-8, 12, mixed.shape[1]), np.zeros(rows)])
    np.testing.assert_allclose(
        mc.project(mixed[order]).probs, mc.project(values).probs[order], rtol=1e-7
    )


# Small integers put the target on a face of the hull in about one case in five.
@pytest.mark.parametrize("solve", [through_project, through_jax])
@given(arrays(np.int8, st.sampled_from([(4, 1), (6, 2), (9, 3)]), elements=st.integers(-2, 2)))
def test_feasibility_agrees_with_a_linear_program(solve, values):
    assert np.isfinite(solve(values)) == is_inside_hull(values)


def test_a_dummy_whose_residuals_share_a_sign_is_infeasible():
    residuals = np.random.default_rng(0).normal(size=200)
    dummy = residuals > 1.5
    with pytest.raises(mc.InfeasibleError, match="moment 1 cannot be met"):
        mc.project(np.column_stack([residuals, residuals * dummy]))


def test_contradictory_copies_of_a_moment_are_infeasible():
    x = np.random.default_rng(0).normal(size=50)
    with pytest.raises(mc.InfeasibleError, match="moment 0, moment 1 cannot be met together"):
        mc.project(np.column_stack([x, x]), [0, 0.1])


def test_a_row_of_baseline_zero_keeps_probability_zero():
    projection = mc.project([-1, 1, 7], baseline=[1, 3, 0])
    np.testing.assert_allclose(projection.probs, [0.5, 0.5, 0])
    assert projection.divergence == pytest.approx(0.5 * np.log(2) + 0.5 * np.log(2 / 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, np.nan],), "`values` has missing"),
        (([1, np.inf],), "`values` has infinite"),
        (([],), "`values` must be"),
        (([-1, 1], [0, 0]), "`target` has shape"),
        (([-1, 1], 0, [1, -1]), "`baseline` has negative"),
        (([-1, 1], 0, [1]), "`baseline` must have shape"),
        (([[1, 2], [3, 1]],), "too few rows"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        mc.project(*arguments)


# With the two seeds on which a face test blind to collinearity refused a feasible target.
@pytest.mark.parametrize("seeds", [range(120), [10887, 33009]], ids=["a slice", "collinear"])
def test_hard_cases_agree_with_a_linear_program_and_exact_arithmetic(seeds):
    for seed in seeds:
        _, outcome, error = fuzz.check(seed, precisely=True)
        assert outcome == "feasible" or outcome.startswith("infeasible"), seed
        assert error < 1e-9, seed
