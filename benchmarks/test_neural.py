"""The neural dynamics methods on one core: their memory, and two of them beside torchcfm."""

from itertools import pairwise

import numpy as np
import pytest
import torch

import trajbench as tb
from trajbench.numerics.networks import one_thread

pytestmark = pytest.mark.usefixtures("one_core")
METHODS = [name for name in tb.estimator_names() if tb.estimator(name).family == "neural"]


def errors(simulation, paths):
    """Of the laws at the times after the first, and of the paths."""
    true = simulation.truth.paths(simulation.data.times, len(paths), 1)
    laws = np.mean([tb.metrics.energy(paths[:, k], true[:, k]) for k in range(1, paths.shape[1])])
    return f"laws {laws:.4f}, paths {tb.metrics.path_energy(paths, true):.4f}"


def by_torchcfm(name, data, sigma):
    """Its single-cell example: standardised axes, unit gaps, and 10,000 steps of 256 pairs an interval."""
    import torchcfm
    from torchcfm.models import MLP

    torch.manual_seed(0)
    centre, scale, noisy = data.x.mean(axis=0), np.sqrt(data.x.var(axis=0).mean()), name == "sf2m"
    clouds = [torch.tensor((cloud - centre) / scale, dtype=torch.float32) for cloud in data.clouds]
    sigma = float(sigma * np.sqrt(data.times[1] - data.times[0]) / scale) if noisy else 0.1
    kind = "SchrodingerBridge" if noisy else "ExactOptimalTransport"
    matcher = getattr(torchcfm, f"{kind}ConditionalFlowMatcher")(sigma=sigma)
    flow, score = (MLP(data.dim, time_varying=True) for _ in range(2))
    adam = torch.optim.AdamW([*flow.parameters(), *score.parameters()], 1e-4)
    for _ in range(10_000):
        ends = [[cloud[torch.randint(len(cloud), (256,))] for cloud in pair] for pair in pairwise(clouds)]
        parts = [matcher.sample_location_and_conditional_flow(*pair, return_noise=True) for pair in ends]
        done, x, target, noise = map(torch.cat, zip(*parts, strict=True))
        inputs = torch.column_stack([x, done + torch.arange(len(ends)).repeat_interleave(256)])
        loss = (flow(inputs) - target).square().mean()
        if noisy:
            loss = loss + (matcher.compute_lambda(done)[:, None] * score(inputs) + noise).square().mean()
        adam.zero_grad()
        loss.backward()
        adam.step()

    @torch.no_grad()
    def paths(n):
        states = [clouds[0][torch.randint(len(clouds[0]), (n,))]]
        for t in np.arange(0, len(clouds) - 1, 0.02):
            inputs = torch.nn.functional.pad(x := states[-1], (0, 1), value=t)
            states.append(
                x
                + 0.02 * (flow(inputs) + noisy * score(inputs))
                + noisy * sigma * 0.02**0.5 * torch.randn_like(x)
            )
        return centre + scale * torch.stack(states[::50], 1).numpy()

    return paths


@pytest.mark.parametrize("entrant", ["trajbench", "torchcfm"])
@pytest.mark.parametrize("name", ["ot-cfm", "sf2m"])
def test_beside_torchcfm(race, name, entrant):
    simulation = tb.simulate("bifurcation", rng=7, n_times=6, n_cells=300)
    data, priors = simulation.data, simulation.priors

    def ours():
        fit = tb.estimator(name).fit(data, priors, rng=0)
        return lambda n: fit.paths(data.times, n, 0)

    tb.estimator(name).with_preset("smoke").fit(data, priors, rng=0)
    with one_thread():
        fit = ours if entrant == "trajbench" else lambda: by_torchcfm(name, data, priors.sigma)
        race(
            f"{name}, 6 x 300 cells",
            entrant,
            fit,
            lambda paths: errors(simulation, paths(3000)),
            1,
            threads=1,
        )


@pytest.mark.parametrize("name", METHODS)
def test_memory(record, peak_memory, name):
    """Of 20 steps of each stage, beyond the cells in standard units. 500,000 cells are 200 MB."""
    method, rng, peaks = tb.estimator(name, max_iter=20), np.random.default_rng(0), []
    for n in (500, 50_000, 500_000):
        time = np.repeat(np.linspace(0, 1, 5), n // 5)
        data = tb.Snapshots((rng.normal(size=(n, 50)) + time[:, None]) / 7.5, time)
        peaks.append(peak_memory(lambda data=data: method.solve(data, tb.Priors(sigma=0.1), rng))[1])
    record(
        f"{name}, 500,000 cells x 50 axes", "trajbench", np.nan, peaks[2], f"{peaks[1]:.0f} MB for 50,000", 1
    )
    assert peaks[2] < peaks[1] + (300 if name == "mioflow" else 100)  # it holds the cells' codes too
