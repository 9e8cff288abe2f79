"""The authors' scVelo package."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar
from unittest import mock

import numba
import numpy as np
import pandas as pd
from scipy import sparse

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.peers import Peer, quietly
from trajbench.estimators.snapshot import GraphMethod
from trajbench.estimators.velocity.stochastic import Stochastic
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution


@dataclass(frozen=True, kw_only=True)
class _PeerScVelo(Peer, GraphMethod):
    """scVelo from the counts to its velocity graph, with neighbours in x. Velocities in x are its arrows.

    Parameters
    ----------
    recurse
        True, its default, puts the neighbours' neighbours in the graph too.
    """

    package = "scvelo"
    citation, bibtex = Stochastic.citation, Stochastic.bibtex
    outputs = frozenset({"gene_velocity", "velocity"})
    needs, uses = Stochastic.needs, frozenset()
    mode: ClassVar[str]

    n_neighbours: int = setting(30, checks.whole(3))
    recurse: bool = setting(True, checks.flag)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        cells = with_velocity(with_moments(data, self.space(data), self.n_neighbours), self.mode)
        with quietly():
            import scvelo

            scvelo.tl.velocity_graph(cells, n_recurse_neighbors=1 + self.recurse, show_progress_bar=False)
        assert data.spliced is not None
        rates, fitted = np.zeros(data.spliced.shape), cells.var["velocity_genes"].to_numpy(bool)
        rates[:, cells.var_names[fitted].astype(int)] = np.nan_to_num(cells.layers["velocity"][:, fitted])
        return Solution([Direct(gene_velocity=rates), _Arrows(cells, data.x)], "direction")


@dataclass(frozen=True, eq=False)
class _Arrows:
    cells: Any
    x: Array

    def velocity(self) -> Array:
        with quietly():
            import scvelo

            self.cells.obsm["X_given"] = np.array(self.x)
            scvelo.tl.velocity_embedding(self.cells, "given", autoscale=False)
        return np.nan_to_num(self.cells.obsm["velocity_given"])


def with_moments(data: Snapshots, x: Array, n_neighbours: int = 30) -> Any:
    """An AnnData whose genes are named by their columns in `data`."""
    with quietly():
        import scanpy
        import scvelo

        layers = {
            name: sparse.csr_matrix(getattr(data, name), dtype=np.float32, copy=True)
            for name in ("spliced", "unspliced")
        }
        cells = scanpy.AnnData(layers["spliced"].copy(), layers=layers, obsm={"X_pca": x.astype(np.float32)})
        scvelo.pp.filter_and_normalize(cells, min_shared_counts=20)
        scanpy.pp.neighbors(cells, n_neighbours, use_rep="X_pca")
        scvelo.pp.moments(cells, n_neighbors=None)
    return cells


@contextmanager
def _as_in_old_pandas() -> Iterator[None]:
    """scVelo gives lists to `pandas.unique` and writes into a column's values. Neither is allowed now."""
    from scvelo.tools import _em_model_core as model

    shared = pd.Series.values.fget
    with (
        mock.patch.object(model, "make_unique_list", lambda names, **_: list(dict.fromkeys(names))),
        mock.patch.object(pd.Series, "values", property(lambda column: shared(column).copy())),
    ):
        yield


def with_velocity(cells: Any, mode: str) -> Any:
    with quietly(), _as_in_old_pandas():
        import scvelo

        if mode == "dynamical":
            scvelo.tl.recover_dynamics(cells, n_jobs=numba.get_num_threads(), show_progress_bar=False)
        # The stochastic mode stores a vector of one entry as a number, which NumPy no longer allows.
        inverse = np.linalg.pinv
        with mock.patch("numpy.linalg.pinv", lambda m: inverse(m)[0] if m.shape == (1, 1) else inverse(m)):
            scvelo.tl.velocity(cells, mode=mode)
    return cells


class PeerSteadyState(_PeerScVelo):
    """scVelo's deterministic mode."""

    name, mode = "peer:scvelo-steady-state", "deterministic"


class PeerStochastic(_PeerScVelo):
    """scVelo's stochastic mode."""

    name, mode = "peer:scvelo-stochastic", "stochastic"


class PeerDynamical(_PeerScVelo):
    """scVelo's dynamical mode."""

    name, mode = "peer:scvelo-dynamical", "dynamical"
