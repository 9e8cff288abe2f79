"""Losses between clouds of points, with gradients. Plans are solved in NumPy, and then held fixed."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import xlogy
from torch import Tensor

from trajbench.core.types import Array
from trajbench.numerics.batched import relax
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.networks import as_array
from trajbench.numerics.simplex import Simplex

_TOL, _SWEEPS, _NEAREST = 0.01, 60, 5


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    return torch.addmm(x.square().sum(1, keepdim=True) + y.square().sum(1), x, y.T, alpha=-2).clamp(min=0)


def nearest_rows(x: Tensor, cells: Tensor) -> Tensor:
    """For each point, that of the nearest cell. NumPy finds the least of a row several times faster."""
    scores = torch.addmm(cells.square().sum(1), x.detach(), cells.T, alpha=-2)
    return torch.from_numpy(scores.numpy().argmin(axis=1)) if scores.is_cpu else scores.argmin(1)


def transport_cost(x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    """The squared Wasserstein distance between two clouds of one size. x may have `weights`."""
    centred = squared_distances(x - x.mean(0), y - y.mean(0))  # the same plan, which is found sooner
    weights = None if weights is None else weights / weights.sum()
    if not torch.isfinite(total := centred.sum() + (0 if weights is None else weights.sum())):
        return total
    costs = _doubles(centred)
    if weights is None:
        return (x - y[linear_sum_assignment(costs)[1]]).square().sum(1).mean()
    costs -= costs.min(axis=0)
    simplex = Simplex(_doubles(weights), np.ones(len(y)))
    plan = simplex.solve(costs).matrix.tocoo()
    cost = (x[plan.row] - y[plan.col]).square().sum(1) @ x.new_tensor(plan.data)
    prices = x.new_tensor(simplex.prices(costs)) + 2 * (x @ (x.mean(0) - y.mean(0))).detach()
    return cost + (weights - weights.detach()) @ prices


def entropic_cost(
    x: Tensor, y: Tensor, epsilon: float, a: Array | None = None, b: Array | None = None
) -> Tensor:
    """⟨½|x − y|², π⟩ + ε KL(π | a ⊗ b) at the best plan, to a marginal error of about 1%."""
    if not torch.isfinite(total := x.sum() + y.sum()):
        return total
    a, b = (np.full(len(m), 1 / len(m)) if w is None else w / w.sum() for m, w in ((x, a), (y, b)))
    log_v, plan = np.log(b), np.empty((len(x), len(y)), np.float32)
    source, target = _doubles(x), _doubles(y)
    # Centring changes no plan, and the solver starts nearer to it.
    _, _, v, _, _ = relax(
        source - a @ source,
        target - b @ target,
        epsilon,
        np.log(a),
        np.log(b),
        0.0,
        0.0,
        log_v,
        plan,
        _TOL,
        _SWEEPS,
    )
    plan *= v
    plan *= (a / plan.sum(axis=1))[:, None]
    spread = xlogy(plan, plan).sum() - a @ np.log(a) - b @ np.log(b)
    return (torch.from_numpy(plan).to(x.device) * squared_distances(x, y)).sum() / 2 + epsilon * spread


def sinkhorn_divergence(x: Tensor, y: Tensor, epsilon: float, weights: Array | None = None) -> Tensor:
    """That of x from y, without the term in y alone. The two halves of x must be drawn apart.

    The term in x alone is taken between the halves, so that few points do not make it reward collapse.
    """
    halves, masses = x.chunk(2), [None, None] if weights is None else np.split(weights, 2)
    across = sum(entropic_cost(half, y, epsilon, a) for half, a in zip(halves, masses, strict=True))
    return (across - entropic_cost(halves[0], halves[1], epsilon, *masses)) / 2


def manifold_hinge(x: Tensor, cells: Tensor, reach: float) -> Tensor:
    """A column: the mean of how far each point is beyond `reach` of its five nearest cells."""
    nearest = squared_distances(x.detach(), cells).topk(min(_NEAREST, len(cells)), largest=False)[1]
    gaps = ((x[:, None] - cells[nearest]).square().sum(2) + 1e-12).sqrt()
    return (gaps - reach).relu().mean(1, keepdim=True)


def kernel_log_density(x: Tensor, centres: Tensor, width: Tensor) -> Tensor:
    """Of a Gaussian kernel density, as a column."""
    logs = squared_distances(x / width, centres / width) / -2
    top = logs.detach().amax(1, keepdim=True)
    mean = (logs - top).clamp(min=-40).exp().mean(1, keepdim=True)
    return mean.log() + top - x.shape[1] * (width * (2 * np.pi) ** 0.5).log()


def _doubles(values: Tensor) -> Array:
    return as_array(values).astype(float)


def usual_reach(cells: Array) -> float:
    """For `manifold_hinge`: nine in ten of the cells have their five nearest within it."""
    return float(np.quantile(Neighbours.of(cells, _NEAREST + 1).distances[:, -1], 0.9))
