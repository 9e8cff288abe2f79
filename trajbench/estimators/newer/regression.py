"""What the methods that regress a drift on transport plans have in common."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from trajbench.core import checks
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator, setting
from trajbench.numerics.drift_basis import Basis, BasisField, Design, Terms
from trajbench.numerics.sampling import spread_rows

_CELLS_FOR_A_BUMP = 10


@dataclass(frozen=True, kw_only=True)
class Regressed(Estimator):
    """A drift that is linear in its weights, found by ridge regression.

    Parameters
    ----------
    n_bumps
        Gaussian wells at the centres of as many clusters, but at most one for ten cells.
    ridge
        The penalty on the weights, as a share of the mean square of the terms.
    n_components
        With more features than this, it works on that many principal components.
    """

    family = "newer"
    uses = Estimator.uses | {"sigma"}

    n_bumps: int = setting(50, checks.whole(0, 1000))
    ridge: float = setting(1e-3, checks.positive)
    n_components: int = setting(30, checks.whole(1, 50))


class Regression:
    """Of velocities at weighted points `x`. The drift is a gradient, unless its linear part `rotates`."""

    def __init__(
        self,
        settings: Regressed,
        cells: Snapshots,
        x: Array,
        weights: Array,
        rotates: bool,
        rng: np.random.Generator,
    ) -> None:
        count = min(settings.n_bumps, len(cells) // _CELLS_FOR_A_BUMP)
        levels = [(cells.dim, count, 1.0)] if count > 1 else []
        basis, members = Basis.around(cells.x[spread_rows(len(cells), 5000)], levels, rng)
        plain = [Terms.axial(basis, 0), Terms.axial(basis, 1), *(Terms.wells(basis, m) for m in members)]
        across, ties = Terms.linear(basis, 1)
        self.mixing = linalg.block_diag(np.eye(len(ties)) if rotates else ties, np.eye(sum(map(len, plain))))
        self.basis, self.terms, self.times, self.weights = (
            basis,
            Terms.joined([across, *plain]),
            cells.times,
            weights,
        )
        self.design = Design(basis, self.terms, x, rows=range(cells.dim))
        gram = self.mixing.T @ self.design.gram(weights) @ self.mixing
        self.factor = linalg.cho_factor(
            gram + settings.ridge * np.trace(gram) / len(gram) * np.eye(len(gram))
        )

    def __call__(self, velocities: Array) -> BasisField:
        sums = self.design.sums(self.weights[:, None] * velocities) @ self.mixing
        return self.terms.field(self.basis, self.mixing @ linalg.cho_solve(self.factor, sums), self.times)
