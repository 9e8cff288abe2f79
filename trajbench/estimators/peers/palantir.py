"""The authors' Palantir package."""

from dataclasses import dataclass

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.peers import Peer, quietly
from trajbench.estimators.pseudotime.palantir import Palantir
from trajbench.estimators.snapshot import GraphMethod
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import ORDERING_OUTPUTS, Ordering
from trajbench.numerics.distances import nearest


@dataclass(frozen=True, kw_only=True)
class PeerPalantir(Peer, GraphMethod):
    """The authors' Palantir, with their defaults. Each terminal state is given as its most central cell.

    Parameters
    ----------
    keep_root
        False, their default, moves the root to the nearest extreme of a diffusion component.
    """

    name = "peer:palantir"
    package = "palantir"
    citation, bibtex, outputs = Palantir.citation, Palantir.bibtex, ORDERING_OUTPUTS | {"fates"}
    uses = frozenset({"terminal"})

    n_neighbours: int = setting(30, checks.whole(6))
    n_modes: int = setting(10, checks.whole(3))
    n_waypoints: int = setting(1200, checks.whole(3))
    keep_root: bool = setting(False, checks.flag)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        x = self.space(data)
        ends = {
            name: str(rows[nearest(x[rows].mean(axis=0, keepdims=True), x[rows])[0]])
            for name, rows in (priors.terminal or {}).items()
        }
        with quietly():
            import palantir
            import pandas as pd

            table = pd.DataFrame(x, index=np.arange(len(x)).astype(str))
            maps = palantir.utils.run_diffusion_maps(table, self.n_modes, self.n_neighbours)
            found = palantir.core.run_palantir(
                palantir.utils.determine_multiscale_space(maps),
                str(priors.root),
                list(ends.values()) or None,
                self.n_neighbours,
                self.n_waypoints,
                use_early_cell_as_start=self.keep_root,
                seed=int(rng.integers(2**31)),
            )
        chances = found.branch_probs[list(ends.values()) or list(found.branch_probs)].to_numpy() + 1e-12
        names = list(ends) or [f"state {k + 1}" for k in range(chances.shape[1])]
        fates = Direct(fates=(chances / chances.sum(axis=1, keepdims=True), names))
        return Solution([Ordering(data, found.pseudotime.to_numpy()), fates], "direction")
