"""What a simulator knows and an estimator never sees."""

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
    def sigma(self) -> float:
        """The noise σ of dX = b dt + σ dW."""

    @property
    def fate_names(self) -> tuple[str, ...]:
        """Empty if the scenario has no fates."""

    def marginal(self, t: float, n: int, rng: Seed = None) -> Array:
        """(n, dim) cells from a new population at time `t`, shaped by birth and death."""

    def paths(self, times: Any, n: int, rng: Seed = None) -> Array:
        """(n, times, dim): single cells followed, with growth switched off."""

    def fates(self, rng: Seed = 0, repeats: int = 100) -> "pd.DataFrame":
        """(cells, fates) probabilities, from simulating each observed cell onwards `repeats` times."""

    def drift(self, x: Any, t: float) -> Array:
        """The drift b at any points."""

    def velocity(self) -> Array:
        """(cells, dim), the drift at the observed cells."""

    def growth(self) -> Array:
        """(cells,) birth minus death rate at the observed cells."""

    def mass(self, t: float) -> float:
        """The population's size at time `t`, relative to the start."""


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
