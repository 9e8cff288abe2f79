"""What the methods that need all cells in one frame have in common."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator, inner_method, setting
from trajbench.estimators.spatial.rigid_ot import RigidOT
from trajbench.estimators.spatial.slices import too_thin


@dataclass(frozen=True, kw_only=True)
class Aligning(Estimator):
    """A method that first brings several slices into one frame. Cells without times are one slice.

    Parameters
    ----------
    aligner
        The estimator that does so. By default `rigid-ot`.
    align
        False says that the slices are in one frame already.
    """

    family = "spatial"
    own_uses: ClassVar[frozenset[str]] = frozenset()

    aligner: Estimator | None = inner_method(None, "aligned")
    align: bool = setting(True, checks.flag)

    @property
    def uses(self) -> frozenset[str]:  # type: ignore[override]
        return self.own_uses | (self.aligner.uses | self.aligner.needs if self.aligner else set())

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        return super().why_not(data, priors) or too_thin(data)

    def positions(
        self, data: Snapshots, priors: Priors, rng: np.random.Generator
    ) -> tuple[Array, Diagnostics]:
        assert data.spatial is not None
        if not self.align or len(data.times) < 2:
            return data.spatial, Diagnostics()
        fit = (self.aligner or RigidOT()).fit(data, priors, rng)
        return fit.aligned(), fit.diagnostics


def after(aligning: Diagnostics, own: Diagnostics) -> Diagnostics:
    """A method's record, with what its aligner has to add."""
    return replace(
        own, converged=own.converged and aligning.converged, chosen={**aligning.chosen, **own.chosen}
    )
