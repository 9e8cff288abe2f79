"""wot, moscot and the low-rank solver beside their authors' code, on eight clusters in 30 dimensions."""

from functools import cache

import pytest
from support import clusters, course, total_variation, transport_cost

import trajbench as tb
from trajbench.numerics.distances import mean_cost

# The last is moscot's default. Its package works in single precision, and cannot reach 1e-5 there.
PROBLEMS = [
    *((name, n, 0.05, 1e-5) for name in ("wot", "moscot") for n in (500, 2000)),
    *((name, 10_000, 0.05, 1e-3) for name in ("wot", "moscot")),
    ("moscot", 2000, 0.001, 1e-3),
]


@pytest.fixture(scope="module", autouse=True)
def _keep_what_jax_compiles(tmp_path_factory):
    """moscot compiles its solver anew in every call."""
    import jax

    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("jax")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize(("name", "n", "epsilon", "tol"), PROBLEMS)
def test_full_rank(race, name, n, epsilon, tol, ours):
    data, small = course(clusters(n)), n <= 2000
    estimator = tb.estimator(name if ours else f"peer:{name}", epsilon=epsilon, tol=tol)

    def distance(fit):
        return total_variation(fit, tb.estimator(name, epsilon=epsilon, tol=1e-7).fit(data))

    fit = race(
        f"{name}, {n} cells a time, epsilon {epsilon:.1%}",
        "trajbench" if ours else f"{name} package",
        lambda: estimator.fit(data),
        lambda fit: (
            (f"{distance(fit):.0e} from the solution" if small else f"tolerance {tol}")
            + " (stopped short: its time is a lower bound)" * (not fit.diagnostics.converged)
        ),
        rounds=3 if ours or (small and epsilon > 0.01) else 1,
    )
    assert tol > 1e-5 or distance(fit) < 1e-3


@cache
def low_rank(n, rank):
    x, y = clusters(n)
    fit = tb.estimator("moscot-lowrank", rank=rank).fit(course([x, y]), rng=0)
    return f"low rank {rank}, {n} cells a time", x, y, transport_cost(fit.coupling(0, 1), x, y)


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize(("n", "rank"), [(500, 10), (2000, 50), (10_000, 100)])
def test_low_rank(race, n, rank, ours):
    """OTT-JAX has its own defaults, and is given the fewest iterations that come within 0.5% of our cost."""
    name, x, y, cost = low_rank(n, rank)
    if ours:
        estimator, data = tb.estimator("moscot-lowrank", rank=rank), course([x, y])
        race(name, "trajbench", lambda: estimator.fit(data, rng=0), lambda _: f"cost {cost:.2f}", rounds=3)
        return
    import jax
    from ott.geometry.pointcloud import PointCloud
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear.sinkhorn_lr import LRSinkhorn

    def compiled(iterations):
        solver = LRSinkhorn(rank, min_iterations=iterations, max_iterations=iterations)
        solve = jax.jit(
            lambda x, y: (
                solver(LinearProblem(PointCloud(x, y, scale_cost="mean").to_LRCGeometry())).primal_cost
            )
        )
        program = solve.lower(x, y).compile()
        return lambda: 2 * mean_cost(x, y) * float(program(x, y))

    for iterations in (20, 40, 80, 160):
        if (solve := compiled(iterations))() <= 1.005 * cost:
            break

    def described(found):
        return f"cost {found:.2f}" + " (still higher: its time is a lower bound)" * bool(found > 1.005 * cost)

    race(name, "OTT-JAX", solve, described, rounds=1)
