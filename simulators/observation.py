"""What is measured of a cell, and how badly."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.numerics.distances import radius

from .process import Process


class Instrument(ABC):
    """An observation with its random constants drawn. Cells give a signal, which is then measured."""

    n_features: int
    signal: Callable[[Array], Array]
    is_linear = False
    has_layers = False
    is_whole_state = False
    network: Array | None = None  # between the measured genes

    @abstractmethod
    def measure(self, signal: Array, rng: np.random.Generator, batch: Array | None = None) -> dict[str, Any]:
        """Arguments of `Snapshots`, with `x`. `batch` has a standard normal for each entry of `signal`."""

    @abstractmethod
    def expected(self, signal: Array) -> Array:
        """The mean of the measured `x`, without batch effects."""

    @abstractmethod
    def spliced(self, signal: Array) -> Array:
        """The spliced layer, without noise and after any size normalisation."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Observation(ABC):
    """`batch_effect` is the sd of a shift of each feature, drawn anew for each time."""

    batch_effect: float = 0.0

    def __post_init__(self) -> None:
        checks.within("batch_effect", self.batch_effect, 0)

    def check(self, process: Process) -> None:
        """Raise InputError if a setting is bad, or does not suit the process."""
        rng = np.random.default_rng(0)
        self.instrument(process, lambda n: process.founders(n, rng), rng)

    @abstractmethod
    def instrument(
        self, process: Process, draw: Callable[[int], Array], rng: np.random.Generator
    ) -> Instrument:
        """Draw the constants. ``draw(n)`` gives about n cells from across the course, to calibrate on."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Coordinates(Observation):
    """The expression axes themselves (or only `axes`), plus normal `noise`.

    With splicing kinetics it gives both layers, unnormalised, and `x` is the spliced one.
    """

    noise: float = 0.0
    axes: Sequence[int] | None = None

    def instrument(
        self, process: Process, draw: Callable[[int], Array], rng: np.random.Generator
    ) -> Instrument:
        if process.kinetics:
            layers = _Gaussian(lambda cells: cells[:, process.n_axes :], 2 * process.kinetics.n_genes, self)
            layers.has_layers = layers.is_linear = True
            return layers
        axes = list(range(process.dim)) if self.axes is None else np.ravel(self.axes).tolist()
        if not axes or not set(axes) <= set(range(process.dim)):
            raise InputError(f"axes must be some of 0 to {process.dim - 1}, but it is {self.axes!r}.")
        direct = _Gaussian(lambda cells: cells[:, axes], len(axes), self)
        direct.is_linear, direct.is_whole_state = True, axes == list(range(process.n_axes))
        return direct


@dataclass(frozen=True, eq=False, kw_only=True)
class Lift(Observation):
    """The expression axes spread over `n_genes` without changing distances, plus normal `noise` on each.

    A `curvature` above 0 adds a random wave to each gene, which bends the sheet that the cells lie on.
    """

    n_genes: int = 2000
    curvature: float = 0.0
    noise: float = 0.0

    def instrument(
        self, process: Process, draw: Callable[[int], Array], rng: np.random.Generator
    ) -> Instrument:
        dim, n_genes = process.dim, checks.count("n_genes", self.n_genes, least=process.dim)
        loadings = np.linalg.qr(rng.standard_normal((n_genes, dim)))[0].T
        scale = radius(draw(500)[:, :dim]) or 1.0
        waves, phases = 1.5 * rng.standard_normal((dim, n_genes)) / scale, rng.uniform(0, 2 * np.pi, n_genes)
        height = checks.within("curvature", self.curvature, 0) * scale * np.sqrt(2 / n_genes)

        def signal(cells: Array) -> Array:
            flat = cells[:, :dim] @ loadings
            return flat + height * np.sin(cells[:, :dim] @ waves + phases) if height else flat

        lifted = _Gaussian(signal, n_genes, self)
        lifted.is_linear = not height
        return lifted


class _Gaussian(Instrument):
    def __init__(
        self, signal: Callable[[Array], Array], n_features: int, settings: Coordinates | Lift
    ) -> None:
        self.signal, self.n_features, self.batch_effect = signal, n_features, settings.batch_effect
        self.noise = checks.within("noise", settings.noise, 0)

    def measure(self, signal: Array, rng: np.random.Generator, batch: Array | None = None) -> dict[str, Any]:
        if batch is not None:
            signal = signal + self.batch_effect * batch
        if self.noise:
            signal = signal + self.noise * rng.standard_normal(signal.shape)
        if not self.has_layers:
            return {"x": signal}
        unspliced, spliced = np.hsplit(np.maximum(signal, 0), 2)
        return {"x": self.spliced(signal), "spliced": spliced, "unspliced": unspliced}

    def expected(self, signal: Array) -> Array:
        return self.spliced(signal) if self.has_layers else signal

    def spliced(self, signal: Array) -> Array:
        return np.hsplit(signal, 2)[1]
