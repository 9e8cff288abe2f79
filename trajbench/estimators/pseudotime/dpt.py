"""Diffusion pseudotime."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import GraphMethod, joined
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import ORDERING_OUTPUTS, Ordering
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.spectrum import diffusion_space, time_from

_BRANCHING_CELLS, _SHORTEST_BRANCH = 1500, 5


@dataclass(frozen=True, kw_only=True)
class DPT(GraphMethod):
    """The distance from the root in a space that sums diffusion over all lengths of time.

    dpt(i, j)² = Σ_m (λ_m / (1 − λ_m))² (ψ_m(i) − ψ_m(j))², over the eigenpairs after the first of the
    density-normalised walk. Pseudotime is that distance over its largest value.

    Parameters
    ----------
    n_modes
        The number of eigenpairs, counting the first.
    kernel
        "umap" for scanpy's default weights, or "gaussian" for the paper's.
    symmetric
        True takes ψ from the walk's symmetric form, as published. False takes its right eigenvectors, which
        lack the noise of each cell's degree.
    """

    name = "dpt"
    citation = "Haghverdi et al. 2016, Nature Methods"
    bibtex = cite("haghverdi2016")
    outputs = ORDERING_OUTPUTS | {"embedding", "branches"}

    n_modes: int = setting(10, checks.whole(2, 200))
    kernel: str = setting("umap", checks.one_of("umap", "gaussian"))
    symmetric: bool = setting(True, checks.flag)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        neighbours = self.neighbours(data)
        graph = neighbours.fuzzy() if self.kernel == "umap" else neighbours.gaussian()
        space = diffusion_space(graph, rng, self.n_modes, self.symmetric)
        parts = [Ordering(data, time_from(space, priors.root)), _Diffusion(space, priors.root)]
        return Solution(parts, "direction", diagnostics=joined(neighbours))


@dataclass(frozen=True, eq=False)
class _Diffusion:
    space: Array
    root: Any

    def embedding(self) -> Array:
        return self.space

    def branches(self) -> Array:
        """One fork. From each of three tips, a branch runs while the other two come nearer together."""
        tips, away = [], np.linalg.norm(self.space - self.space[self.root], axis=1)
        for k in range(3):
            tips.append(np.linalg.norm(self.space - self.space[away.argmax()], axis=1))
            away = tips[-1] if k == 0 else tips[0] + tips[1]
        distances = np.array(sorted(tips, key=lambda row: row[self.root]))
        sample = distances[:, spread_rows(len(self.space), _BRANCHING_CELLS)]
        inside = np.array([distances[k] <= _branch_length(*np.roll(sample, -k, axis=0)) for k in range(3)])
        names = np.array(["branch 1", "branch 2", "branch 3", "undecided"])
        return names[np.where(inside.sum(axis=0) == 1, inside.argmax(axis=0), 3)]


def _branch_length(own: Array, second: Array, third: Array) -> float:
    """The distance from a tip at which Kendall's τ of the other two, before less after, is highest."""
    order, n = np.argsort(own), len(own)
    if n < 2 * _SHORTEST_BRANCH:
        return 0.0
    agree = np.triu(np.sign(second[order, None] - second[order]) * np.sign(third[order, None] - third[order]))
    cuts = np.arange(_SHORTEST_BRANCH, n - _SHORTEST_BRANCH + 1)
    before = np.cumsum(agree.sum(axis=0))[cuts - 1] / (cuts * (cuts - 1))
    after = np.cumsum(agree.sum(axis=1)[::-1])[n - cuts - 1] / ((n - cuts) * (n - cuts - 1))
    return float(own[order[cuts[np.argmax(before - after)] - 1]])
