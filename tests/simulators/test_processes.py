"""The integrator and the populations against closed forms, a Fokker-Planck grid and torchsde."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import expm
from scipy.sparse.linalg import expm_multiply
from scipy.stats import norm
from support import on_one_thread, process
from trajbench.simulators import Design, Process, Scenario, gradient_flow
from trajbench.simulators.fields import linear
from trajbench.simulators.populations import grow, law, log_masses

import trajbench as tb

RATES, START = np.array([1.0, 3.0]), np.array([2.0, 1.0])


def ou_moments(t):
    decay = np.exp(-RATES * t)
    return START * decay, 0.16 * decay**2 + 0.25 * (1 - decay**2) / (2 * RATES)


@pytest.mark.parametrize("changes", [{}, {"drift": gradient_flow(lambda x: x**2 @ RATES / 2), "step": 4e-3}])
def test_ou_snapshots_laws_and_paths_match_the_closed_form(changes):
    simulation = tb.simulate("ou", rng=0, n_times=3, n_cells=40_000, **changes)
    paths = simulation.truth.paths([0.5, 1], 40_000, rng=1)
    for cells in (simulation.data.clouds[1], simulation.truth.marginal(0.5, 40_000, rng=2), paths[:, 0]):
        np.testing.assert_allclose(cells.mean(axis=0), ou_moments(0.5)[0], atol=0.006)
        np.testing.assert_allclose(cells.var(axis=0), ou_moments(0.5)[1], rtol=0.025)
    covariances = [np.cov(paths[:, 0, k], paths[:, 1, k])[0, 1] for k in range(2)]
    np.testing.assert_allclose(covariances, ou_moments(0.5)[1] * np.exp(-RATES / 2), atol=0.002)
    np.testing.assert_allclose(simulation.truth.velocity(), -RATES * simulation.data.x, atol=1e-7)


def test_ou_fates_match_the_closed_form():
    simulation = tb.simulate("ou", rng=0, n_times=3, n_cells=30, fates={"near": [0, 0], "far": [1.5, 0]})
    early = simulation.data.time < 1
    decay = np.exp(simulation.data.time[early] - 1)
    expected = norm.sf(0.75, simulation.data.x[early, 0] * decay, np.sqrt(0.125 * (1 - decay**2)))
    np.testing.assert_allclose(simulation.truth.fates(repeats=3000)["far"][early], expected, atol=0.03)


@pytest.mark.parametrize("name", ["spiral", "spreading", "shape-only-3d", "crossing-3d"])
def test_linear_processes_match_the_matrix_exponential(name):
    system, rng = process(name), np.random.default_rng(0)
    n, start = system.n_axes, system.founders(30_000, rng)
    offset = system.velocity(np.zeros((1, n)), 0)[0]
    matrix = (system.velocity(np.eye(n), 0) - offset).T
    flow = expm(system.duration * np.vstack([np.column_stack([matrix, offset]), np.zeros(n + 1)]))
    blocks = expm(
        system.duration * np.block([[-matrix, np.diag(system.equation.sigma**2)], [0 * matrix, matrix.T]])
    )
    noise = system.advance(start, 0, system.duration, rng)[0] - start @ flow[:n, :n].T - flow[:n, n]
    assert np.abs(noise.mean(axis=0)).max() < 0.02
    np.testing.assert_allclose(np.cov(noise.T), blocks[n:, n:].T @ blocks[:n, n:], rtol=0.04, atol=8e-4)


def test_the_limit_cycle_turns_while_its_law_stands_still():
    paths = tb.simulate("limit-cycle", rng=0).truth.paths([0, 0.5], 8000, rng=0)
    assert abs(tb.metrics.energy(paths[:, 0], paths[:, 1])) < 1e-3
    points = paths @ [1, 1j]
    np.testing.assert_allclose(np.var(np.abs(points) ** 2, axis=0), 0.09 / 4, rtol=0.06)
    assert np.angle(points[:, 1] / points[:, 0]).mean() == pytest.approx(1.5, abs=0.01)


def fokker_planck(system, lows, highs, h):
    """Grid points, and the mass at each at the end, by finite volumes."""
    axes = [np.arange(low, high, h) for low, high in zip(lows, highs, strict=True)]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    index, generator = (
        np.arange(len(grid)).reshape(len(axes[0]), -1),
        sparse.diags_array(system.growth(grid, 0)),
    )
    for k, (here, there) in enumerate(
        [(index[:-1].ravel(), index[1:].ravel()), (index[:, :-1].ravel(), index[:, 1:].ravel())]
    ):
        speed, spread = (
            system.velocity((grid[here] + grid[there]) / 2, 0)[:, k],
            system.sigma**2 / (2 * h * h),
        )
        for source, target, rate in (
            (here, there, spread + speed / (2 * h)),
            (there, here, spread - speed / (2 * h)),
        ):
            flows = sparse.coo_array(
                (np.append(rate, -rate), (np.append(target, source), np.tile(source, 2))), generator.shape
            )
            generator = generator + flows
    first = np.exp(-((grid - system.start) ** 2).sum(axis=1) / (2 * system.spread**2))
    return grid, expm_multiply(system.duration * generator.tocsc(), first / first.sum())


@pytest.mark.parametrize("name", ["birth-death", "rare-fate", pytest.param("tree", marks=pytest.mark.slow)])
def test_laws_and_mass_match_a_fokker_planck_grid(name):
    truth = tb.simulate(name, rng=0, n_cells=2).truth
    grid, mass = fokker_planck(truth.process, (-0.6, -2.0125), (6.5, 2), h=0.025)
    cells, weights = truth.marginal(1, 60_000, rng=0), mass / mass.sum()
    assert truth.mass(1) == pytest.approx(mass.sum(), rel=0.03)
    np.testing.assert_allclose(cells.mean(axis=0), weights @ grid, atol=0.015)
    # This grid puts 4% too little mass in the rare branch, against one twice as fine.
    np.testing.assert_allclose(
        cells.var(axis=0), weights @ (grid - weights @ grid) ** 2, rtol=0.05, atol=0.002
    )
    shares = np.bincount(truth.process.fate_of(grid), weights)
    np.testing.assert_allclose(
        np.bincount(truth.process.fate_of(cells)) / 60_000, shares, rtol=0.1, atol=0.002
    )
    assert name != "rare-fate" or shares[1] == pytest.approx(0.02, abs=0.002)


def test_family_sizes_follow_the_birth_death_law():
    system = replace(process("ou"), birth=3.0, death=2.0, step=0.01)
    population = grow(system, 1, 40_000, np.random.default_rng(0))
    founders = population.nodes
    while (population.parents[founders] >= 0).any():
        founders = np.where(population.parents[founders] < 0, founders, population.parents[founders])
    sizes = np.bincount(founders, minlength=40_000)
    assert sizes.mean() == pytest.approx(np.e, rel=0.03)
    assert sizes.var() == pytest.approx(5 * np.e * (np.e - 1), rel=0.06)
    assert (sizes == 0).mean() == pytest.approx(2 * (np.e - 1) / (3 * np.e - 2), abs=0.008)


def test_branching_agrees_with_weighted_paths():
    truth, rng = tb.simulate("bistable", rng=0).truth, np.random.default_rng(0)
    population, weighted = grow(truth.process, 0.75, 20_000, rng).cells, truth.marginal(0.75, 20_000, rng)
    assert len(population) / 20_000 == pytest.approx(truth.mass(0.75), rel=0.05)
    assert (population[:, 0] > 0).mean() == pytest.approx((weighted[:, 0] > 0).mean(), abs=0.012)
    assert (weighted[:, 0] > 0).mean() > 0.8 > 0.35 > (truth.paths([0.75], 2000, rng)[:, 0, 0] > 0).mean()
    assert len(np.unique(weighted, axis=0)) == 20_000


def test_relatives_differ_by_the_time_since_they_parted():
    """Two Brownian cells that parted at time s are apart by a variance of 2σ²(t − s)."""
    system = Process(drift=linear([[0.0]]), sigma=1.0, start=[0.0], duration=1.0, birth=2.0)
    simulation = Scenario(system, design=Design(n_times=2, n_cells=20_000, founders=3000)).simulate(0)
    tree = simulation.truth.lineage()
    assert sorted(tree["row"][tree["row"] >= 0]) == list(range(40_000))
    leaves = tree[(tree["row"] >= 0) & (tree["parent"] >= 0)]
    assert (leaves["born"].to_numpy() > tree["born"][leaves["parent"]].to_numpy()).all()
    pairs = leaves.groupby("parent").agg(first=("row", "first"), last=("row", "last"), born=("born", "first"))
    pairs = pairs[(pairs["first"] != pairs["last"]) & (pairs["born"] < 0.95)]
    gaps = (simulation.data.x[pairs["first"]] - simulation.data.x[pairs["last"]])[:, 0]
    assert np.mean(gaps**2 / (2 * (1 - pairs["born"]))) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize(
    ("name", "counts", "second", "last"),
    [
        ("three-gene", [400, 442, 530, 690, 969], (1.45, 1.04), (0.44, 2.06)),
        ("three-gene-tigon", [400, 433, 518, 682, 914], (1.29, 1.07), (0.36, 2.07)),
    ],
)
def test_the_three_gene_system_reproduces_the_published_data(name, counts, second, last):
    simulation = tb.simulate(name, rng=0)
    np.testing.assert_allclose(
        [400 * simulation.truth.mass(t) for t in simulation.data.times], counts, rtol=0.03
    )
    for k, mean in ((1, second), (4, last)):
        cloud = simulation.data.clouds[k][:, :2]
        np.testing.assert_allclose(cloud[cloud.sum(axis=1) > 1].mean(axis=0), mean, atol=0.05)


def test_the_stvcr_system_reproduces_its_counts():
    system, rng = replace(process("stvcr"), duration=2.95), np.random.default_rng(0)
    for t, expected in {1: (571, 451), 2: (961, 298), 2.95: (1751, 180)}.items():
        cells = grow(system, t, 30_000, rng).cells
        active = cells[cells[:, 2] < 1]
        np.testing.assert_allclose(np.bincount(np.abs(active[:, 3]) < 1) / 20, expected, rtol=0.06)
    np.testing.assert_allclose(active[np.abs(active[:, 3]) > 1, :2].mean(axis=0), (1.87, 0.18), atol=0.04)


@pytest.mark.parametrize("name", ["bistable", "bifurcation-counts"])
def test_one_seed_gives_one_result_on_any_number_of_threads(name):
    threaded = tb.simulate(name, rng=3, n_cells=600, n_times=3).data.x
    with on_one_thread():
        assert np.array_equal(tb.simulate(name, rng=3, n_cells=600, n_times=3).data.x, threaded)
    assert not np.array_equal(tb.simulate(name, rng=4, n_cells=600, n_times=3).data.x, threaded)


def one_per_process():
    """Names of scenarios, leaving out other designs and observations of the same process."""
    return [
        n
        for n in tb.scenario_names()
        if not n.startswith(("bifurcation-", "spots", "partial")) and not n.endswith(("sparse", "dense"))
    ]


QUICK = ("tristable", "three-gene")


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in one_per_process()]
)
def test_halving_the_step_changes_no_truth_by_more_than_its_noise(name):
    truth, rng = tb.simulate(name, rng=0, n_cells=20, n_times=5).truth, np.random.default_rng(0)
    coarse = truth.process
    fine = replace(coarse, step=(coarse.step or coarse.duration / 1000) / 2)

    def laws(system, n):
        return law(system, coarse.duration, n, rng)

    def paths(system, n):
        middle = system.advance(system.founders(n, rng), 0, coarse.duration / 3, rng)[0]
        return np.hstack([middle, system.advance(middle, coarse.duration / 3, coarse.duration, rng)[0]])

    for draw, n_scored in ((laws, 2000), (paths, 1000)):
        if not draw(coarse, 2).var(axis=0).any():  # a closed form, without noise
            np.testing.assert_allclose(draw(coarse, 2), draw(fine, 2), rtol=1e-9)
            continue
        noise = [tb.metrics.energy(draw(coarse, n_scored), draw(coarse, n_scored)) for _ in range(8)]
        change = tb.metrics.energy(draw(coarse, 6 * n_scored), draw(fine, 6 * n_scored))
        assert change < 2 * np.sqrt(np.mean(np.square(noise)))
    if "fates" in truth.offers:
        floor = np.mean([tb.metrics.total_variation(truth.fates(k), truth.fates(k + 9)) for k in range(3)])
        assert (
            tb.metrics.total_variation(truth.fates(0, 3000), replace(truth, process=fine).fates(1, 3000))
            <= floor + 1e-4
        )
    if coarse.equation.rates:
        assert log_masses(fine, 50_000)[1] == pytest.approx(log_masses(coarse, 50_000)[1], abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["bistable", "tristable", "shifting", "mfl-a", "random-landscape", "gene-network", "wave-3d"]
)
def test_paths_agree_with_torchsde(name):
    import torch
    import torchsde

    system, n, rng = replace(process(name), nonnegative=False), 6000, np.random.default_rng(0)

    class Same:
        noise_type, sde_type = "diagonal", "ito"

        def f(self, t, x):
            return torch.from_numpy(system.velocity(x.numpy(), float(t)))

        def g(self, t, x):
            return torch.from_numpy(system.equation.sigma).expand_as(x)

    def ours(system):
        states = [system.founders(n, rng)]
        for start, stop in pairwise(times):
            states.append(system.advance(states[-1], start, stop, rng)[0])
        return np.stack(states, axis=1)

    times, start = np.linspace(0, system.duration, 5), torch.tensor(system.founders(n, rng))
    noise = torchsde.BrownianInterval(0.0, system.duration, start.shape, dtype=torch.float64, entropy=0)
    theirs = torchsde.sdeint(Same(), start, torch.tensor(times), noise, "euler", system.duration / 1000)
    theirs = theirs.numpy().swapaxes(0, 1)
    noisier = replace(system, sigma=4 * np.asarray(system.sigma))  # shows that the check can fail
    assert (
        abs(tb.metrics.path_energy(ours(system), theirs))
        < 1e-3
        < tb.metrics.path_energy(ours(noisier), theirs)
    )
    np.testing.assert_allclose(ours(system).std(axis=0), theirs.std(axis=0), rtol=0.06)
