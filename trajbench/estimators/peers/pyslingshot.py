"""The pyslingshot package."""

from dataclasses import dataclass
from unittest import mock

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.peers import Peer, quietly
from trajbench.estimators.pseudotime.slingshot import Slingshot
from trajbench.estimators.snapshot import SnapshotMethod
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import ORDERING_OUTPUTS, Ordering


@dataclass(frozen=True, kw_only=True)
class PeerSlingshot(Peer, SnapshotMethod):
    """A Python port of Slingshot, on the clusters that `slingshot` uses. It is not given the ends."""

    name = "peer:pyslingshot"
    package = "pyslingshot"
    citation, bibtex, outputs = Slingshot.citation, Slingshot.bibtex, ORDERING_OUTPUTS

    n_clusters: int = setting(Slingshot.n_clusters, checks.whole(2))
    rounds: int = setting(10, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        x = np.array(self.space(data))
        names, member = Slingshot(n_clusters=self.n_clusters).clusters(x, data, rng)
        with quietly():
            from pyslingshot import slingshot

            # It stores a 1 × 1 array as a number, which NumPy no longer allows.
            distance = slingshot.mahalanobis
            with mock.patch.object(slingshot, "mahalanobis", lambda *pair: distance(*pair).item()):
                model = slingshot.Slingshot(
                    x, np.eye(len(names))[member], start_node=int(member[priors.root])
                )
                model.fit(self.rounds)
        return Solution([Ordering(data, model.unified_pseudotime)], "direction")
