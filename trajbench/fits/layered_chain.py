"""A chain through the snapshots of a time course, which is never held as one matrix."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.fits.chain import Chain
from trajbench.numerics.absorbing import expected_payoff
from trajbench.numerics.neighbours import row_normalised
from trajbench.numerics.plans import Coupling
from trajbench.numerics.schur import Subspace, orthonormal_turn


class LayeredChain(Chain):
    """A cell follows its time's `within` walk with the chance `stay`, and else the coupling to the next.

    Cells of the last time always follow their walk. The other walks are not needed if `stay` is 0.
    """

    def __init__(
        self,
        data: Snapshots,
        priors: Priors,
        couplings: Sequence[Coupling],
        within: Sequence[Any],
        stay: float,
        rng: np.random.Generator,
        n_macrostates: int | None = None,
    ) -> None:
        super().__init__(data, priors, within[-1], rng, n_macrostates)
        self.couplings, self.within, self.stay, self.layers = couplings, within, stay, data.rows_by_time
        self._masses = [coupling.pull(np.ones((coupling.shape[1], 1))) for coupling in couplings]

    def transition_matrix(self) -> Any:
        """Each coupling loses its entries below the largest threshold that leaves no row empty."""
        blocks: list[list[Any]] = [[None] * len(self.layers) for _ in self.layers]
        for k, coupling in enumerate(self.couplings):
            dense = coupling.to_array()
            dense[dense < dense.max(axis=1).min()] = 0
            blocks[k][k + 1] = (1 - self.stay) * row_normalised(sparse.csr_array(dense))
            blocks[k][k] = self.stay * self.within[k] if self.stay else sparse.csr_array((len(dense),) * 2)
        blocks[-1][-1] = self.walk
        return sparse.block_array(blocks, format="csr")

    def _ahead(self, k: int, values: Array) -> Array:
        """What the step to the next time contributes to the mean of `values` after one step from time k."""
        return (1 - self.stay) * self.couplings[k].pull(values[self.layers[k + 1]]) / self._masses[k]

    def _step(self, values: Array) -> Array:
        out = [
            self._ahead(k, values) + (self.stay * self.within[k] @ values[rows] if self.stay else 0)
            for k, rows in enumerate(self.layers[:-1])
        ]
        return np.vstack([*out, self.walk @ values[self.layers[-1]]])

    def _until(self, stops: Array, payoffs: Array, income: Any = 0.0, guess: Array | None = None) -> Array:
        out, income, last = payoffs.astype(float), np.broadcast_to(income, payoffs.shape), self.layers[-1]
        out[last] = expected_payoff(
            self.walk,
            stops[last],
            out[last],
            income=income[last],
            guess=None if guess is None else guess[last],
        )
        for k, rows in reversed(list(enumerate(self.layers[:-1]))):
            gains = income[rows] + self._ahead(k, out)
            if self.stay:
                out[rows] = expected_payoff(
                    self.stay * self.within[k], stops[rows], out[rows], 1 - self.stay, gains
                )
            else:
                out[rows] = np.where(stops[rows, None], out[rows], gains)
        return out

    def _subspace(self, size: int | None, rng: np.random.Generator) -> Subspace:
        """The slow eigenvalues are the last time's. Its vectors are carried back by X = P X R⁻¹."""
        last = super()._subspace(size, rng)
        if (slowest := np.abs(linalg.eigvals(last.action)).min()) <= self.stay + 0.01:
            raise InputError(
                f"The last time does not hold {len(last.action)} macrostates: one has the eigenvalue "
                f"{slowest:.2g}. Ask for fewer."
            )
        vectors, back = np.zeros((len(self.data), len(last.action))), linalg.inv(last.action)
        vectors[self.layers[-1]] = last.vectors
        rounds = int(np.log(1e-12) / np.log(self.stay / slowest)) if self.stay else 0
        for k, rows in reversed(list(enumerate(self.layers[:-1]))):
            own = ahead = self._ahead(k, vectors) @ back
            for _ in range(rounds):
                own = ahead + self.stay * self.within[k] @ own @ back
            vectors[rows] = own
        turn = orthonormal_turn(vectors)
        return Subspace(vectors @ turn, linalg.solve(turn, last.action @ turn))

    @cached_property
    def _visits(self) -> Array:
        return np.append(np.zeros(len(self.data) - len(self.layers[-1])), super()._visits)
