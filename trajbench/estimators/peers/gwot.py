"""The authors' gwot package."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.peers import Peer, quietly
from trajbench.estimators.transport.gwot import GlobalWaddingtonOT
from trajbench.fits.fit import Solution
from trajbench.numerics.global_transport import GlobalProblem, GlobalSolution
from trajbench.numerics.plans import DensePlan

_ROUND = 50


@contextmanager
def _in_double() -> Iterator[None]:
    """Their code makes its tensors in torch's default precision."""
    import torch

    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(usual)


@dataclass(frozen=True, kw_only=True)
class PeerGWOT(Peer, GlobalWaddingtonOT):
    """The authors' global Waddington-OT, on `gwot`'s problem: their package has no default smoothing.

    `tol` is their gap, and `max_iter` counts their L-BFGS iterations.
    """

    name = "peer:gwot"
    package = "gwot"

    least_sigma: float | None = setting(0, checks.between(0), length=1, time=-0.5)
    max_iter: int = setting(1250, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        with _in_double():
            return super().solve(data, priors, rng)

    def _minimise(self, problem: GlobalProblem) -> GlobalSolution:
        n_times, n = len(problem.clouds), len(problem.rates)
        checks.require_memory(60 * n_times * n * n, f"The gwot package on {n:,} cells", "Use gwot.")
        model = solved_model(problem, self.tol, self.max_iter)
        laws = np.log(np.maximum(model.get_R().detach().numpy(), 1e-300))
        plans = [_plan(model.get_coupling_reg(i, model.get_K(i))) for i in range(n_times - 1)]
        readouts = [_plan(model.get_coupling_df(i).T[model.t_idx == i]) for i in range(n_times)]
        arrived = np.array([plan.T.log_row_mass for plan in plans])
        surplus = laws[1:] - arrived - np.outer(np.diff(problem.times), problem.rates)
        objective, bound = model.primal_obj().item(), -model.dual_obj().item()
        diagnostics = Diagnostics(
            abs(objective - bound) < self.tol, residual=abs(objective - bound), loss=(-bound,)
        )
        return GlobalSolution(
            np.vstack(problem.clouds), laws, plans, surplus, readouts, objective, diagnostics
        )


def solved_model(problem: GlobalProblem, tol: float, max_iter: int, optimum: float | None = None) -> Any:
    """Their model, solved as in their example.

    Their own gap can pass through 0 far from the solution. Given the `optimum`, they stop within `tol` of it.
    """
    with quietly(), _in_double():
        import scipy
        import sklearn.metrics  # noqa: F401  (their code uses it without importing it)
        import torch

        scipy.matrix = np.matrix  # their code imports this name, which SciPy has dropped
        from gwot.models import OTModel
        from gwot.ts import TimeSeries

        sizes, gaps = [len(cloud) for cloud in problem.clouds], np.diff(problem.times)
        series = TimeSeries(
            np.vstack(problem.clouds), gaps, np.repeat(range(len(sizes)), sizes), D=problem.sigma**2
        )
        model = OTModel(
            series,
            lamda_reg=problem.regularisation,
            lamda=torch.full((len(sizes),), problem.fit_weight),
            eps_df=torch.full((len(sizes),), 2 * problem.bandwidth**2),
            m=torch.tensor(problem.masses),
            g=torch.tensor(np.exp(np.outer(gaps, problem.rates))),
            kappa=torch.tensor(problem.growth_penalty / gaps),
            growth_constraint="KL" if np.isfinite(problem.growth_penalty) else "exact",
            pi_0="uniform",
            use_keops=False,
        )
        if optimum is not None:
            model.primal_obj = lambda: torch.tensor(optimum)
        model.uv_init = lambda *_: None  # or it returns the round before the one that met the tolerance
        rounds, each = -(-max_iter // _ROUND), min(max_iter, _ROUND)
        model.solve_lbfgs(steps=rounds, max_iter=each, lr=1, history_size=50, factor=2, tol=tol, retry_max=0)
    return model


def _plan(tensor: Any) -> DensePlan:
    return DensePlan(tensor.detach().numpy())
