"""mfl beside its method written directly in torch, on the paper's simulation A with the paper's settings."""

import numpy as np
import pytest
import torch

import trajbench as tb

LAMBDA, BANDWIDTH, STEP, PARTICLES, STEPS = 0.025, 0.5, 0.1, 100, 500


def direct(data, sigma, dtype=torch.float32):
    """Warm-started Sinkhorn in logs on all the pairs as one batch, and the force in closed form."""
    torch.manual_seed(0)
    cells, gap = [torch.tensor(cloud, dtype=dtype) for cloud in data.clouds], data.times[1] - data.times[0]
    x = torch.stack([cloud[torch.randint(len(cloud), (PARTICLES,))] for cloud in cells])
    g = torch.zeros(len(cells) - 1, 1, PARTICLES, dtype=dtype)
    for _ in range(STEPS):
        logs = -(torch.cdist(x[:-1], x[1:]) ** 2) / (2 * sigma**2 * gap)
        f = -torch.logsumexp(logs + g, 2, keepdim=True)
        kernel, v = (logs + f + g).clamp(min=-60).exp(), torch.ones_like(g)  # between steps it stays in logs
        for sweep in range(250):
            u = 1 / (v @ kernel.mT)
            arriving = u @ kernel
            if sweep % 5 == 0 and (arriving * v - 1).abs().mean(2).max() < 1e-4:
                break
            v = 1 / arriving
        plan, g = u.mT * kernel * v, g + v.log()
        force = torch.zeros_like(x)
        force[:-1] += LAMBDA / gap * (x[:-1] - plan @ x[1:] / plan.sum(2, keepdim=True))
        force[1:] += LAMBDA / gap * (x[1:] - plan.mT @ x[:-1] / plan.sum(1)[..., None])
        for i, y in enumerate(cells):
            shares = torch.softmax(-(torch.cdist(x[i], y) ** 2) / (2 * BANDWIDTH**2), 0)
            force[i] += (
                PARTICLES / len(data) * (shares.sum(1, keepdim=True) * x[i] - shares @ y) / BANDWIDTH**2
            )
        x += -STEP * force + (2 * LAMBDA * sigma**2 * STEP) ** 0.5 * torch.randn_like(x)
    return x[:, torch.randint(PARTICLES, (1000,))].numpy()


@pytest.mark.parametrize("entrant", ["trajbench", "torch"])
def test_mfl(race, entrant):
    simulation = tb.simulate("mfl-a", rng=2027)
    data, priors = simulation.data, tb.Priors(sigma=simulation.priors.sigma)
    settings = {"regularisation": LAMBDA, "bandwidth": BANDWIDTH, "step": STEP, "n_pooled": 1}
    mfl = tb.estimator("mfl", n_particles=PARTICLES, n_steps=STEPS, rescale=False, **settings)

    def error(clouds):
        laws = (simulation.truth.marginal(t, 2000, 0) for t in data.times)
        return f"energy {np.mean(list(map(tb.metrics.energy, clouds, laws, strict=True))):.3f}"

    def ours():
        fit = mfl.fit(data, priors, rng=0)
        return [fit.marginal(t, 1000, 0) for t in data.times]

    work = ours if entrant == "trajbench" else lambda: direct(data, priors.sigma)
    race(f"mfl, {STEPS} steps", entrant, work, error, rounds=2)
