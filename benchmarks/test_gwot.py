"""Global Waddington-OT on 50 times x 20 cells, with the settings of the authors' example."""

import pytest
from support import global_problem, solve_with_authors_gwot

import trajbench as tb

pytestmark = pytest.mark.parametrize("scenario", ["bistable-sparse", "tristable-sparse"])


def test_trajbench(race, scenario):
    """Through the public interface, and to a tenth of the authors' gap, to end no worse than they do."""
    simulation = tb.simulate(scenario, rng=2027)
    problem = global_problem(simulation)
    settings = {name: getattr(problem, name) for name in ("regularisation", "bandwidth", "fit_weight")}
    gwot = tb.estimator("gwot", rescale=False, tol=1e-6, **settings)
    fit = race(
        f"gwot, {scenario}",
        "trajbench",
        lambda: gwot.fit(simulation.data, simulation.priors),
        lambda fit: f"dual objective {fit.diagnostics.loss[-1]:.6f}",
    )
    assert fit.diagnostics.residual <= 1e-6


def test_authors(race, scenario):
    """Both minimise one dual, so the lower value is the better."""
    problem = global_problem(tb.simulate(scenario, rng=2027))
    solve_with_authors_gwot(global_problem(tb.simulate(scenario, rng=0, n_times=3)), rounds=1)  # imports
    model = race(
        f"gwot, {scenario}",
        "gwot package",
        lambda: solve_with_authors_gwot(problem),
        lambda model: f"dual objective {model.dual_obj().item():.6f}",
        rounds=1,
    )
    assert model.get_R(0).sum().item() == pytest.approx(1, abs=0.01)
