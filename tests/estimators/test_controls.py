import numpy as np
import pytest
from support import course

import trajbench as tb

CLOUDS = [np.array([[0.0], [2.0]]), np.array([[10.0], [14.0]]), np.array([[1.0], [2.0], [3.0]])]
DATA = course(CLOUDS, [0, 1, 3])


def values(cells):
    return np.unique(cells.round(9)).tolist()


def test_stationary_copies_the_nearest_snapshot():
    fit = tb.estimator("stationary").fit(DATA)
    assert [values(fit.marginal(t, 99, 0)) for t in (0.5, 0.6, 2, 2.1)] == [
        [0, 2],
        [10, 14],
        [10, 14],
        [1, 2, 3],
    ]
    assert not np.ptp(fit.paths([0, 2, 3], 9, 0), axis=1).any()
    assert not fit.velocity().any()


def test_translation_follows_the_mean():
    fit = tb.estimator("translation").fit(DATA)
    assert values(fit.marginal(1.4, 99, 0)) == [8, 12]
    np.testing.assert_allclose(fit.velocity()[:, 0], [11, 11, -5, -5, -5, -5, -5])
    np.testing.assert_allclose(np.diff(fit.paths([0, 0.5, 3], 4, 0)[..., 0]), [[5.5, -4.5]] * 4)


def test_independent_pairs_at_random():
    fit = tb.estimator("independent").fit(DATA)
    np.testing.assert_allclose(fit.coupling(0, 3).to_array(), np.full((2, 3), 1 / 6))
    assert values(fit.marginal(0.5, 99, 0)) == [5, 6, 7, 8]


def test_random_knows_nothing():
    simulation = tb.simulate("ou", rng=0)
    fit = tb.estimator("random").fit(simulation.data, rng=0)
    assert abs(np.corrcoef(fit.pseudotime(), simulation.data.time)[0, 1]) < 0.1
    assert tb.metrics.cosine(fit.velocity(), simulation.truth.velocity()) == pytest.approx(0, abs=0.07)
    assert tb.metrics.energy(fit.marginal(0, 2000, 0), simulation.data.x) < 0.005
