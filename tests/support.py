"""Inputs that several tests, and the benchmarks, share."""

from contextlib import contextmanager

import numba
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import norm

import trajbench as tb
from trajbench.fits.masses import Masses
from trajbench.harness.results import collect
from trajbench.harness.tasks import Record
from trajbench.numerics.global_transport import GlobalProblem


@contextmanager
def on_one_thread():
    """For comparing with a result from several."""
    if (threads := numba.get_num_threads()) == 1:
        pytest.skip("there is only one thread")
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(threads)


def process(name):
    return tb.simulate(name, rng=0, n_cells=2).truth.process


def plain_iteration(x, y, epsilon, a, b, penalties, references=(1, 1)):
    """Sinkhorn's plan, as a textbook has it."""
    kernel, v = np.exp(-cdist(x, y, "sqeuclidean") / (2 * epsilon)) * np.outer(*references), np.ones(len(y))
    powers = [1 if tau is None else tau / (tau + epsilon) for tau in penalties]
    for _ in range(5000):
        u = (a / (kernel @ v)) ** powers[0]
        v = (b / (u @ kernel)) ** powers[1]
    return u[:, None] * kernel * v


def gaussian_quantiles(n, mean=0.0, sd=1.0):
    """(n, 1) evenly weighted points with exactly this mean and standard deviation."""
    points = norm.ppf((np.arange(n) + 0.5) / n)
    return (mean + sd * points / points.std())[:, None]


def course(clouds, times=None, **more):
    times = range(len(clouds)) if times is None else times
    return tb.Snapshots(np.vstack(clouds), np.repeat(times, [len(cloud) for cloud in clouds]), **more)


def global_problem(simulation, regularisation=2.15e-3, eps_df=0.025):
    """The gWOT problem for a simulation, by default with the settings of the authors' example."""
    data, growth = simulation.data, simulation.priors.growth
    return GlobalProblem(
        clouds=data.clouds,
        times=data.times,
        sigma=simulation.priors.sigma,
        rates=np.zeros(len(data)) if growth is None else growth[np.concatenate(data.rows_by_time)],
        masses=Masses.of(data, tb.Priors(growth=growth)).sizes,
        regularisation=regularisation,
        bandwidth=np.sqrt(eps_df / 2),
        fit_weight=1.0,
    )


def made_up(scores, kind="simulated", sweeps=()):
    """Results from {estimator: {metric: values}}, where values is (seeds,) or (scenarios, seeds).

    Infinity stands for a failure. A label that is no estimator's name stands for a method.
    """
    records = {}
    for name, row in scores.items():
        tables = {metric: np.atleast_2d(values) for metric, values in row.items()}
        for k, seed in np.ndindex(next(iter(tables.values())).shape):
            found = {metric: table[k, seed] for metric, table in tables.items()}
            broken = np.isinf(list(found.values())).any()
            records["s" + "'" * k, name, seed] = Record(status="failed") if broken else Record(scores=found)
    known = tb.estimator_names()
    estimators = {name: tb.estimator(name if name in known else "wot") for name in scores if name != "oracle"}
    notes = {scenario: "" for scenario, _, _ in records}
    return collect(records, estimators, notes, dict(sweeps), kind=kind, name="made up", title="Made up")


def clusters(n, dim=30, seed=2027):
    """Two snapshots of eight Gaussian clusters, whose proportions differ."""
    rng = np.random.default_rng(seed)
    centres = 2 * rng.normal(size=(8, dim))
    return [centres[rng.choice(8, n, p=rng.dirichlet([3] * 8))] + rng.normal(size=(n, dim)) for _ in range(2)]


def total_variation(fit, other):
    """Between two fits' couplings of the first two times."""
    times = fit.data.times[:2]
    return np.abs(fit.coupling(*times).to_array() - other.coupling(*times).to_array()).sum() / 2


def transport_cost(coupling, x, y):
    """The mean of |x − y|² under a coupling, without forming it."""
    rows, columns = coupling.pull(np.ones(len(y))), coupling.push(np.ones(len(x)))
    return rows @ (x**2).sum(axis=1) + columns @ (y**2).sum(axis=1) - 2 * (x * coupling.pull(y)).sum()


def fork(n=900, dim=2, noise=0.02, seed=0):
    """A thin symmetric Y with arms of length 1, its priors, each cell's time from 0 to 2, and its side."""
    rng = np.random.default_rng(seed)
    time = np.append(np.linspace(0, 1, n // 3), np.tile(np.linspace(1, 2, n // 3), 2))
    side = np.repeat([0, 1, -1], n // 3)
    out = np.maximum(time - 1, 0)
    x = noise * rng.standard_normal((len(time), dim))
    x[:, :2] += np.column_stack([time - 0.4 * out, 0.8 * side * out])
    ends = {name: np.flatnonzero((side == k) & (time > 1.97)) for name, k in (("up", 1), ("down", -1))}
    return tb.Snapshots(x), tb.Priors(root=0, terminal=ends), time, side


def pooled_fork(n, dim=30, seed=0, name="bifurcation"):
    """A simulated snapshot of `n` cells. Beyond 2 dimensions it is lifted, with noise on every axis."""
    from trajbench.simulators import Lift

    seen = {} if dim == 2 else {"observation": Lift(n_genes=dim, noise=0.1)}
    return tb.simulate(name, rng=seed, n_times=100, n_cells=n // 100, pooled=True, step=0.005, **seen)


def chain_of(walk, x=None, n_macrostates=None, **priors):
    """The fit of a method that has this transition matrix for its cells, which lie in order on a line."""
    from trajbench.fits.chain import CHAIN_OUTPUTS, Chain
    from trajbench.fits.fit import Solution

    class Given(tb.Estimator):
        name, family, outputs, min_times = "given", "markov", CHAIN_OUTPUTS, 0
        uses = frozenset({"root", "terminal", "n_states"})

        def solve(self, data, priors, rng):
            chain = Chain(data, priors, walk, rng, n_macrostates)
            return Solution([chain], "direction", diagnostics=chain.diagnostics())

    x = np.arange(walk.shape[0]) if x is None else x
    return Given(rescale=False).fit(tb.Snapshots(x), tb.Priors(**priors), rng=0)


def two_slices(n, name="spreading", seed=2027):
    """Two slices a quarter of the course apart, each in a frame of its own."""
    return tb.simulate(name, rng=seed, times=[0.0, 0.25], duration=0.25, n_cells=n)


def paste_problem(data):
    """The matrices of `paste`'s default objective on two slices: C, D and D'."""
    cost, places = cdist(*data.clouds, "sqeuclidean"), [data.spatial[rows] for rows in data.rows_by_time]
    radius = np.sqrt(sum(z.var(axis=0).sum() * len(z) for z in places) / len(data))
    return cost / cost.mean(), *(cdist(z, z) / radius for z in places)


def fused_objective(plan, cost, first, second, alpha=0.5):
    p, q = plan.sum(axis=1), plan.sum(axis=0)
    distortion = p @ first**2 @ p + q @ second**2 @ q - 2 * (first @ plan * (plan @ second)).sum()
    return (1 - alpha) * (cost * plan).sum() + alpha * distortion
