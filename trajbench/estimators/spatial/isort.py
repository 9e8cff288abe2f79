"""iSORT."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, VelocityKind
from trajbench.estimators.base import Estimator, inner_method, setting
from trajbench.estimators.references import cite
from trajbench.estimators.spatial.aligning import Aligning, after
from trajbench.estimators.spatial.neighbourhoods import unit_speed
from trajbench.estimators.transport.entropic_ot import EntropicOT
from trajbench.estimators.velocity.dynamical import Dynamical
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.numerics.density_ratio import density_ratio
from trajbench.numerics.distances import radius
from trajbench.numerics.kernel_fields import KernelField
from trajbench.numerics.sampling import spread_rows

_LEAST_QUERY, _BLOCK = 20, 4096


@dataclass(frozen=True, kw_only=True)
class ISORT(Aligning):
    """A map from expression to position, which carries a velocity in expression into space.

    A cell that differentiates where it stands gets a velocity too, so this is not always migration. The map
    is linear plus Gaussian bumps. `positions_of` fits it again with the cells weighted to resemble the query.

    Parameters
    ----------
    velocity
        The estimator that gives velocities. By default they are ``data.velocity``, or from `scvelo-dynamical`
        if there is unspliced RNA, or else from `entropic-ot`.
    penalty
        On the bumps' roughness, beside the mean squared error.
    """

    name = "isort"
    citation = "Tan et al. 2024"
    bibtex = cite("tan2024")
    outputs = frozenset({"aligned", "migration", "positions_of"})
    min_times, needs = 0, frozenset({"spatial"})

    velocity: Estimator | None = inner_method(None, "velocity")
    n_centres: int = setting(100, checks.whole(1, 5000))
    penalty: float = setting(1e-3, checks.positive)

    @property
    def own_uses(self) -> frozenset[str]:  # type: ignore[override]
        inner = [self.velocity] if self.velocity else [Dynamical(), EntropicOT()]
        return frozenset({"velocity"}).union(*(method.uses | method.needs for method in inner))

    def source(self, data: Snapshots) -> Estimator | None:
        if self.velocity or data.velocity is not None:
            return self.velocity
        return EntropicOT() if data.unspliced is None and len(data.times) > 1 else Dynamical()

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        if (reason := super().why_not(data, priors)) or (inner := self.source(data)) is None:
            return reason
        reason = inner.why_not(data, priors)
        return reason and f"needs velocities. None were given, and {inner.name} {reason}"

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        positions, aligning = self.positions(data, priors, rng)
        fit = inner.fit(data, priors, rng) if (inner := self.source(data)) else None
        vectors = fit.velocity() if fit else data.velocity
        kind: VelocityKind = fit.velocity_kind if fit else "drift"
        assert vectors is not None
        atlas = _Atlas(data.x, positions, self.n_centres, self.penalty)
        migration = atlas.along(vectors)
        found = Direct(
            aligned=positions, migration=unit_speed(migration) if kind == "direction" else migration
        )
        record = after(aligning, fit.diagnostics if fit else Diagnostics())
        return Solution([found, atlas], kind, diagnostics=record)


class _Atlas:
    def __init__(self, x: Array, z: Array, n_centres: int, penalty: float) -> None:
        self.mean, self.unit = x.mean(axis=0), radius(x)
        self.x, self.z, self.penalty = (x - self.mean) / self.unit, z, penalty
        self.kernel = KernelField(self.x[spread_rows(len(x), n_centres)], 1.0, np.empty(0))

    def positions_of(self, query: Array) -> Array:
        query = (query - self.mean) / self.unit
        few = len(query) < _LEAST_QUERY
        weights = self._fitted(
            np.ones(len(self.x)) if few else density_ratio(query[np.lexsort(query.T)], self.x)
        )
        return np.vstack([self._terms(query[rows]) @ weights for rows in _blocks(query)])

    def along(self, vectors: Array) -> Array:
        """The map's Jacobian times a vector at each cell."""
        weights, vectors, found = self._fitted(np.ones(len(self.x))), vectors / self.unit, []
        for rows in _blocks(self.x):
            x, v = self.x[rows], vectors[rows]
            slopes = (
                2 * self.kernel.bumps(x) * (v @ self.kernel.centres.T - (v * x).sum(axis=1, keepdims=True))
            )
            found.append(np.hstack([slopes, v]) @ weights[:-1])
        return np.vstack(found)

    def _terms(self, x: Array) -> Array:
        return np.column_stack([self.kernel.bumps(x), x, np.ones(len(x))])

    def _fitted(self, ratios: Array) -> Array:
        system = linalg.block_diag(
            self.penalty * self.kernel.bumps(self.kernel.centres), 1e-9 * np.eye(len(self.mean)), 0
        )
        system[np.diag_indices(len(self.kernel.centres))] += 1e-9
        sums = np.zeros((len(system), self.z.shape[1]))
        for rows in _blocks(self.x):
            terms = self._terms(self.x[rows])
            weighted = terms.T * ratios[rows] / len(ratios)
            system, sums = system + weighted @ terms, sums + weighted @ self.z[rows]
        return np.linalg.solve(system, sums)


def _blocks(x: Array) -> list[slice]:
    return [slice(lo, lo + _BLOCK) for lo in range(0, len(x), _BLOCK)]
