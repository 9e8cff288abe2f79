"""The spatial methods beside POT and moscot, and on slices of 100,000 cells."""

import ot
import pytest
from support import fused_objective, paste_problem, total_variation, two_slices

import trajbench as tb

pytestmark = pytest.mark.usefixtures("one_core")
SIZES = [500, 2000, 5000]


def turn(fit, simulation):
    error = tb.metrics.rotation_error(fit.aligned(), simulation.truth.aligned(), simulation.data.time)
    return f"turn wrong by {error:.1f} degrees"


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("n", SIZES)
def test_paste(race, n, ours):
    """POT is given the three matrices, which are not timed. Ours is the whole fit."""
    data, estimator = two_slices(n).data, tb.estimator("paste")
    matrices = paste_problem(data)

    def objective(plan):
        return f"objective {fused_objective(plan, *matrices):.7f}"

    race(
        f"paste, {n} spots a slice",
        "trajbench" if ours else "POT",
        lambda: (
            estimator.fit(data)
            if ours
            else ot.gromov.fused_gromov_wasserstein(*matrices, alpha=0.5, numItermaxEmd=10**8)
        ),
        lambda found: objective(found.coupling(*data.times).to_array() if ours else found),
        rounds=5 if ours or n == 500 else 1,
    )


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize(("n", "epsilon"), [*((n, 0.02) for n in SIZES), (500, 1e-3)])
def test_moscot_spatiotemporal(race, n, epsilon, ours):
    """The smaller epsilon is the default. The package's solver stops short of its tolerance there."""
    simulation, name = two_slices(n), "moscot-spatiotemporal"
    data, priors, estimator = (
        simulation.data,
        simulation.priors,
        tb.estimator(name if ours else f"peer:{name}", epsilon=epsilon),
    )
    solution = tb.estimator(name, epsilon=epsilon, tol=1e-10).fit(data, priors)
    race(
        f"{name}, {n} spots a slice, epsilon {epsilon}",
        "trajbench" if ours else "moscot package",
        lambda: estimator.fit(data, priors),
        lambda fit: f"{total_variation(fit, solution):.0e} from the solution; {turn(fit, simulation)}",
        rounds=3 if ours or (n, epsilon) == (500, 0.02) else 1,
    )


@pytest.mark.parametrize(
    "name", ["rigid-ot", "paste", "moscot-spatiotemporal", "dest-ot", "spatrack", "spateo"]
)
def test_large_slices(race, name):
    simulation, estimator = two_slices(100_000), tb.estimator(name)
    estimator.fit(two_slices(200).data, rng=0)
    race(
        f"{name}, two slices of 100,000 cells",
        "trajbench",
        lambda: estimator.fit(simulation.data, simulation.priors, rng=0),
        lambda fit: turn(fit, simulation),
        rounds=1,
    )
