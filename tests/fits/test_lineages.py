import numpy as np
import pytest
from scipy import sparse

import trajbench as tb


@pytest.fixture(scope="module")
def fit():
    simulation = tb.simulate("bistable", rng=0, n_times=4, n_cells=[30, 25, 35, 40])
    data = simulation.data.replace(labels=np.where(simulation.data.x[:, 0] > 0, "right", "left"))
    return tb.estimator("wot").fit(data, simulation.priors)


def test_read_outs_are_products_of_the_maps(fit):
    data, times = fit.data, fit.data.times
    maps = [fit.coupling(*times[k : k + 2]).to_array() for k in range(3)]
    right = [data.labels[rows] == "right" for rows in data.rows_by_time]

    descendants, expected = fit.descendants("right", times[1]), right[1] @ maps[1] @ maps[2]
    np.testing.assert_allclose(descendants[data.rows_by_time[3]], expected / expected.sum())
    np.testing.assert_allclose([descendants[rows].sum() for rows in data.rows_by_time], [0, 1, 1, 1])

    ancestors, expected = fit.ancestors(data.rows_by_time[2][right[2]]), maps[0] @ maps[1] @ right[2]
    np.testing.assert_allclose(ancestors[data.rows_by_time[0]], expected / expected.sum())
    np.testing.assert_allclose([ancestors[rows].sum() for rows in data.rows_by_time], [1, 1, 1, 0])

    table, whole = fit.transition_table(times[0], times[3]), np.linalg.multi_dot(maps)
    assert table.loc["left", "right"] == pytest.approx(~right[0] @ whole @ right[3] / whole.sum())
    assert table.values.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.ancestors("right"), "at one time, but they are at"),
        (lambda fit: fit.ancestors("rihgt"), "Did you mean 'right'"),
        (lambda fit: fit.descendants([500]), "rows of the 130 cells"),
        (lambda fit: fit.descendants(np.zeros(130, bool)), "there are none"),
        (lambda fit: fit.transition_table(0, 0.75, labels=["a"]), "one for each of the 130"),
    ],
)
def test_mistakes(fit, ask, message):
    with pytest.raises(tb.InputError, match=message):
        ask(fit)


def test_the_published_growth_curves():
    assert tb.growth_from_scores([0.25, 9, -9], [0.1, -9, 9]) == pytest.approx([0, 1.4, -1.4])
    assert tb.growth_from_scores([0.375], day=24) == pytest.approx((0.3 + 1.4 / (1 + np.exp(-1))) / 24)


def test_a_gene_score_is_the_mean_z_score_of_logged_expression():
    counts = np.random.default_rng(0).poisson(5, (50, 4))
    logs = np.log1p(counts / counts.sum(axis=1, keepdims=True) * np.median(counts.sum(axis=1)))
    expected = ((logs - logs.mean(axis=0)) / logs.std(axis=0))[:, [0, 2]].mean(axis=1)
    names = ["Mki67", "Actb", "Top2a", "Bax"]
    for matrix in ({"counts": counts}, {"counts": sparse.csr_array(counts)}, {"expression": logs}):
        data = tb.Snapshots(**matrix, gene_names=names)
        np.testing.assert_allclose(tb.gene_score(data, ["MKI67", "TOP2A", "PCNA"]), expected)
    with pytest.raises(tb.InputError, match="lacks 2 of the 3 genes"):
        tb.gene_score(data, ["Bax", "Casp3", "Fas"])
