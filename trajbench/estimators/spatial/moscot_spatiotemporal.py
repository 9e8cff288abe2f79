"""moscot's spatiotemporal problem."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.spatial.slices import Slice, SliceCoupling, by_mean, components
from trajbench.estimators.transport.moscot import exponent, penalty
from trajbench.numerics.bilinear import Cost
from trajbench.numerics.distances import radius
from trajbench.numerics.gromov import EntropicStep, Structure, fused_gromov
from trajbench.numerics.marginals import Resources
from trajbench.numerics.plans import Plan, ProductPlan
from trajbench.numerics.sinkhorn import Side

_MARGINAL_TOL = 1e-3


@dataclass(frozen=True, kw_only=True)
class MoscotSpatiotemporal(SliceCoupling):
    """Entropic transport that keeps expression and squared distances, from cells weighted by their growth.

    Each round is Sinkhorn's plan for L + (1 − alpha)/alpha × C, with L as in `numerics.gromov`. Each matrix
    is divided by its mean, so a slice's size does not count. The other settings are those of `moscot`.
    """

    name = "moscot-spatiotemporal"
    citation = "Klein et al. 2025, Nature"
    bibtex = cite("klein2025")
    uses = SliceCoupling.uses | {"growth"}

    alpha: float = setting(0.5, exponent)
    epsilon: float = setting(1e-3, checks.positive)
    tau_a: float = setting(1.0, exponent)
    tau_b: float = setting(1.0, exponent)
    n_components: int = setting(30, checks.count)
    tol: float = setting(1e-6, checks.positive)

    def couple(self, first: Slice, second: Slice, priors: Priors, rng: np.random.Generator) -> Plan:
        cost = by_mean(Cost.squared(*components(first, second, self.n_components))) * (1 / self.alpha - 1)
        source = Side(first.z, source_masses(first, second, priors), penalty(self.epsilon, self.tau_a))
        target = Side.uniform(second.z, penalty(self.epsilon, self.tau_b))
        step = EntropicStep(cost, 1.0, (source, target), self.epsilon, Resources(_MARGINAL_TOL))
        one, other = (Structure.squared(side.z / (np.sqrt(2) * radius(side.z))) for side in (first, second))
        return fused_gromov(
            one, other, step, ProductPlan(source.masses, target.masses), self.tol, self.max_iter
        )


def source_masses(first: Slice, second: Slice, priors: Priors) -> Array:
    rates = np.zeros(len(first)) if priors.growth is None else priors.growth[first.rows]
    return softmax(rates * (second.time - first.time))
