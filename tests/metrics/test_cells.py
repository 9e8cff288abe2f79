"""Metrics of answers with a row for each cell, on cases worked by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import kendalltau

import trajbench as tb

metrics = tb.metrics


def test_fates_are_matched_by_name():
    truth = pd.DataFrame({"a": [0.5, 0.0], "b": [0.25, 1.0], "c": [0.25, 0.0]})
    assert metrics.total_variation(pd.DataFrame({"b": [0.5, 1.0], "a": [0.5, 0.0]}), truth) == 0.125


def test_velocity_scores():
    truth = np.array([[3.0, 0], [0, 4]])
    assert metrics.relative_error(0 * truth, truth) == 1
    assert metrics.relative_error([[3, 0], [0, 3]], truth) == pytest.approx(0.2)
    assert metrics.cosine([[-1, 0], [0, 0]], truth) == -0.5


def test_found_states_are_matched_by_overlap():
    truth = pd.DataFrame({"a": [1.0, 1, 0, 0], "b": [0.0, 0, 1, 1]})
    found = pd.DataFrame({"x": [0, 0, 1, 0.6], "y": [0, 0, 0, 0.4], "z": [1, 1, 0, 0]})
    assert list(metrics.match_states(found, truth)) == ["b", "unmatched 1", "a"]
    assert metrics.total_variation(metrics.match_states(found, truth), truth) == pytest.approx(0.1)


def test_brier_is_the_mean_over_outcomes():
    assert metrics.brier([[0.8, 0.2]], [[0.5, 0.5]]) == pytest.approx(0.5 * 0.08 + 0.5 * 1.28)


def test_calibration_forgives_vagueness_and_not_overconfidence():
    truth = [[0.9, 0.1], [0.1, 0.9]]
    assert metrics.calibration_error([[0.5, 0.5]] * 2, truth) == pytest.approx(0)
    assert metrics.calibration_error([[1, 0], [0, 1]], truth) == pytest.approx(0.1)


def test_scores_by_gene_ignore_each_genes_scale():
    truth = np.array([[3.0, 1, 0], [-1, 2, 0], [0, 6, 0]])
    assert (
        metrics.sign_agreement(truth * [5, 0.1, 1], truth)
        == metrics.gene_correlation(truth * [5, 0.1, 1], truth)
        == pytest.approx(1)
    )
    assert metrics.sign_agreement([[1, 0, 9]] * 3, truth) == pytest.approx((0.75 + 0.5) / 2)
    assert metrics.gene_correlation(truth * [-1, 0, 1] + 0.1, truth) == pytest.approx(-0.5)


def test_growth_and_mass():
    assert metrics.growth_error([1, 2], [4, -1]) == 3
    assert metrics.growth_correlation([1, 2, 3], [11, 13, 15]) == pytest.approx(1)
    assert metrics.mass_error([2, 1], [1, 2]) == metrics.mass_error(2, 1) == pytest.approx(np.log(2))


def test_order_within_lineages():
    time, found, lineages = [0, 1, 2, 0, 1, 2], [0, 1, 2, 10, 20, 30], list("aaabbb")
    assert metrics.spearman(found, time) < 0.5
    assert (
        metrics.spearman(found, time, lineages) == metrics.kendall(found, time, lineages) == pytest.approx(1)
    )
    assert metrics.kendall([0, 2, 1], [0, 1, 2]) == pytest.approx(1 / 3)
    assert metrics.spearman([0, 1, -1], [0, 1, 1], [[1, 1], [1, 0], [0, 1]]) == pytest.approx(0)
    assert metrics.spearman([5, 5, 5], [0, 1, 2]) == 0


@pytest.mark.parametrize("n", [2, 17, 1024, 70_000])
@pytest.mark.parametrize("n_levels", [2, 30, 10**9])
def test_kendall_is_scipys_with_any_ties(n, n_levels):
    x, noise = np.random.default_rng(n).integers(n_levels, size=(2, n))
    x[:2], noise[:2] = (0, 1), 0
    assert metrics.kendall(x, x + noise) == pytest.approx(kendalltau(x, x + noise).statistic, abs=1e-12)


def edges(text):
    return [tuple(pair) for pair in text.split()]


@pytest.mark.parametrize(
    ("first", "second", "distance"),
    [
        ("ab bc cd", "xy", 0),
        ("ab bc ca", "wx xy yz zw", 0),
        ("ab bc ca", "ab", 1),
        ("ab bc bd de", "xo yo zo oz", 0),
        ("ab bc bd", "ab", 0.5),
        ("ab bc bd be", "ab bc bd", 1 / 7),
        ("ab bc bd ce cf dg dh", "ab bc bd", 0.4),
        ("ab bc bd ce cf dg dh ei ej fk fl", "zy yx yw wv wu xt xs sr sq tp to", 0),
        ("", "ab", 1),
    ],
)
def test_topology(first, second, distance):
    assert metrics.topology_distance(edges(first), edges(second)) == pytest.approx(distance)
    assert metrics.topology_distance(edges(second), edges(first)) == pytest.approx(distance)


@pytest.mark.parametrize("axes", [2, 3])
def test_spatial_scores_leave_out_what_cannot_be_known(axes):
    rng, time = np.random.default_rng(0), np.repeat([0, 1, 2], 200)
    true, turn = (
        rng.normal(size=(600, axes)),
        Rotation.from_euler("z", 40, degrees=True).as_matrix()[:axes, :axes],
    )
    speeds, moved = 0.5 * true, true @ turn.T + 3
    assert metrics.alignment_error(moved, true) == pytest.approx(0, abs=1e-9)
    assert metrics.alignment_error(true * np.where(np.arange(axes), 1, -1), true) > 1
    assert metrics.rotation_error(moved, true, time) == pytest.approx(0, abs=1e-6)
    assert metrics.rotation_error(np.where(time[:, None] == 2, moved, true), true, time) == pytest.approx(20)

    net = time[:, None] * (2 + true @ (turn - turn.T))  # another shift and spin for each slice
    assert metrics.migration_error((speeds + net) @ turn.T, speeds, moved, true, time) == pytest.approx(
        0, abs=1e-9
    )
    assert metrics.migration_error(net, speeds, true, true, time) == pytest.approx(
        0.5 * np.sqrt(axes), rel=0.05
    )


def test_proxies():
    x = np.column_stack([np.arange(20.0), np.zeros(20)])
    labels, forwards = ["early"] * 10 + ["late"] * 10, np.tile([1.0, 1.0], (20, 1))
    assert metrics.cross_boundary_direction(forwards, x, labels, [("early", "late")], 4) == pytest.approx(
        np.sqrt(0.5)
    )
    assert metrics.cross_boundary_direction(forwards, x, labels, [("late", "early")], 4) == pytest.approx(
        -np.sqrt(0.5)
    )
    assert metrics.velocity_consistency(-forwards, x) == pytest.approx(1)
    assert metrics.velocity_consistency(forwards * (-1) ** x[:, :1], x, 1) == pytest.approx(-1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: metrics.cosine(np.eye(2), np.ones((1, 2))),
        lambda: metrics.relative_error(np.eye(2), np.zeros((2, 2))),
        lambda: metrics.brier([[2, 3]], [[0.5, 0.5]]),
        lambda: metrics.mass_error(0, 1),
        lambda: metrics.spearman([1, 2], [1, 1]),
        lambda: metrics.alignment_error(np.eye(4), np.eye(4)),
        lambda: metrics.rotation_error(np.eye(3), np.eye(3), [0, 0, 0]),
        lambda: metrics.cross_boundary_direction(np.eye(2), np.eye(2), ["a", "b"], [("a", "c")]),
    ],
)
def test_bad_input(call):
    with pytest.raises(tb.InputError):
        call()


def test_spearman_with_ties_is_scipys():
    from scipy.stats import spearmanr

    found, true = np.random.default_rng(0).integers(6, size=(2, 50))
    assert metrics.spearman(found, true) == pytest.approx(spearmanr(found, true).statistic)
