import numpy as np
import pytest

from trajbench.harness.scores import METRICS
from trajbench.testing.calibration import PROBES, calibrate

RANKED = [name for name, probe in PROBES.items() if probe.ranked]
SLOW_SEEDS = [pytest.param((dim, seed), marks=pytest.mark.slow) for dim in (2, 50) for seed in range(1, 5)]


@pytest.fixture(scope="module", params=[(2, 0), (50, 0), *SLOW_SEEDS], ids=str)
def losses(request):
    return calibrate(*request.param)


@pytest.mark.parametrize("metric", RANKED)
def test_a_ranked_metric_worsens_at_every_degree(losses, metric):
    rows = losses.xs(metric, level="metric")
    assert len(rows) >= 3
    assert (np.diff(rows, axis=1) > 0).all(), rows


def test_path_energy_tells_true_paths_from_true_marginals_paired_at_random(losses):
    row = losses.loc["shuffle the pairing", "path_energy"]
    assert row[1.0] > 10 * abs(row[0.0])


def test_the_unranked_metrics_fail_where_they_are_known_to(losses):
    assert losses.loc["collapse", "1 − consistency"].is_monotonic_decreasing
    assert losses.loc["reverse time", "1 − consistency"][1.0] == pytest.approx(
        losses.loc["reverse time", "1 − consistency"][0.0]
    )
    assert np.ptp(losses.loc["zero the field", "1 − cosine"][:0.75]) < 1e-9


def test_every_ranked_score_is_calibrated():
    probes = {
        "law_energy": "energy",
        "heldout_energy": "energy",
        "path_energy": "path_energy",
        "fate_tv": "total_variation",
        "clone_brier": "brier",
        "drift_error": "relative_error",
        "order_spearman": "1 − spearman",
    } | {name: name for name in ("alignment_error", "migration_error", "tissue_energy")}
    assert {probes[name] for name, metric in METRICS.items() if metric.ranked} <= set(RANKED)
