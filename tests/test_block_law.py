"""The block law against enumeration, closed forms, integer counting and reference figures."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import optimize, special, stats

import pymc_momcond as mc

DIE = np.arange(1.0, 7.0)
TWO_MOMENTS = np.column_stack([DIE, DIE**2])
GENERIC = np.array([[0.3, 1.1], [math.sqrt(2), -0.4], [-math.pi / 4, 0.2], [math.e / 9, -1.3]])


def enumerated(values, target, baseline, n, m, window=0.0):
    """Equation 7 over every sequence: the table of blocks, and the event's probability."""
    values = np.reshape(values, (len(values), -1))
    baseline = np.ones(len(values)) if baseline is None else np.asarray(baseline, float)
    sequences = np.indices((len(values),) * n).reshape(n, -1).T
    inside = np.linalg.norm(values[sequences].mean(axis=1) - target, axis=1) <= window + 1e-9
    joint = inside * (baseline / baseline.sum())[sequences].prod(axis=1)
    blocks = joint.reshape((len(values),) * m + (-1,)).sum(axis=-1)
    return blocks / (joint.sum() or 1), joint.sum()


def distance_from_product(table, probs):
    product = math.prod(np.ix_(*[probs] * table.ndim))
    return np.abs(table - product).sum() / 2


def log_die_ways(n, totals):
    """The log number of ways that n dice add up to one of the totals, in exact integers."""
    ways = [1]  # Miller's recurrence for the coefficients of a polynomial's power
    for k in range(1, 5 * n + 1):
        ways.append(sum((i * n - k + i) * ways[k - i] for i in range(1, min(k, 5) + 1)) // k)
    return math.log(sum(ways[total - n] for total in totals if total <= 6 * n))


def assert_matches_enumeration(values, target, baseline, n, m, window):
    table, event = enumerated(values, target, baseline, n, m, window)
    projection = mc.project(values, target, baseline)
    if not event:
        with pytest.raises(mc.InfeasibleError, match="event is empty"):
            projection.block_law(n, m, window)
        return
    law = projection.block_law(n, m, window)
    assert law.exact
    np.testing.assert_allclose(law.probs, table, rtol=1e-9)
    blocks = np.moveaxis(np.indices(table.shape), 0, -1)
    np.testing.assert_allclose(np.exp(law.log_prob(blocks)), table, rtol=1e-9)
    assert law.total_variation == pytest.approx(distance_from_product(table, projection.probs))
    assert law.log_event_probability == pytest.approx(math.log(event), abs=1e-9)
    assert (table[tuple(law.sample(200, random_seed=0).T)] > 0).all()


@pytest.mark.parametrize(
    ("values", "target", "baseline", "n", "m", "window"),
    [
        (DIE, 4.5, None, 6, 2, 0),
        (DIE, 4.5, None, 4, 4, 0),
        (DIE, 4.0, None, 1, 1, 0),
        (DIE, 4.5, None, 5, 3, 0.1),  # both edges of the window are possible means
        (DIE, 4.5, None, 5, 2, 0.7),
        (DIE, 5.9, None, 5, 2, 0.1),  # the window reaches the edge of the hull
        (DIE, 6 - 1e-9, None, 5, 2, 1e-6),  # and holds nothing else
        (DIE, 4.5, None, 3, 2, 100),
        (DIE, 4.5, [1, 0, 2, 3, 0, 1], 6, 2, 0),
        ([0, 1, 1, 2, 0], 1.2, [5, 1, 2, 3, 4], 5, 3, 0),  # cells that share a value
        ([0, 1, 2], 1, [1, 1e-30, 1], 5, 2, 0),  # parity needs the rare cell
        ([0, 3, 5], 7 / 3, None, 3, 1, 0),  # on the lattice, but no sum of three
        ([0, 3, 5], 8 / 3, None, 3, 1, 0),
        ([2, 2, 2], 2, [1, 2, 3], 4, 2, 0),
        (TWO_MOMENTS, [4, 18], None, 6, 2, 0),
        (TWO_MOMENTS, [4, 18], None, 5, 2, 0),
        (TWO_MOMENTS, [4, 18], None, 6, 2, 1.3),
        (np.column_stack([DIE, 3 - 2 * DIE]), [4.5, -6], None, 5, 2, 0.5),
        (np.column_stack([DIE, DIE**2, DIE**3]), [3.5, 91 / 6, 73.5], None, 6, 3, 0),
        (GENERIC[:3], GENERIC[[0, 0, 1, 2]].mean(axis=0), None, 4, 2, 0),  # a simplex
    ],
)
def test_exact_law_matches_enumeration(values, target, baseline, n, m, window):
    assert_matches_enumeration(values, target, baseline, n, m, window)


@pytest.mark.parametrize("seed", range(40))
def test_random_lattices_in_mixed_moments_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    count, n = rng.integers(1, 4), int(rng.integers(2, 6))
    points = rng.integers(-3, 4, (5, count))
    mixing = np.eye(count) + 0.4 * rng.normal(size=(count, count))
    values = points @ mixing + 100 * rng.normal(size=count)
    exact = seed % 2
    weights = np.ones(5) if exact else rng.uniform(0.1, 1, 5)
    n, window = (5, 0) if exact else (n, rng.uniform(0, 1.5))
    target = weights @ values / weights.sum()
    assert_matches_enumeration(values, target, rng.uniform(0.01, 1, 5), n, 2, window)


# By exact convolution, computed independently of this package.
@pytest.mark.parametrize(
    ("n", "m", "distance"),
    [
        (10, 1, 0.0225291),
        (10, 2, 0.0513588),
        (100, 1, 0.00217694),
        (100, 2, 0.00469787),
        (1000, 1, 0.000216938),
        (1000, 2, 0.000465848),
    ],
)
def test_die_has_the_reference_distance_from_the_product_law(n, m, distance):
    law = mc.project(DIE, 4.5).block_law(n, m)
    assert law.total_variation == pytest.approx(distance, rel=3e-6)
    assert law.total_variation_se == 0


@pytest.mark.parametrize(
    ("scale", "offset"),
    [(0.1, 0), (1e-120, 0), (1e120, 0), (-math.pi, math.e), (1 / 3, 1e6), (1, 1e12), (60, 1.7e9)],
)
@pytest.mark.parametrize("window", [0, 0.02])
def test_units_offsets_and_row_order_change_nothing(scale, offset, window):
    order = [3, 0, 5, 1, 4, 2]
    plain = mc.project(DIE, 4.5).block_law(100, 1, window)
    projection = mc.project(scale * DIE[order] + offset, scale * 4.5 + offset)
    law = projection.block_law(100, 1, abs(scale) * window)
    np.testing.assert_allclose(law.probs, plain.probs[order], rtol=1e-8)


def test_exact_conditioning_is_invariant_to_mixing_the_moments():
    plain = mc.project(TWO_MOMENTS, [4, 18]).block_law(300, 2)
    mixing = np.array([[1e-6 * math.sqrt(2), 1e7], [1e-6, -1e7 * math.pi]])
    mixed = mc.project(TWO_MOMENTS @ mixing, np.array([4, 18]) @ mixing)
    years = mc.project(np.column_stack([DIE + 2000, (DIE + 2000) ** 2]), [2004, 2004**2 + 2])
    for projection in (mixed, years):
        np.testing.assert_allclose(projection.block_law(300, 2).probs, plain.probs, rtol=1e-7)


@pytest.mark.parametrize("n", [50, 5000, 10_000_000])
def test_a_conditioned_coin_is_hypergeometric_whatever_its_bias(n):
    heads, m = 9 * n // 10, 20
    projection = mc.project([0, 1], 0.9, [0.999, 0.001])
    law, counts = projection.block_law(n, m), np.arange(m + 1)
    exact = [
        float(Fraction(math.perm(heads, c) * math.perm(n - heads, m - c), math.perm(n, m)))
        for c in range(m + 1)
    ]
    blocks = np.arange(m) < counts[:, None]
    np.testing.assert_allclose(np.exp(law.log_prob(blocks)), exact, rtol=1e-8)
    distance = np.abs(special.comb(m, counts) * exact - stats.binom.pmf(counts, m, 0.9)).sum() / 2
    assert law.total_variation == pytest.approx(distance, rel=1e-6)
    assert law.log_event_probability == pytest.approx(stats.binom.logpmf(heads, n, 0.001))
    assert law.total_variation <= projection.collision_bound(n, m)


def test_two_large_independent_margins_give_a_product_of_hypergeometrics():
    n, values = 20_000, [[0, 0], [0, 1], [1, 0], [1, 1]]
    law = mc.project(values, [0.9, 0.25]).block_law(n, 2)
    first, second = (
        (np.outer(counts, counts) - np.diag(counts)) / (n * (n - 1))
        for counts in ([2000, 18_000], [15_000, 5000])
    )
    assert law.exact
    np.testing.assert_allclose(law.probs, np.kron(first, second), rtol=1e-10)


@pytest.mark.parametrize("steps", [0, 4])
def test_blocks_far_in_the_tail_keep_their_digits(steps):
    n, m, total = 2500, 750, 11_250
    law = mc.project(DIE, 4.5).block_law(n, m, steps / n)
    # After 750 ones the rest must be all sixes, or nearly so.
    blocks = np.repeat([[0], [1], [5]], m, axis=1)
    totals = np.arange(total - steps, total + steps + 1)
    whole = log_die_ways(n, totals.tolist())
    exact = [log_die_ways(n - m, (totals - face * m).tolist()) - whole for face in (1, 2, 6)]
    np.testing.assert_allclose(law.log_prob(blocks), exact, rtol=1e-11)
    assert law.log_event_probability == pytest.approx(whole - n * math.log(6), rel=1e-11)


@pytest.mark.parametrize("window", [0, 0.001])
def test_a_block_that_the_rest_cannot_make_up_for_is_impossible(window):
    law = mc.project(DIE, 4.5).block_law(2500, 751, window)
    assert law.log_prob([0] * 751) == -np.inf


def test_a_block_of_half_the_ensemble_stays_apart_from_the_product_law():
    # The block's sum is nearly normal, with half the variance that it has under independence.
    crossing = math.sqrt(math.log(2))
    limit = 2 * (stats.norm.cdf(crossing * math.sqrt(2)) - stats.norm.cdf(crossing))
    law = mc.project(DIE, 4.5).block_law(1_000_000, 500_000)
    assert law.total_variation == pytest.approx(limit, abs=1e-6)


@pytest.mark.parametrize("method", ["exact", "sample"])
def test_draws_follow_the_law_and_their_seed(method):
    values, baseline = [0, 1, 5, 1, 3], [3, 1, 0, 2, 1]
    table, _ = enumerated(values, 1.5, baseline, 6, 3, 0.2)
    law = mc.project(values, 1.5, baseline).block_law(6, 3, 0.2, method=method, random_seed=0)
    draws = law.sample(20_000, random_seed=1)
    counts = np.bincount(np.ravel_multi_index(draws.T, table.shape), minlength=table.size)
    possible = table.ravel() > 0
    assert not counts[~possible].any()
    assert stats.chisquare(counts[possible], 20_000 * table.ravel()[possible]).pvalue > 0.001
    np.testing.assert_array_equal(draws, law.sample(20_000, random_seed=1))


@pytest.mark.parametrize(
    ("values", "target", "n"), [(DIE, 4.5, 30_002), (TWO_MOMENTS, [4, 18], 201)]
)
def test_draws_of_the_whole_ensemble_meet_the_moments(values, target, n):
    draws = mc.project(values, target).block_law(n, n).sample(10, random_seed=0)
    np.testing.assert_allclose(values[draws].mean(axis=1) - target, 0, atol=1e-12)


def test_sampled_law_is_within_its_errors_of_enumeration():
    target, baseline = [0.5, -0.2], [4, 1, 3, 2]
    table, event = enumerated(GENERIC, target, baseline, 8, 2, 0.25)
    projection = mc.project(GENERIC, target, baseline)
    law = projection.block_law(8, 2, 0.25, random_seed=0)
    assert not law.exact
    assert 1000 < law.effective_sample_size < 100_000
    assert law.probs.sum() == pytest.approx(1)
    assert (np.abs(law.probs - table) <= 4 * law.probs_se).all()
    assert law.probs_se.max() < 0.002
    assert law.log_prob([1, 3]) == pytest.approx(math.log(law.probs[1, 3]))
    assert law.log_prob_se([1, 3]) == pytest.approx(law.probs_se[1, 3] / law.probs[1, 3])
    assert abs(law.log_event_probability - math.log(event)) < 4 * law.log_event_probability_se
    distance = distance_from_product(table, projection.probs)
    assert abs(law.total_variation - distance) < 4 * law.total_variation_se


@pytest.mark.parametrize(("n", "window", "widest"), [(50, 0.3, 1.5), (1000, 0.002, 2.5)])
def test_standard_errors_match_the_errors_over_seeds(n, window, widest):
    """At the larger size, noise is most of the estimated distance, and its error must say so."""
    projection = mc.project(DIE, 4.5)
    exact = projection.block_law(n, 1, window)
    laws = [
        projection.block_law(n, 1, window, method="sample", proposals=10_000, random_seed=seed)
        for seed in range(100)
    ]
    for name, limit in [
        ("probs", 1.3),
        ("log_event_probability", 1.3),
        ("total_variation", widest),
    ]:
        errors = np.array([getattr(law, name) - getattr(exact, name) for law in laws])
        stated = np.mean([getattr(law, f"{name}_se") for law in laws])
        assert 0.75 < stated / np.sqrt(np.mean(errors**2)) < limit


@pytest.mark.parametrize("window", [1e-4, 0.3, 2.0, 50.0])
def test_slab_minimiser_solves_the_dual_of_remark_4(window):
    shifted = TWO_MOMENTS - [4.8, 24]

    def dual(multiplier):
        return special.logsumexp(shifted @ multiplier) + window * np.linalg.norm(multiplier)

    options = {"xatol": 1e-11, "fatol": 1e-15, "maxiter": 5000}
    best = optimize.minimize(dual, [1, 1], method="Nelder-Mead", options=options).x
    law = mc.project(TWO_MOMENTS, [4.8, 24]).block_law(10, 1, window)
    np.testing.assert_allclose(law.slab_minimiser, special.softmax(shifted @ best), atol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_slab_minimiser_is_optimal_on_lopsided_charts(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 6, (7, 2)) * [1, 100]
    baseline, window = rng.dirichlet(np.full(7, 0.1)) + 1e-20, 10 ** rng.uniform(-1, 1)
    offsets = values - values.mean(axis=0)
    probs = mc.project(offsets, 0, baseline).block_law(7, 1, window).slab_minimiser
    # Karush-Kuhn-Tucker: the mean is on the sphere, and the tilt points straight back from it.
    mean = probs @ offsets
    design = np.column_stack([np.ones(7), offsets])
    multiplier = np.linalg.lstsq(design, np.log(probs / baseline))[0][1:]
    np.testing.assert_allclose(
        mean / window, -multiplier / np.linalg.norm(multiplier), rtol=0, atol=1e-6
    )


def test_a_lattice_too_large_to_convolve_is_sampled_or_refused():
    projection = mc.project(TWO_MOMENTS, [4, 18])
    assert not projection.block_law(10**6, 1, 10, proposals=1000, random_seed=0).exact
    with pytest.raises(ValueError, match="past the limit of 20,000,000"):
        projection.block_law(10**6, 1, method="exact")


@pytest.mark.parametrize(("n", "window"), [(11, 0), (11, 0.04), (100_001, 0)])
def test_an_empty_event_is_an_error(n, window):
    with pytest.raises(mc.InfeasibleError, match="event is empty:"):
        mc.project(DIE, 4.5).block_law(n, 1, window)


def test_an_event_that_the_fft_cannot_resolve_is_not_called_empty_for_certain():
    with pytest.raises((mc.InfeasibleError, mc.ConvergenceError), match="too rare for float64"):
        mc.project([0, 1, 2], 1, [1, 1e-30, 1]).block_law(100_001, 1)


def test_sampling_says_when_it_has_too_little_to_go_on():
    projection = mc.project(GENERIC, [0.5, -0.2])
    with pytest.raises(ValueError, match="empty or too rare"):
        projection.block_law(3, 1, 1e-4, random_seed=0)
    with pytest.warns(mc.MomentWarning, match="effective sample"):
        projection.block_law(100, 1, 0.01, proposals=5000, random_seed=0)
    with pytest.warns(mc.MomentWarning, match="Too few sampled types"):
        projection.block_law(100, 50, 0.1, random_seed=0).log_prob([2] * 50)


@pytest.mark.parametrize(
    ("values", "target", "arguments", "message"),
    [
        (GENERIC, [0.5, -0.2], {}, "no lattice"),
        (GENERIC, [0.5, -0.2], {"window": 0.1, "method": "exact"}, "no lattice"),
        (DIE + 1e12, 1e12 + 4.5, {"n": 10_000}, "common offset"),
        ([1, 2, 3, 1e15], 2.2, {"window": 0.1}, "outliers"),
        (DIE, 6, {"window": 0.5}, "convex hull"),
        (DIE, 4.5, {"m": 11}, "at most `n`"),
        (DIE, 4.5, {"m": 0}, "`m` must be finite and positive"),
        (DIE, 4.5, {"n": 10.5}, "whole number"),
        (DIE, 4.5, {"n": 10**8}, "past the limit"),
        (DIE, 4.5, {"window": -1}, "`window` must be"),
        (DIE, 4.5, {"window": np.nan}, "`window` must be"),
        (DIE, 4.5, {"method": "fft"}, "`method` must be"),
        (DIE, 4.5, {"method": "sample", "proposals": 10**8}, "Lower `proposals`"),
    ],
)
def test_unanswerable_requests_are_refused(values, target, arguments, message):
    with pytest.raises(ValueError, match=message):
        mc.project(values, target).block_law(**{"n": 10, "m": 1, **arguments})


def test_bad_blocks_and_oversized_results_are_refused():
    projection = mc.project(DIE, 4.5)
    law = projection.block_law(100, 2)
    for blocks, message in [([1, 6], "from 0 to 5"), ([-1, 0], "from 0 to 5"), ([1], "last axis")]:
        with pytest.raises(ValueError, match=message):
            law.log_prob(blocks)
    with pytest.raises(ValueError, match="past the limit"):
        law.sample(10**9)
    with pytest.raises(ValueError, match="Use `log_prob`"):
        _ = projection.block_law(100, 50).probs
    with pytest.raises(ValueError, match="Too many distinct blocks"):
        _ = projection.block_law(200, 100, method="sample", random_seed=0).total_variation


def test_localization_has_the_covariance_of_the_conditioned_types():
    # The pair law gives the exact second moments of the counts.
    n, projection = 10_000, mc.project(DIE, 4.5)
    pair = projection.block_law(n, 2).probs
    single = pair.sum(axis=0)
    exact = ((n - 1) * pair + np.diag(single)) / n - np.outer(single, single)
    np.testing.assert_allclose(n * projection.localization(n).covariance, n * exact, atol=3e-5)


def test_gaussian_mixture_matches_quadrature_over_the_tangent_space():
    n, projection = 200, mc.project([0, 1, 2, 5], 2.5)
    nodes, weights = special.roots_hermitenorm(5)
    root = projection.tangent_basis @ np.linalg.cholesky(np.linalg.inv(projection.reduced_hessian))
    mixture = 0
    for a, b in itertools.product(range(5), repeat=2):
        probs = projection.probs + root @ nodes[[a, b]] / math.sqrt(n)
        mixture += weights[a] * weights[b] / (2 * math.pi) * math.prod(np.ix_(*[probs] * 5))
    np.testing.assert_allclose(projection.localization(n).block_probs(5), mixture, rtol=1e-10)


def test_tempering_scales_the_covariance_and_sets_the_least_curvature():
    projection = mc.project([*DIE, 9], 4.5, [1] * 6 + [0])
    plain, tempered = projection.localization(5000), projection.localization(5000, kappa0=2)
    temperature = tempered.type_temperature
    assert np.linalg.eigvalsh(5000 * tempered.covariance)[-1] == pytest.approx(1 / 2)
    assert tempered.radius == pytest.approx(math.sqrt(2 * math.log(5000) / 2))
    assert plain.spread(3) == pytest.approx(projection.collapse_terms(5000, 3).spread)
    assert tempered.spread(3) == pytest.approx(math.sqrt(temperature) * plain.spread(3))
    given = projection.localization(5000, type_temperature=temperature)
    np.testing.assert_allclose(given.covariance, temperature * plain.covariance)

    types = tempered.sample(100_000, random_seed=0)
    np.testing.assert_allclose(types @ np.c_[np.ones(7), [*DIE, 9]] - [1, 4.5], 0, atol=1e-12)
    np.testing.assert_allclose(5000 * np.cov(types.T), 5000 * tempered.covariance, atol=0.005)
    with pytest.raises(ValueError, match="not both"):
        projection.localization(5000, kappa0=2, type_temperature=2)


def test_localization_warns_when_it_leaves_the_simplex():
    with pytest.warns(mc.MomentWarning, match="outside the simplex"):
        mc.project(DIE, 4.5).localization(10).sample(100, random_seed=0)
