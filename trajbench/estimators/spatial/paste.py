"""PASTE."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.spatial.slices import Slice, SliceCoupling, by_mean, independent, profiles
from trajbench.numerics.bilinear import Cost
from trajbench.numerics.gromov import ExactStep, fused_gromov
from trajbench.numerics.plans import Plan, SparsePlan

_MOMENTUM, _COARSE_FROM, _STRIDE = 0.9, 400, 4


@dataclass(frozen=True, kw_only=True)
class PASTE(SliceCoupling):
    """Exact transport that keeps both expression and the distances between cells.

    It minimises (1 − alpha) ⟨C, π⟩ + alpha Σ (D_ik − D'_jl)² π_ij π_kl. C is the KL divergence between
    profiles of counts, or else the squared distance in x, over its mean. D is in units of the tissue's
    radius.

    Parameters
    ----------
    rank
        Of the approximation of D. By default a twelfth of the cells, but from 48 to 256.
    """

    name = "paste"
    citation = "Zeira, Land, Strzalkowski and Raphael 2022, Nature Methods"
    bibtex = cite("zeira2022")
    uses = SliceCoupling.uses | {"counts"}

    alpha: float = setting(0.5, checks.between(0, 1))
    rank: int | None = setting(None, checks.whole(4))
    tol: float = setting(1e-12, checks.positive)

    def couple(self, first: Slice, second: Slice, priors: Priors, rng: np.random.Generator) -> Plan:
        if min(len(first), len(second)) < _COARSE_FROM:
            return self.descend(first, second, independent(first, second))
        few = (replace(side, rows=side.rows[::_STRIDE], z=side.z[::_STRIDE]) for side in (first, second))
        coarse = self.couple(next(few), next(few), priors, rng)
        assert isinstance(coarse, SparsePlan)
        pairs = coarse.matrix.tocoo()
        start = sparse.coo_array(
            (pairs.data, (_STRIDE * pairs.row, _STRIDE * pairs.col)), (len(first), len(second))
        )
        return self.descend(first, second, SparsePlan(start))

    def descend(self, first: Slice, second: Slice, start: Plan) -> Plan:
        checks.require_memory(12 * len(first) * len(second), "PASTE's costs", "Lower max_cells.")
        shares = profiles(first, second)
        cost = Cost.squared(first.x, second.x) if shares is None else Cost.divergence(*shares)
        step = ExactStep((by_mean(cost) if self.rescale else cost) * (1 - self.alpha), 2 * self.alpha)
        one, other = (
            side.distances(self.rank or min(max(len(side) // 12, 48), 256)) for side in (first, second)
        )
        return fused_gromov(one, other, step, start, self.tol, self.max_iter, _MOMENTUM)
