"""Global Waddington-OT on 50 times x 20 cells, with the settings of the authors' example.

Both minimise the same dual, and both run until it is within 1e-5 of its least value.
"""

import pytest
from support import global_problem

import trajbench as tb
from trajbench.estimators.peers.gwot import solved_model
from trajbench.numerics.global_transport import solve_global

pytestmark = pytest.mark.parametrize("scenario", ["bistable-sparse", "tristable-sparse"])


def test_trajbench(race, scenario):
    """Through the public interface, so that checks and conversions are timed too."""
    simulation = tb.simulate(scenario, rng=2027)
    problem = global_problem(simulation)
    settings = {name: getattr(problem, name) for name in ("regularisation", "bandwidth", "fit_weight")}
    gwot = tb.estimator("gwot", rescale=False, **settings)
    fit = race(
        f"gwot, {scenario}",
        "trajbench",
        lambda: gwot.fit(simulation.data, simulation.priors),
        lambda fit: f"dual objective {fit.diagnostics.loss[-1]:.6f}",
    )
    assert fit.diagnostics.residual <= 1e-5


def test_authors(race, scenario):
    problem = global_problem(tb.simulate(scenario, rng=2027))
    optimum = solve_global(problem, 1e-8, 5000).objective
    solved_model(global_problem(tb.simulate(scenario, rng=0, n_times=3)), 1e-5, 50)  # imports
    model = race(
        f"gwot, {scenario}",
        "gwot package",
        lambda: solved_model(problem, 1e-5, 1250, optimum),
        lambda model: f"dual objective {model.dual_obj().item():.6f}",
        rounds=1,
    )
    assert -model.dual_obj().item() == pytest.approx(optimum, abs=1e-5)
