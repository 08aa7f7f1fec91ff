"""pandas objects carry labels, and matching them by position would be wrong in silence."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from support import dual_solution, log_likelihood

import pymc_momcond as mc

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["age", "income"])
MEANS = pd.Series({"income": 0.3, "age": -0.1})
FORMS = {
    "columns": lambda data, shift: data[["age", "income"]] - shift,
    "keys": lambda data, shift: {"age": data["age"] - shift, "income": data["income"] - shift},
    "a key's columns": lambda data, shift: {"mean": data[["age", "income"]] - shift},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_series_of_targets_is_matched_by_name(form):
    with pm.Model() as model:
        mc.BETELLikelihood("x", FORMS[form], pm.Normal("shift"), target=MEANS, observed=FRAME)
    expected = dual_solution(FRAME.to_numpy() - [-0.1, 0.3]).sum()
    assert log_likelihood(model, shift=0) == pytest.approx(expected)


def test_projections_match_targets_by_name():
    np.testing.assert_allclose(mc.project(FRAME, MEANS).probs @ FRAME, [-0.1, 0.3])
    chart, h = mc.Chart.from_sample(FRAME, 3), lambda data: data[["age", "income"]]
    np.testing.assert_allclose(chart.project(h, MEANS).probs @ chart.cell_means(h), [-0.1, 0.3])
    normals = dict.fromkeys(FRAME, stats.norm())
    ambient = mc.project_ambient(h, MEANS, baseline=normals)
    np.testing.assert_allclose(ambient.multiplier, [-0.1, 0.3])


def test_other_series_of_targets_are_matched_by_position():
    target = MEANS.set_axis(["first", "second"])
    np.testing.assert_allclose(mc.project(FRAME, target).probs @ FRAME, [0.3, -0.1])


def test_a_misspelt_name_among_reordered_targets_is_refused():
    with pytest.raises(ValueError, match="names only some of the moments"):
        mc.project(FRAME, MEANS.rename({"age": "Age"}))


def test_weights_with_another_index_are_refused():
    weights = FRAME["age"].abs().sort_values()
    with pytest.raises(ValueError, match="`baseline` has another index than `values`"):
        mc.project(FRAME, baseline=weights)
    with pytest.raises(ValueError, match="`probs` has another index than `values`"):
        mc.Chart.from_table(FRAME, weights)


THROWS = pd.Series([1, 2, 2, 2, 3, 3])
EDGES = [-np.inf, 1.5, 2.5, np.inf]


def of_counts(chart, counts):
    with pm.Model() as model:
        mc.ICLLikelihood("x", lambda x: x, target=pm.Normal("mu"), chart=chart, counts=counts)
    return log_likelihood(model, mu=2.2)


@pytest.mark.parametrize(
    ("chart", "ordered"),
    [
        (mc.Chart.from_table([1, 2, 3], [1, 1, 1]), THROWS.value_counts().sort_index()),
        (mc.Chart.from_table([3, 1, 2], [1, 1, 1]), THROWS.value_counts().reindex([3, 1, 2])),
        (mc.Chart.from_sample([1, 2, 3], EDGES), pd.cut(THROWS, EDGES).value_counts(sort=False)),
    ],
)
def test_counts_in_another_order_than_the_cells_are_refused(chart, ordered):
    expected = dual_solution(np.array([1, 2, 3]) - 2.2) @ [1, 3, 2]
    assert of_counts(chart, ordered) == pytest.approx(expected)
    assert of_counts(chart, ordered.reset_index(drop=True)) == pytest.approx(expected)
    with pytest.raises(ValueError, match="not in the order of the chart's cells"):
        of_counts(chart, ordered.sort_values(ascending=False))
