"""driftfit and the newer methods on one core. No peer is timed."""

import numpy as np
import pytest

import trajbench as tb

pytestmark = pytest.mark.usefixtures("one_core")


@pytest.mark.parametrize("n_cells", [5000, 50_000])
@pytest.mark.parametrize("name", ["driftfit", "jkonet-star", "appex", "wfr-fm"])
def test_ten_dimensions(race, name, n_cells):
    simulation = tb.simulate("random-terrain", rng=2027, n_times=5, n_cells=n_cells // 5, dimension=10)
    data, priors = simulation.data, simulation.priors.replace(sigma=None)
    tb.estimator(name).with_preset("smoke").fit(
        data.subset(np.arange(500)), rng=0
    )  # compilation is not timed
    race(
        f"{name}, {n_cells:,} cells in 10 dimensions",
        "trajbench",
        lambda: tb.estimator(name).fit(data, priors, rng=0),
        lambda fit: (
            f"drift error {tb.metrics.relative_error(fit.velocity(), simulation.truth.velocity()):.2f}"
        ),
        rounds=1,
    )
