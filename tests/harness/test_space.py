"""Spatial answers through the harness, into the stored results and on to the page."""

import re
from base64 import b64decode
from dataclasses import dataclass
from io import BytesIO

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats
from support import two_slices

import trajbench as tb
from trajbench.estimators.spatial.paste import PASTE
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.harness.simulated import simulated_case

SUITE = """
seeds = 1
estimators = [{ name = "paste", label = "<b>$x_" }, "wot"]
scenarios = [{ name = "spreading-3d", settings = { n_times = 3, n_cells = 100 }, families = ["%s"] }]
"""


@dataclass
class Turned:
    """The truth, seen from another frame and with a net motion."""

    truth: object
    offers, velocity_kind = frozenset({"aligned", "migration", "tissue"}), "flow"
    turn = stats.special_ortho_group.rvs(3, random_state=0)

    def aligned(self):
        return self.truth.aligned() @ self.turn.T + 9

    def migration(self):
        return (self.truth.migration() + np.cross([1, 2, 3], self.truth.aligned()) + 4) @ self.turn.T

    def tissue(self, t, n, rng):
        cells = self.truth.tissue(t, n, rng)
        return cells.replace(spatial=cells.spatial @ self.turn.T + 9)


def test_neither_a_frame_nor_a_net_motion_costs_anything():
    simulation = two_slices(200, "spreading-3d")
    space = simulated_case(lambda _: simulation, 0, {}).trials[0].reference.space
    scores = space.scores(Turned(simulation.truth), np.random.default_rng(0))
    assert scores.pop("migration_cosine") == pytest.approx(1)
    assert abs(scores.pop("tissue_energy")) < 3e-3
    assert list(scores.values()) == pytest.approx([0] * 3, abs=1e-6)


def test_the_tissues_energy_sees_expression_in_the_wrong_place():
    one, other = (two_slices(20).truth.tissue(0.1, 800, seed) for seed in (0, 1))
    right, wrong = (
        tb.metrics.tissue_energy(x, one.spatial, other.x, other.spatial) for x in (one.x, one.x[::-1])
    )
    assert wrong > 0.03 > 5 * abs(right)


def test_a_run_stores_and_shows_the_tissues(tmp_path):
    (suite := tmp_path / "suite.toml").write_text(SUITE % "spatial")
    results = tb.run(suite, out=tmp_path, jobs=0)
    assert results["status"].sel(estimator="wot").item() == "not applicable"
    assert results["skill"].sel(estimator="<b>$x_", metric="alignment_error").item() > 0.7
    assert tb.run(suite, out=tmp_path, jobs=0).identical(results)
    page = tb.write_report(tb.load_results(tmp_path), tmp_path).read_text()
    assert all(words in page for words in ("as observed", "Migration over growth"))
    (film,) = re.findall(r"image/gif;base64,([^\"]+)", page)
    assert Image.open(BytesIO(b64decode(film))).n_frames == results.sizes["frame"]

    suite.write_text(SUITE % "spacial")
    with pytest.raises(tb.InputError, match="Did you mean 'spatial'"):
        tb.run(suite)


def test_positions_of_the_wrong_shape_are_a_failure():
    class Flat(PASTE):
        outputs = frozenset({"aligned"})

        def solve(self, data, priors, rng):
            return Solution([Direct(aligned=data.spatial[:, :1])])

    results = tb.run(scenarios={"it": lambda seed: two_slices(30)}, estimators=Flat(), seeds=1, jobs=0)
    assert "has shape (60, 1)" in results["message"].sel(estimator="paste").item()


def test_the_plots_show_the_fits_arrows_and_tissue(tmp_path):
    simulation = two_slices(200)
    fit = tb.estimator("dest-ot").fit(simulation.data, simulation.priors)
    dots, _ = tb.plots.migration(fit, 0.2, Figure().add_subplot()).collections
    rows = simulation.data.rows_by_time[1]
    assert np.array_equal(dots.get_offsets(), fit.aligned()[rows])
    assert np.array_equal(dots.get_array(), fit.growth()[rows])
    tb.plots.animation(fit, 3, 50, ax := Figure().add_subplot()).save(tmp_path / "a.gif", "pillow")
    assert np.array_equal(ax.collections[0].get_offsets(), fit.tissue(0.25, 50, 0).spatial)
