import numpy as np
import pytest
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.sparse.linalg import expm_multiply
from trajbench.simulators import Coordinates, Design, Kinetics, Process, Scenario
from trajbench.simulators.splicing import jump

import trajbench as tb
from trajbench.numerics.kinetics import relax


def test_the_closed_form():
    assert relax(0.0, 0.0, 2, 1, 0.5, 1) == pytest.approx((1.264241, 0.619272), abs=1e-6)
    assert relax(1.0, 2.0, 2, 1, 1, 3) == pytest.approx(relax(1.0, 2.0, 2, 1, 1 + 1e-9, 3))
    assert relax(1.0, 2.0, 2, 50, 0.5, 1e4) == pytest.approx((0.04, 4))


@pytest.mark.parametrize("name", ["splicing", "splicing-boost"])
def test_schedules_agree_with_an_ode_solver(name):
    simulation = tb.simulate(name, rng=0, n_times=5, n_cells=1, observation=Coordinates(), pooled=False)
    data, kinetics = simulation.data, simulation.truth.process.kinetics

    def slope(t, y):
        alpha, beta, gamma = (rate[0, :3] for rate in kinetics.rates(np.zeros((1, 1)), t))
        return np.append(alpha - beta * y[:3], beta * y[:3] - gamma * y[3:])

    order = np.argsort(data.time)
    found = np.hstack([data.unspliced[order, :3], data.spliced[order, :3]])
    expected = solve_ivp(slope, (0, 20), found[0], t_eval=data.times, rtol=1e-9, atol=1e-9).y.T
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    rates = kinetics.splicing * data.unspliced - kinetics.degradation * data.spliced
    np.testing.assert_allclose(simulation.truth.gene_velocity(), rates, atol=1e-9)


def test_transcription_driven_by_a_path_agrees_with_an_ode_solver():
    kinetics = Kinetics(transcription=lambda x: 5 * x**2, splicing=[3.0], degradation=lambda x: 1 + x)
    system = Process(drift=lambda x: -x, sigma=0.0, start=[2.0], duration=2.0, kinetics=kinetics)
    data = Scenario(system, design=Design(n_times=2, n_cells=1)).simulate(0).data

    def slope(t, y):
        return 20 * np.exp(-2 * t) - 3 * y[0], 3 * y[0] - (1 + 2 * np.exp(-t)) * y[1]

    expected = solve_ivp(slope, (0, 2), [20 / 3, 20 / 3], rtol=1e-9).y[:, -1]
    assert (data.unspliced[data.time == 2].item(), data.spliced[data.time == 2].item()) == pytest.approx(
        expected, rel=0.005
    )


@pytest.mark.parametrize("burst_size", [1, 3])
def test_bursts_agree_with_the_master_equation(burst_size):
    alpha, beta, gamma, t, size, n = 4.0, 1.5, 0.7, 1.2, 60, 300_000
    counts, same = np.arange(size, dtype=float), sparse.eye_array(size)
    lose, gain = sparse.diags_array(counts[1:], offsets=1), sparse.eye_array(size, k=-1)
    bursts = sum(
        (1 - 1 / burst_size) ** (k - 1) / burst_size * sparse.eye_array(size, k=-k) for k in range(1, size)
    )
    generator = (
        alpha / burst_size * sparse.kron(bursts - same, same)
        + beta * (sparse.kron(lose, gain) - sparse.kron(sparse.diags_array(counts), same))
        + gamma * sparse.kron(same, lose - sparse.diags_array(counts))
    )
    expected = expm_multiply(t * generator.tocsc(), np.eye(1, size**2, 3 * size + 2)[0])
    rates = [np.full((n, 1), rate) for rate in (alpha, beta, gamma)]
    u, s = jump(np.full((n, 1), 3), np.full((n, 1), 2), rates, t, burst_size, np.random.default_rng(0))
    found = np.bincount((u * size + s).astype(int).ravel(), minlength=size**2) / n
    assert np.abs(found - expected).sum() / 2 < 0.012


@pytest.mark.parametrize("name", ["splicing", "splicing-bursts", "splicing-branching", "splicing-regimes"])
def test_gene_velocity_is_the_slope_of_the_normalised_layer(name):
    truth = tb.simulate(name, rng=0, n_times=4, n_cells=3).truth
    rows, rng = (
        np.flatnonzero(np.isclose(truth.pseudotime(), truth.process.duration / 3)),
        np.random.default_rng(0),
    )
    t, dt, repeats = (
        truth.process.duration / 3,
        1e-3 * truth.process.duration,
        20_000 if "bursts" in name else 5,
    )
    cells = truth.sample.cells[rows[:1]]
    later = truth.process.advance(np.repeat(cells, repeats, axis=0), t, t + dt, rng)[0]
    before, after = (
        truth.instrument.spliced(truth.instrument.signal(c)).mean(axis=0) for c in (cells, later)
    )
    assert tb.metrics.relative_error((after - before) / dt, truth.gene_velocity()[rows[0]]) < 0.06


def test_steady_genes_keep_normalisation_from_bending_the_velocity():
    def agreement(n_genes):
        truth = tb.simulate("splicing", rng=0, n_genes=n_genes, n_times=20, n_cells=1).truth
        return tb.metrics.gene_correlation(truth.gene_velocity(), truth.gene_velocity(normalised=False))

    assert agreement(400) > 0.95 > 0.7 > agreement(100)


def test_the_traps_are_traps():
    """The steady-state line through the top cells gets the sign right on the plain scenario only."""

    def sign_agreement(name):
        simulation = tb.simulate(name, rng=0, observation=Coordinates(), n_cells=4)
        u, s = simulation.data.unspliced, simulation.data.spliced
        top = s >= np.quantile(s, 0.95, axis=0)
        slopes = (u * s * top).sum(axis=0) / (s * s * top).sum(axis=0)
        return tb.metrics.sign_agreement(u - slopes * s, simulation.truth.gene_velocity())

    assert sign_agreement("splicing") > 0.95 > 0.85 > sign_agreement("splicing-boost")
    assert sign_agreement("splicing-regimes") < sign_agreement("splicing-branching") - 0.1
    assert not tb.simulate("splicing-steady", rng=0, n_cells=1).truth.velocity().any()
