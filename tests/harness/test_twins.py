from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import norm
from support import course

import trajbench as tb
from trajbench.fits.dynamics import DYNAMICS_OUTPUTS, Dynamics
from trajbench.fits.fit import Solution
from trajbench.harness.twin import Twin
from trajbench.report import findings


@dataclass(frozen=True, kw_only=True)
class Still(tb.Estimator):
    """Brownian motion, with a pull of this rate."""

    name, family, outputs, uses = "still", "mine", DYNAMICS_OUTPUTS, frozenset({"sigma", "terminal"})
    rate = 0.0
    rescale: bool = False

    def solve(self, data, priors, rng):
        part = Dynamics(data, priors, lambda x, t: -self.rate * x, 1.0, n_steps=20, rng=rng)
        return Solution([part], sigma=1.0)


class Pulled(Still):
    name, rate = "pulled", 2.0


class Pushed(Still):
    name, rate = "pushed", -1.0


def spreading(dim=1, sizes=(30, 50, 70)):
    rng = np.random.default_rng(0)
    clouds = [rng.normal(size=(n, dim)) * np.sqrt(0.2 + k / 2) for k, n in enumerate(sizes)]
    return course([cloud - cloud.mean(axis=0) for cloud in clouds], [0, 0.5, 1])


def test_a_twins_fates_are_those_of_its_process():
    data = spreading(sizes=(300, 300, 300))
    last = data.time == 1
    priors = tb.Priors(terminal={"up": last & (data.x[:, 0] > 0), "down": last & (data.x[:, 0] < 0)})
    case = Twin(Still(), data, priors.matched_to(data)).case({0: 300, 0.5: 300, 1: 300}, 0)
    rows = case.trials[0].reference.scored_cells
    exact = norm.cdf(case.data.x[rows, 0] / np.sqrt(1 - case.data.time[rows]))
    errors = case.trials[0].reference.fates["up"][rows] - exact
    assert abs(errors.mean()) < 0.02
    assert errors.std() < 0.08  # 48 paths from each cell give about 0.06
    assert case.data.clouds[2].var() == pytest.approx(data.clouds[0].var() + 1, rel=0.2)


def test_a_twin_grows_at_the_given_rates_and_passes_them_on():
    """Brownian motion that grows at the rate x has its mean at t²/2, plus t times its first variance."""

    class Growing(Still):
        uses = Still.uses | {"growth"}

    data = spreading(sizes=(300, 300, 900))
    case = Twin(Growing(), data, tb.Priors(growth=data.x[:, 0])).case({0: 50, 0.5: 50, 1: 2000}, 0)
    assert case.data.clouds[2].mean() == pytest.approx(0.5 + data.clouds[0].var(), abs=0.08)
    assert np.median(np.abs(case.priors.growth - case.data.x[:, 0])) < 0.01


def test_a_twin_has_the_datas_shape_and_its_spread_on_the_axes_without_dynamics():
    data = spreading(dim=14, sizes=(200, 300, 400))
    data = data.replace(x=data.x * np.append(np.ones(10), [0.1, 0.1, 0.1, 0]))
    twin = Twin(Pulled(), data, tb.Priors()).case({0: 200, 0.5: 300, 1: 400}, 0).data
    assert [cloud.shape for cloud in twin.clouds] == [cloud.shape for cloud in data.clouds]
    np.testing.assert_allclose(twin.x[:, 10:].std(axis=0), data.x[:, 10:].std(axis=0), rtol=0.1, atol=1e-6)


def test_the_method_that_knows_the_process_wins_but_not_on_its_own_twin(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Knowing(Pulled):
        name = "knowing"

    methods, makers = [Knowing(), Pulled(), Pushed()], [Pulled(), Pushed()]
    results = tb.twins(spreading(), estimators=methods, makers=makers, seeds=2, jobs=0, out=tmp_path)
    here = results.sel(scenario="twin from pulled")
    errors = here["value"].sel(metric="drift_error").mean("seed")
    assert errors.sel(estimator="knowing") < 1e-9 < 1 < errors.sel(estimator="pushed")
    assert (here["message"].sel(estimator="pulled") == "made this twin").all()
    assert here["value"].sel(estimator="pulled").isnull().all()

    assert results["design_times"].values.tolist() == [3, 5, 3]
    assert results["design_cells"].values.tolist() == [150, 250, 250]
    assert tb.load_results(tmp_path).identical(results)
    assert "More times, or more cells?" in tb.write_report(results, tmp_path).read_text()

    for gap, verdict in (
        (-0.1, "more times help more than"),
        (0.1, "more cells help more than"),
        (0, "cannot"),
    ):
        results["design_error"][:] = np.outer([1, 1 + gap, 1], np.ones(4)) + np.outer(
            [0, 0.01, 0], [1, -1, 1, -1]
        )
        assert verdict in findings.sentences(results)[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"makers": ["sf2m"]}, "at least two makers"), ({"makers": ["sf2m", "dpt"]}, "dpt cannot make twins")],
)
def test_makers_are_checked(arguments, message):
    with pytest.raises(tb.InputError, match=message):
        tb.twins(spreading(), **arguments)


def test_twins_need_times():
    with pytest.raises(tb.InputError, match="at least 2 times"):
        tb.twins(spreading().replace(time=None))
