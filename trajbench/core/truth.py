"""What a simulator knows and an estimator never sees."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, Seed

if TYPE_CHECKING:
    import pandas as pd


class Truth(Protocol):
    """The process behind simulated data. It answers the same questions as a fit."""

    @property
    def sigma(self) -> float | None:
        """The noise σ in the space of `x`; an effective value if that is not the process's own space."""

    @property
    def offers(self) -> frozenset[str]:
        """The names of the methods below that this scenario has an answer to. Others raise `NotOffered`."""

    def marginal(self, t: float, n: int, rng: Seed = None) -> Array:
        """(n, dim) cells from a new population at time `t`, shaped by birth and death, as measured."""

    def paths(self, times: Any, n: int, rng: Seed = None) -> Array:
        """(n, times, dim): single cells followed with growth switched off, and measured at each time."""

    def pseudotime(self) -> Array:
        """(cells,) the true time of each observed cell, even where the data hides it."""

    def fates(self, rng: Seed = 0, repeats: int = 100) -> pd.DataFrame:
        """(cells, fates) probabilities, from simulating each observed cell onwards `repeats` times."""

    def drift(self, x: Any, t: float) -> Array:
        """The drift b at any points, where `x` is the whole state."""

    def field(self, t: float | None = None) -> Any:
        """That drift at one time, by default the last, as a `trajbench.Field`."""

    def landscape(self, t: float, sigma: float | None = None, **grid: Any) -> Any:
        """−(σ²/2) log p of the law at time `t`, as a fit's."""

    def velocity(self) -> Array:
        """(cells, dim): how fast each observed cell's expected measurement changes."""

    def gene_velocity(self, normalised: bool = True) -> Array:
        """(cells, genes) ds/dt, of the size-normalised spliced layer or else of the molecules."""

    def growth(self) -> Array:
        """(cells,) birth minus death rate at the observed cells."""

    def mass(self, t: float) -> float:
        """The population's size at time `t`, relative to the start."""

    def lineage(self) -> pd.DataFrame:
        """The family trees of the observed cells: `parent`, `born` and `row` for each node; −1 is none."""

    def topology(self) -> list[tuple[str, str]]:
        """The edges between named milestones."""

    def aligned(self) -> Array:
        """(cells, 2 or 3) true positions, in the first slice's frame."""

    def migration(self) -> Array:
        """(cells, 2 or 3) velocity in that frame."""

    def tissue(self, t: float, n: int, rng: Seed = None) -> Snapshots:
        """The cells of `marginal` with their positions in that frame."""

    def motions(self) -> tuple[Array, Array]:
        """Each slice's rotation R and shift: the observed positions are ``aligned @ R.T + shift``."""


@dataclass(frozen=True)
class Simulation:
    """One simulated experiment.

    Attributes
    ----------
    data, priors
        All that an estimator is shown.
    truth
        What it is scored against.
    held_out
        Times inside the observed range at which no cell is shown.
    identifies
        What these snapshots can and cannot reveal, in words.
    """

    data: Snapshots
    priors: Priors
    truth: Truth
    held_out: Array
    identifies: str
