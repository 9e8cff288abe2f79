"""scanpy's diffusion pseudotime."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.peers import Peer, quietly
from trajbench.estimators.pseudotime.dpt import DPT
from trajbench.estimators.snapshot import GraphMethod
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import ORDERING_OUTPUTS, Ordering


@dataclass(frozen=True, kw_only=True)
class PeerScanpy(Peer, GraphMethod):
    """scanpy's neighbours, diffusion map and DPT, with their defaults."""

    name = "peer:scanpy"
    package = "scanpy"
    citation, bibtex, outputs = DPT.citation, DPT.bibtex, ORDERING_OUTPUTS

    n_modes: int = setting(10, checks.whole(3))

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        cells = with_pseudotime(self.space(data), priors.root, self.n_neighbours, self.n_modes)
        return Solution([Ordering(data, cells.obs["dpt_pseudotime"].to_numpy(float))], "direction")


def with_pseudotime(x: Array, root: Any, n_neighbours: int, n_modes: int = 10) -> Any:
    """An AnnData after the three calls."""
    with quietly(), np.printoptions():  # scanpy changes them
        import scanpy

        cells = scanpy.AnnData(x.astype(np.float32), uns={"iroot": root})
        scanpy.pp.neighbors(cells, n_neighbours, use_rep="X")
        scanpy.tl.diffmap(cells, n_modes)
        scanpy.tl.dpt(cells, n_modes)
    return cells
