"""Rigid-body-invariant optimal transport."""

from dataclasses import dataclass, replace

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.spatial.slices import Slice, SliceCoupling, components
from trajbench.numerics.plans import Plan
from trajbench.numerics.rigid import Pair


@dataclass(frozen=True, kw_only=True)
class RigidOT(SliceCoupling):
    """Exact transport together with the rotation and the shift that make it cheapest.

    The cost is alpha |z − R z' − r|² + (1 − alpha) |x − x'|², where the tissue and the cells each have a
    radius of 1. All rotations are searched. Where several fit alike, it takes the one that
    turns the slice least, and counts that in ``diagnostics.chosen["ambiguous_turns"]``.

    Parameters
    ----------
    tol
        It stops when a round turns the slice by fewer degrees than this.
    """

    name = "rigid-ot"
    citation = "Cohen and Guibas 1999, ICCV; Peng, Zhou and Li 2024"
    bibtex = cite("cohen1999", "peng2024")

    alpha: float = setting(0.5, checks.between(1e-6, 1))
    n_components: int = setting(30, checks.count)
    tol: float = setting(0.02, checks.positive)

    def couple(self, first: Slice, second: Slice, priors: Priors, rng: np.random.Generator) -> Plan:
        checks.require_memory(8 * len(first) * len(second), "Rigid transport's costs", "Lower max_cells.")
        x, y = (
            np.hstack([np.sqrt(1 - self.alpha) * expression, np.sqrt(self.alpha) * side.z])
            for expression, side in zip(
                components(first, second, self.n_components), (first, second), strict=True
            )
        )
        pair = Pair(x, y, first.z.shape[1])
        start, is_open = pair.search(first.turn @ second.turn.T, rng)
        plan = pair.descend(start, self.tol, self.max_iter).plan
        plan.diagnostics = replace(plan.diagnostics, chosen={"ambiguous_turns": int(is_open)})
        return plan
