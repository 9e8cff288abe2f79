"""The known answers of StemID, SCENT and MCE."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.stats import entropy

import trajbench as tb
from trajbench.numerics.entropies import downsampled

X, H = [1, 2, 3, 4], 1.27985
PATH = np.eye(4, k=1) + np.eye(4, k=-1)
STAR = np.array([[0, 1, 1, 1], [1, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0]])


def fitted(name, rows, network=None, layer="counts", **settings):
    """The rows are given twice, because a fit needs two cells that differ."""
    matrix = sparse.vstack([rows] * 2) if sparse.issparse(rows) else np.vstack([rows] * 2)
    data = tb.Snapshots(np.arange(matrix.shape[0]), **{layer: matrix})
    return tb.estimator(name, **settings).fit(data, tb.Priors(network=network), rng=0)


def score(*given, **settings):
    return fitted(*given, **settings).entropy()[0]


def test_stemid():
    assert score("stemid", [X], pseudocount=0) == pytest.approx(0.92322, abs=1e-5)
    assert score("stemid", [[5, 5, 5, 0, 0, 0, 0]], pseudocount=0) == pytest.approx(np.log(3) / np.log(7))
    assert score("stemid", [[9, 0, 1]]) == pytest.approx(entropy([9.1, 0.1, 1.1]) / np.log(3))


def test_downsampling_removes_the_bias_of_depth():
    rng = np.random.default_rng(0)
    counts = rng.multinomial(np.repeat([300, 3000], 100), rng.dirichlet(np.ones(500)))
    gaps = [
        np.diff(fitted("stemid", counts, downsample=d).entropy()[:200].reshape(2, -1).mean(axis=1))[0]
        for d in (True, False)
    ]
    assert abs(gaps[0]) < 0.002 < 0.02 < gaps[1]


def test_downsampling_is_hypergeometric():
    drawn = downsampled(
        sparse.csr_array(np.tile([10.0, 30, 60], (4000, 1))), 50, np.random.default_rng(0)
    ).toarray()
    assert set(drawn.sum(axis=1)) == {50}
    assert drawn.mean(axis=0) == pytest.approx([5, 15, 30], abs=0.15)
    assert drawn[:, 1].var() == pytest.approx(50 * 0.3 * 0.7 * 50 / 99, rel=0.1)


def test_only_the_network_scores_notice_which_gene_is_which():
    for name, same in (("stemid", True), ("scent", False), ("mce", False)):
        assert np.isclose(score(name, [X], PATH), score(name, [[3, 1, 4, 2]], PATH)) == same


def test_scent():
    assert score("scent", [np.abs(np.linalg.eigh(PATH)[1][:, -1])], PATH, "expression") == pytest.approx(1)
    assert score("scent", [[2, 2, 2, 2]], STAR) == pytest.approx(1)
    assert score("scent", [X], np.ones((4, 4))) * np.log(4) == pytest.approx(H, abs=1e-5)
    assert score("scent", [X], PATH) == pytest.approx(score("scent", [7 * np.array(X)], PATH))
    assert fitted("scent", [X], PATH).gene_entropies()[0] == pytest.approx(
        [0, entropy([1, 3]), entropy([2, 4]), 0], abs=1e-12
    )


def test_scent_is_the_entropy_rate_of_its_walk():
    rng = np.random.default_rng(0)
    counts, signed = rng.poisson(2.0, (3, 30)), rng.choice([0, 0, 0, 1, -1], (30, 30)) * (1 - np.eye(30))
    links, x = (
        (signed != 0) | (signed.T != 0),
        np.log2(counts * np.median(counts.sum(axis=1)) / counts.sum(axis=1)[:, None] + 1.1),
    )
    rates = [np.average(entropy(links * row, axis=1), weights=row * (links @ row)) for row in x]
    for form in (np.array, sparse.csc_array):
        found = fitted("scent", form(counts), form(signed)).entropy()[:3]
        assert found == pytest.approx(rates / np.log(np.linalg.eigvalsh(links * 1.0)[-1]))


def test_mce():
    assert score("mce", [X], np.ones((4, 4))) * np.log(16) == pytest.approx(2.55971, abs=1e-5)
    assert H < score("mce", [X], PATH) * np.log(10) < 2 * H
    assert score("mce", [[2, 3, 3, 2]], PATH) == pytest.approx(1)


def test_mce_is_the_constrained_maximum():
    law, (rows, columns) = np.array(X) / 10, np.nonzero(PATH + np.eye(4))
    marginals = {
        "type": "eq",
        "fun": lambda f: np.append(np.bincount(rows, f) - law, (np.bincount(columns, f) - law)[:3]),
    }
    best = minimize(
        lambda f: f @ np.log(f), np.full(10, 0.1), bounds=[(1e-9, 1)] * 10, constraints=marginals, tol=1e-12
    )
    assert score("mce", [X], PATH) * np.log(10) == pytest.approx(-best.fun, abs=1e-6)
    # Genes that are off cut the network, and with only self-loops left the flow stays put.
    assert score("mce", [[0.25, 0, 0, 1.5], [1, 2, 3, 0.5]], PATH, "expression") * np.log(
        10
    ) == pytest.approx(entropy([1, 6]))


def test_genes_outside_the_largest_piece_do_not_count():
    network = np.pad(PATH, (0, 2))
    network[4, 5] = 1
    for name in ("scent", "mce"):
        assert score(name, [[*X, 9, 1]], network) == pytest.approx(score(name, [X], PATH))


@pytest.mark.parametrize(
    ("name", "rows", "network", "layer", "message"),
    [
        ("stemid", [[0.5, 1.2]], None, "expression", "needs raw counts"),
        ("stemid", [[1, 2], [0, 0]], None, "counts", "cell at row '1', '3' has none"),
        ("scent", [X], None, "counts", "needs network"),
        ("scent", [X], np.eye(5), "counts", "data's 4 genes, but it has 5"),
        ("scent", [[1, 2]], [[0, 1], [1, 0]], "counts", "at least 2 links"),
        ("mce", [[-1, 2, 3, 4]], PATH, "expression", "not negative"),
    ],
)
def test_unusable_input_is_named(name, rows, network, layer, message):
    with pytest.raises(tb.InputError, match=message):
        fitted(name, rows, network, layer)
