"""Mean-field Langevin: global Waddington-OT without a mesh."""

from dataclasses import dataclass, replace

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator, setting
from trajbench.estimators.references import cite
from trajbench.estimators.transport.gwot_smoothing import noise_and_movement
from trajbench.fits.couplings import COUPLING_OUTPUTS, Couplings, Support
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.numerics.batched import Problem, solve_all
from trajbench.numerics.distances import nearest
from trajbench.numerics.gibbs import Gibbs, noise_epsilon
from trajbench.numerics.langevin import LangevinProblem, evolve
from trajbench.numerics.marginals import Resources
from trajbench.numerics.noise import within_variance
from trajbench.numerics.plans import GibbsPlan
from trajbench.numerics.sampling import thin
from trajbench.numerics.sinkhorn import Side

MAX_PARTICLES = 5000
_RATE_CELLS = 5000
_BANDWIDTH, _TEMPERATURE, _STEP = 1.2, 0.04, 0.7  # set on wells and forks, with seeds that are not scored


@dataclass(frozen=True, kw_only=True)
class MeanFieldLangevin(Estimator):
    """Free particles at each time, pulled by the cells and by their neighbours in time, and shaken by noise.

    `trajbench.numerics.langevin` states the objective. The settings that are None are chosen from the data.

    Parameters
    ----------
    regularisation, bandwidth, step
        The paper's λ (a time over a squared length), h (a length) and η (a squared length).
    n_particles, n_steps
        Particles at each time, and steps.
    n_pooled
        How many states from the second half of the steps make up the answer. The paper takes the last alone.
    annealing
        The factor on σ², h² and η at the start. It decays to 1 over the first half of the steps.
    growth_penalty
        A squared length that makes the marginals of each interval's plan soft. By default they are exact.
    """

    name = "mfl"
    usual_seconds = 12.0
    family = "transport"
    citation = "Chizat, Zhang, Heitz and Schiebinger 2022, NeurIPS"
    bibtex = cite("chizat2022")
    outputs = COUPLING_OUTPUTS
    needs = frozenset({"sigma"})
    uses = Estimator.uses | {"growth"}
    presets = {  # noqa: RUF012
        "smoke": {"n_particles": 30, "n_steps": 40},
        "gate": {"n_steps": 200},
        "paper": {"n_steps": 2500, "n_pooled": 1},
    }

    regularisation: float | None = setting(None, checks.positive, length=-2, time=1)
    bandwidth: float | None = setting(None, checks.positive, length=1)
    step: float | None = setting(None, checks.positive, length=2)
    n_particles: int = setting(100, checks.whole(1, MAX_PARTICLES))
    n_steps: int = setting(500, checks.count)
    n_pooled: int = setting(10, checks.count)
    annealing: float = setting(1.0, checks.between(1))
    growth_penalty: float | None = setting(None, checks.positive, length=2)

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        return self.outputs if priors.growth is None else self.outputs | {"growth"}

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        problem, step = self._problem(data, priors)
        start = np.array([cloud[thin(np.ones(len(cloud)), self.n_particles, rng)] for cloud in data.clouds])
        heats = self.annealing ** np.maximum(1 - 2 * np.arange(1, self.n_steps + 1) / self.n_steps, 0)
        kept = np.linspace(self.n_steps - 1, self.n_steps // 2, self.n_pooled).astype(int)
        states, energies = evolve(problem, start, step, heats, kept, rng)

        particles = np.concatenate(states, axis=1)
        masses, epsilons = (
            np.exp(problem.log_masses(particles)),
            noise_epsilon(problem.sigma, np.diff(data.times)),
        )
        problems = [
            Problem(Side(x, a, problem.penalty, np.log(a)), Side(y, b, problem.penalty, np.log(b)), epsilon)
            for x, y, a, b, epsilon in zip(particles, particles[1:], *masses, epsilons, strict=False)
        ]
        plans = solve_all(problems, Resources(1e-4), 10_000)
        supports = [_support(*pair, problem.bandwidth) for pair in zip(data.clouds, particles, strict=True)]
        values = {"regularisation": problem.regularisation, "bandwidth": problem.bandwidth, "step": step}
        diagnostics = replace(
            Diagnostics.combine([plan.diagnostics for plan in plans]),
            iterations=self.n_steps,
            loss=tuple(energies),
            chosen={name: value for name, value in values.items() if getattr(self, name) is None},
        )
        parts = [Direct(growth=priors.growth), Couplings(data, priors, plans, problem.sigma, supports)]
        return Solution(parts, sigma=problem.sigma, diagnostics=diagnostics)

    def _problem(self, data: Snapshots, priors: Priors) -> tuple[LangevinProblem, float]:
        assert priors.sigma is not None
        gaps, sizes = np.diff(data.times), np.array([len(cloud) for cloud in data.clouds])
        # A snapshot of one cell is as far from its law as cells are from their mean.
        noise = noise_and_movement(data.clouds)[0]
        noise += np.mean(sizes == 1) * max(within_variance(data.clouds) - noise, 0)
        bandwidth = self.bandwidth or _BANDWIDTH * np.sqrt(noise / data.dim)
        regularisation = self.regularisation or _TEMPERATURE / (len(data) ** 0.25 * priors.sigma**2)
        stiffness = sizes.max() / (len(data) * bandwidth**2) + 2 * regularisation / gaps.min()
        every = -(-len(data) // _RATE_CELLS)

        def rates(particles: Array) -> Array:
            """That of the nearest cell of any time."""
            rows = nearest(particles.reshape(-1, data.dim), data.x[::every])
            return priors.growth[::every][rows].reshape(particles.shape[:2])

        problem = LangevinProblem(
            clouds=data.clouds,
            times=data.times,
            sigma=priors.sigma,
            regularisation=regularisation,
            bandwidth=bandwidth,
            rates=None if priors.growth is None else rates,
            penalty=self.growth_penalty or np.inf,
        )
        return problem, self.step or _STEP / stiffness


def _support(cells: Array, particles: Array, bandwidth: float) -> Support:
    """A cell is read through the particles, each by how well it explains the cell."""
    readout = GibbsPlan(Gibbs(cells, particles, bandwidth**2), np.zeros(len(cells)), np.zeros(len(particles)))
    return Support(particles, np.zeros(len(particles)), readout.transition())
