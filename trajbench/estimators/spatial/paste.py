"""PASTE."""

from dataclasses import dataclass

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.spatial.slices import Slice, SliceCoupling, by_mean, independent, profiles
from trajbench.numerics.bilinear import Cost
from trajbench.numerics.gromov import ExactStep, fused_gromov
from trajbench.numerics.plans import Plan

_MOMENTUM = 0.9


@dataclass(frozen=True, kw_only=True)
class PASTE(SliceCoupling):
    """Exact transport that keeps both expression and the distances between cells.

    It minimises (1 − alpha) ⟨C, π⟩ + alpha Σ (D_ik − D'_jl)² π_ij π_kl. C is the KL divergence between
    profiles of counts, or else the squared distance in x, over its mean. D is in units of the tissue's
    radius.

    Parameters
    ----------
    rank
        Of the approximation of D.
    """

    name = "paste"
    citation = "Zeira, Land, Strzalkowski and Raphael 2022, Nature Methods"
    bibtex = cite("zeira2022")
    uses = SliceCoupling.uses | {"counts"}

    alpha: float = setting(0.5, checks.between(0, 1))
    rank: int = setting(48, checks.whole(4))
    tol: float = setting(1e-12, checks.positive)

    def couple(self, first: Slice, second: Slice, priors: Priors, rng: np.random.Generator) -> Plan:
        return self.descend(first, second, independent(first, second))

    def descend(self, first: Slice, second: Slice, start: Plan) -> Plan:
        checks.require_memory(12 * len(first) * len(second), "PASTE's costs", "Lower max_cells.")
        shares = profiles(first, second)
        cost = Cost.squared(first.x, second.x) if shares is None else Cost.divergence(*shares)
        step = ExactStep((by_mean(cost) if self.rescale else cost) * (1 - self.alpha), 2 * self.alpha)
        structures = first.distances(self.rank), second.distances(self.rank)
        return fused_gromov(*structures, step, start, self.tol, self.max_iter, _MOMENTUM)
