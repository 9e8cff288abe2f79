"""A method's answer, in the user's units and row order."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import InputError, NotOffered, listing
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, Seed, VelocityKind
from trajbench.fits import lineages
from trajbench.fits.frame import Frame
from trajbench.numerics.procrustes import procrustes

if TYPE_CHECKING:
    import pandas as pd

    from trajbench.fits.field import Field
    from trajbench.fits.states import Macrostates, TransitionPaths
    from trajbench.numerics.landscapes import Landscape
    from trajbench.numerics.plans import Coupling

OUTPUTS = (
    "pseudotime",
    "fates",
    "fate_intervals",
    "velocity",
    "gene_velocity",
    "growth",
    "marginal",
    "paths",
    "coupling",
    "drift",
    "mass",
    "aligned",
    "migration",
    "tissue",
    "migration_field",
    "positions_of",
    "attention",
    "topology",
    "proportions",
    "flux",
    "free_energy",
    "branches",
    "lineages",
    "lineage_pseudotimes",
    "connectivities",
    "embedding",
    "entropy",
    "gene_entropies",
    "potential",
    "transition_matrix",
    "macrostates",
    "terminal_states",
    "trapped",
    "passage_times",
    "transition_paths",
    "gene_parameters",
    "gene_times",
    "gene_velocity_sd",
    "cell_parameters",
    "uncertainty",
    "latent_velocity",
    "branch_codes",
    "regulation",
    "field",
    "flow",
    "log_density",
    "inliers",
    "velocity_of",
    "rate_matrix",
    "evolved",
)


@dataclass(frozen=True, eq=False)
class Solution:
    """What `Estimator.solve` returns, in standard units and row order.

    Attributes
    ----------
    parts
        Objects with methods named after the outputs. The first that has a method answers for it.
    velocity_kind
        Whether velocities are a "drift", a probability "flow", or only a "direction".
    sigma
        The noise that the method used or found, if it has one.
    """

    parts: Sequence[object]
    velocity_kind: VelocityKind = "drift"
    sigma: float | None = None
    diagnostics: Diagnostics = field(default_factory=Diagnostics)


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `Estimator.fit`. An output that the method does not give raises `NotOffered`.

    Attributes
    ----------
    name
        The estimator's name.
    data, priors
        The data as given, and those of the priors that the method used.
    offers
        The names of the outputs that this fit gives.
    diagnostics
        Convergence, and the values that were chosen from the data.
    """

    name: str
    data: Snapshots
    priors: Priors
    offers: frozenset[str]
    diagnostics: Diagnostics
    _solution: Solution
    _frame: Frame

    @property
    def sigma(self) -> float | None:
        """The σ that the fit used: given, estimated or learned. None if the method has no noise."""
        if self._solution.sigma is None:
            return None
        return self._solution.sigma * self._frame.unit(1, -0.5)

    @property
    def velocity_kind(self) -> VelocityKind:
        """Whether `velocity` and `drift` give a "drift", a probability "flow", or only a "direction"."""
        return self._solution.velocity_kind

    def pseudotime(self) -> Array:
        """(cells,), rising with time."""
        return self._per_cell("pseudotime")

    def fates(self, by_descendants: bool = False) -> pd.DataFrame:
        """(cells, fates): the chance that each cell is in each fate's region at the last time.

        The fates are those of ``priors.terminal``, or else states that the method finds. One cell is
        followed, unless `by_descendants` asks for the share of its descendants.
        """
        return self._cell_table(*self._output("fates")(by_descendants))

    def fate_intervals(self, level: float = 0.9) -> pd.DataFrame:
        """`fates` under the columns "estimate", and the ends of their intervals under "low" and "high"."""
        low, high, names = self._output("fate_intervals")(checks.within("level", level, 0.5, 0.95))
        return with_intervals(self.fates(), *(self._cell_table(end, names) for end in (low, high)))

    def velocity(self) -> Array:
        """(cells, dim), in the space of `x`. See `velocity_kind`."""
        return self._per_cell("velocity") * self._frame.unit(1, -1)

    def gene_velocity(self) -> Array:
        """(cells, genes), the rate of change of spliced RNA. It is 0 for ``diagnostics.unfitted_genes``."""
        return self._per_cell("gene_velocity") / self._frame.duration

    def gene_parameters(self) -> pd.DataFrame:
        """A row for each fitted gene. One snapshot fixes a gene's rates only up to a common factor."""
        table, names, genes = self._output("gene_parameters")()
        return _table(table, genes if self.data.gene_names is None else self.data.gene_names[genes], names)

    def gene_times(self) -> Array:
        """(cells, genes): each cell's time on each gene's own course."""
        return self._per_cell("gene_times")

    def gene_velocity_sd(self) -> Array:
        """(cells, genes): the standard deviation of `gene_velocity` under the method's posterior."""
        return self._per_cell("gene_velocity_sd") / self._frame.duration

    def cell_parameters(self, name: str) -> Array:
        """(cells, genes): a parameter that the method lets differ between cells, such as "beta"."""
        return self._frame.user_rows(self._output("cell_parameters")(name))

    def uncertainty(self) -> Array:
        """(cells,) the method's own measure of doubt about each cell's direction or time."""
        return self._per_cell("uncertainty")

    def latent_velocity(self) -> Array:
        """(cells, components): the velocity in the space of `embedding`."""
        return self._per_cell("latent_velocity")

    def branch_codes(self) -> Array:
        """(cells, components): a code that is constant along a lineage, and differs between lineages."""
        return self._per_cell("branch_codes")

    def growth(self) -> Array:
        """(cells,) birth minus death rate."""
        return self._per_cell("growth") / self._frame.duration

    def marginal(self, t: float, n: int = 1000, rng: Seed = None) -> Array:
        """(n, dim) new draws from the population's law at time `t`."""
        draw = self._output("marginal")
        return draw(self._time(t), checks.count("n", n), checks.generator(rng)) * self._frame.length

    def paths(self, times: Any, n: int = 1000, rng: Seed = None) -> Array:
        """(n, times, dim): cells of the first snapshot's law followed through time, with growth off."""
        draw = self._output("paths")
        times = np.array([self._time(t) for t in checks.increasing("times", times)])
        return draw(times, checks.count("n", n), checks.generator(rng)) * self._frame.length

    def coupling(self, t0: float, t1: float) -> Coupling:
        """The joint law of the cells observed at `t0` (rows) and at `t1` (columns). It sums to 1."""
        from trajbench.numerics.plans import Composed

        factors, (first, last) = self._output("coupling"), self._span(t0, t1)
        ranks = self._frame.user_rows(np.arange(len(self.data)))
        rows, columns = (ranks[self.data.rows_by_time[k]] for k in (first, last))
        return Composed(factors(first, last), rows - rows.min(), columns - columns.min())

    def descendants(self, cells: Any, t: float | None = None) -> Array:
        """(cells,): where the mass of `cells` is at each time from theirs onwards. Each time sums to 1.

        `cells` is a label, a mask or rows. They must be at one time, or `t` must say which of them count.
        """
        return self._followed(cells, t, forwards=True)

    def ancestors(self, cells: Any, t: float | None = None) -> Array:
        """(cells,): at each time up to theirs, where the mass of `cells` came from. See `descendants`."""
        return self._followed(cells, t, forwards=False)

    def transition_table(self, t0: float, t1: float, labels: Any = None) -> pd.DataFrame:
        """The share of all mass that goes from each label at `t0` (rows) to each at `t1`, with growth.

        `labels` has one for each cell, and is by default the data's.
        """
        self._output("coupling")
        return lineages.transition_table(self.data, self.coupling, *self._span(t0, t1), labels)

    def drift(self, x: Any, t: float | None = None) -> Array:
        """(points, dim): the velocity field at new points and any time, by default the last."""
        return self._at_points("drift", x, t) * self._frame.unit(1, -1)

    def flow(self, x: Any, t: float | None = None) -> Array:
        """The same for the probability flow of a fit that learns both. The drift is this + (σ²/2) ∇ log p."""
        return self._at_points("flow", x, t) * self._frame.unit(1, -1)

    def log_density(self, x: Any, t: float | None = None) -> Array:
        """(points,): the log density at time `t`. Its integral is `mass` if the fit learns growth, or 1."""
        return self._at_points("log_density", x, t) - self.data.dim * np.log(self._frame.length)

    def field(self, t: float | None = None) -> Field:
        """`drift` as it is at one time, by default the last, with its geometry and its steady state."""
        from trajbench.fits.field import Field

        frame = self._frame
        jacobian, growth = (
            rate and (lambda x, rate=rate: rate(x / frame.length) / frame.duration)
            for rate in self._output("field")(self._time(t))
        )
        drift = partial(self.drift, t=t)
        return Field(drift, self.data, self.sigma, growth=growth, jacobian=jacobian, confined=True)

    def landscape(self, t: float, sigma: float | None = None, **grid: Any) -> Landscape:
        """−(σ²/2) log p of the law at time `t`. `grid` may hold the `axes`, `bounds` and `resolution`."""
        from trajbench.numerics.landscapes import of_law

        return of_law(partial(self.marginal, t), self.sigma if sigma is None else sigma, **grid)

    def inliers(self) -> Array:
        """(cells,) the chance that each cell's given velocity belongs to the field."""
        return self._per_cell("inliers")

    def velocity_of(self, values: Any) -> Array:
        """The rate of change of anything that is known for each cell, such as an embedding or proteins."""
        carry, values = self._output("velocity_of"), checks.points("values", values)
        if len(values) != len(self.data):
            raise InputError(f"values has {len(values)} rows, but there are {len(self.data)} cells.")
        return self._frame.user_rows(carry(values[self._frame.order])) / self._frame.duration

    def regulation(self) -> Any:
        """Sparse (genes, genes): entry (i, j) is the fitted effect of gene j on the velocity of gene i."""
        return self._output("regulation")().copy()

    def mass(self, t: float) -> float:
        """The size of the population at time `t`, relative to the first time."""
        return float(self._output("mass")(self._time(t)))

    def aligned(self) -> Array:
        """(cells, 2 or 3): positions, with all slices in the first one's frame."""
        return self._per_cell("aligned") * self._frame.position

    def migration(self) -> Array:
        """(cells, 2 or 3): velocity in space, in the frame of `aligned`. See `velocity_kind`."""
        return self._per_cell("migration") * self._frame.position / self._frame.duration

    def motions(self) -> tuple[Array, Array]:
        """Each slice's rotation R and shift: its given positions are ``aligned @ R.T + shift``."""
        aligned, given = self.aligned(), np.asarray(self.data.spatial)
        found = [procrustes(aligned[rows], given[rows]) for rows in self.data.slices]
        return np.array([turn for turn, _ in found]), np.array([shift for _, shift in found])

    def tissue(self, t: float, n: int = 1000, rng: Seed = None) -> Snapshots:
        """`n` new cells at time `t`, with their x and their positions in the frame of `aligned`."""
        x, z = self._output("tissue")(self._time(t), checks.count("n", n), checks.generator(rng))
        return Snapshots(x * self._frame.length, np.full(n, t), spatial=z * self._frame.position)

    def migration_field(self, t: float | None = None) -> Field:
        """Velocity as a function of aligned position at one time, by default the last, with its geometry."""
        from trajbench.fits.field import Field

        found, places = self._output("migration_field")(self._time(t))
        length, time = self._frame.position, self._frame.duration
        return Field(
            lambda z: found(z / length) * length / time,
            places * length,
            jacobian=lambda z: found.jacobian(z / length) / time,
            confined=True,
        )

    def positions_of(self, x: Any) -> Array:
        """(points, 2 or 3): where cells with this expression would lie, in the frame of `aligned`."""
        place = self._output("positions_of")
        return place(checks.points("x", x, self.data.dim) / self._frame.length) * self._frame.position

    def attention(self) -> Any:
        """Sparse (cells, cells): the weight of each neighbour in a cell's transcription. Rows sum to 1."""
        return self._between_cells("attention")

    def topology(self) -> Any:
        """The graph of states, as a list of edges between names."""
        return self._output("topology")()

    def proportions(self, t: float) -> pd.Series:
        """The share of each cell type at time `t`."""
        shares, names = self._output("proportions")(self._time(t))
        return _table(shares, names, ["share"])["share"]

    def flux(self, t: float) -> pd.DataFrame:
        """The share of all cells that turns from each type (rows) into each other, for each unit of time."""
        flux, names = self._output("flux")(self._time(t))
        return _table(flux / self._frame.duration, names, names)

    def free_energy(self) -> pd.DataFrame:
        """For each type, its "potential" and then its interaction with each type. They are rates."""
        parameters, names = self._output("free_energy")()
        return _table(parameters / self._frame.duration, names, ["potential", *names])

    def branches(self) -> Array:
        """(cells,) the name of the stretch between forks, or the cluster, that each cell lies on."""
        return self._per_cell("branches")

    def lineages(self) -> pd.DataFrame:
        """(cells, lineages): how fully each cell lies on the way to each end. Not probabilities."""
        return self._cell_table(*self._output("lineages")())

    def lineage_pseudotimes(self) -> pd.DataFrame:
        """(cells, lineages): each cell's place along each curve. It means little where `lineages` is 0."""
        return self._cell_table(*self._output("lineage_pseudotimes")())

    def connectivities(self) -> pd.DataFrame:
        """(clusters, clusters): the edges between two, as a share of those expected by chance, up to 1."""
        table, names = self._output("connectivities")()
        return _table(table, names, names)

    def embedding(self) -> Array:
        """(cells, components): the space of the method's own making that it worked in. It has no unit."""
        return self._per_cell("embedding")

    def entropy(self) -> Array:
        """(cells,) the method's measure of potency or of indecision. High is less committed."""
        return self._per_cell("entropy")

    def gene_entropies(self) -> Array:
        """(cells, genes): the local signalling entropy of each gene, in nats."""
        return self._per_cell("gene_entropies")

    def potential(self) -> Array:
        """(cells,) the height of each cell on the method's landscape, in units of the noise."""
        return self._per_cell("potential")

    def transition_matrix(self) -> Any:
        """Sparse (cells, cells): the chance of a step from each row to each column."""
        return self._between_cells("transition_matrix")

    def rate_matrix(self) -> Any:
        """Sparse (cells, cells): the rate of jumps from each row to each column. Rows sum to 0."""
        return self._between_cells("rate_matrix")

    def evolved(self, masses: Any, t: float, growth: Any = 0.0) -> Array:
        """(cells,): what these masses on the cells have become after the time `t`, which may be infinite.

        `growth` is one rate, or one for each cell.
        """
        evolve, n_cells, order = self._output("evolved"), len(self.data), self._frame.order
        masses, rates = (
            checks.weights("masses", masses, n_cells),
            Priors(growth=growth).matched_to(self.data).growth,
        )
        t = t if t == np.inf else checks.within("t", t, 0)
        return self._frame.user_rows(evolve(masses[order], t, rates[order]))

    def macrostates(self, n_states: int | None = None) -> Macrostates:
        """The chain's few slow states: those that the fit used, or about `n_states` of them."""
        found = self._output("macrostates")(None if n_states is None else checks.count("n_states", n_states))
        return replace(
            found,
            memberships=self._cell_table(found.memberships, list(found.cells)),
            coarse=_table(found.coarse, list(found.cells), list(found.cells)),
            cells=self._user_groups(found.cells),
        )

    def terminal_states(self) -> dict[str, Array]:
        """For each fate, the rows of the cells that stand for it: those given, or else those found."""
        return self._user_groups(self._output("terminal_states")())

    def trapped(self) -> Array:
        """(cells,) the chance that a walk never meets a terminal cell, and takes the nearest one's fate."""
        return self._per_cell("trapped")

    def passage_times(self, cells: Any) -> Array:
        """(cells,) the mean number of steps to `cells` of the walks that get there, or infinity if none does.

        `cells` is a label, a mask or rows. A fit with a `rate_matrix` gives the time in place of the steps.
        """
        times, targets = self._output("passage_times"), lineages.cell_mask(self.data, cells)
        if not targets.any():
            raise InputError("cells must name at least one cell.")
        return self._frame.user_rows(times(targets[self._frame.order]))

    def transition_paths(self, source: Any, target: Any, share: float = 0.9) -> TransitionPaths:
        """How the chain gets from some of its macrostates to others. Each is a name or a list of names."""
        return self._output("transition_paths")(source, target, checks.within("share", share, 0, 1))

    def drivers(self, cells: Any = None) -> pd.DataFrame:
        """For each fate, the genes by their correlation with it, with its p and Benjamini and Hochberg's q.

        Correlations are within times, over `cells`: a label, a mask or rows. By default they are all cells.
        Fates come from the same genes, so take q as a ranking and not as proof.
        """
        from trajbench.fits.genes import drivers

        return drivers(
            self.data,
            self.fates(),
            lineages.cell_mask(self.data, range(len(self.data)) if cells is None else cells),
        )

    def gene_trends(self, genes: Any, n_points: int = 50) -> pd.DataFrame:
        """Logged, normalised genes along each fate's lineage, against pseudotime or else the capture time."""
        from trajbench.fits.genes import trends

        time = (
            self.data.time
            if "pseudotime" not in self.offers and self.data.time is not None
            else self.pseudotime()
        )
        fates = self.fates() if "fates" in self.offers else _table(np.ones((len(time), 1)), None, ["all"])
        return trends(self.data, genes, time, fates, checks.count("n_points", n_points, least=2))

    def to_anndata(self, adata: Any = None) -> Any:
        """The cells, or a copy of `adata`, with the answers under the keys of scanpy, scVelo and CellRank."""
        return resolve_name("trajbench.io.fitted:to_anndata")(self, adata)

    def save(self, path: str | Path, overwrite: bool = False, without: Collection[str] = ()) -> None:
        """Write the fit with its data, for `trajbench.load`. `without` names outputs to leave out."""
        resolve_name("trajbench.io.saved:save")(self, path, overwrite, without)

    def __repr__(self) -> str:
        return f"Fit({self.name}, offers {', '.join(sorted(self.offers))})"

    def _output(self, name: str) -> Any:
        return getattr(self._part(name), name)

    def _part(self, name: str) -> Any:
        if name in self.offers:
            for part in self._solution.parts:
                if getattr(part, name, None) is not None:
                    return part
        raise NotOffered(
            f"{self.name} gives no {name} for this input. It offers {listing(sorted(self.offers))}."
        )

    def _per_cell(self, name: str) -> Array:
        return self._frame.user_rows(self._output(name)())

    def _at_points(self, name: str, x: Any, t: float | None) -> Array:
        function = self._output(name)
        return function(checks.points("x", x, self.data.dim) / self._frame.length, self._time(t))

    def _between_cells(self, name: str) -> Any:
        ranks = self._frame.user_rows(np.arange(len(self.data)))
        return self._output(name)()[ranks][:, ranks]

    def _cell_table(self, values: Array, names: Sequence[str]) -> pd.DataFrame:
        return _table(self._frame.user_rows(values), self.data.cell_names, names)

    def _user_groups(self, groups: Mapping[str, Array]) -> dict[str, Array]:
        return {name: np.sort(self._frame.order[rows]) for name, rows in groups.items()}

    def _time(self, t: float | None) -> float:
        """A time in standard units. One that is an observed time but for rounding becomes that time."""
        times = self.data.times
        t = checks.number("t", (times[-1] if len(times) else 0.0) if t is None else t)
        if len(times) > 1:
            closest = times[np.argmin(np.abs(times - t))]
            if abs(closest - t) <= min(1e-7 * abs(t) + 1e-12 * np.ptp(times), 1e-3 * np.diff(times).min()):
                t = closest
            extrapolates = any(getattr(part, "extrapolates", False) for part in self._solution.parts)
            if t < times[0] or (t > times[-1] and not extrapolates):
                reach = "onwards" if extrapolates else f"to {times[-1]:g}"
                raise InputError(f"{self.name} covers the times from {times[0]:g} {reach}, not {t:g}.")
        return t / self._frame.duration

    def _followed(self, cells: Any, t: float | None, forwards: bool) -> Array:
        self._output("coupling")
        start = lineages.chosen_cells(self.data, cells, None if t is None else self._snapshot(t))
        return lineages.followed(self.data, self.coupling, *start, forwards)

    def _span(self, t0: float, t1: float) -> tuple[int, int]:
        first, last = self._snapshot(t0), self._snapshot(t1)
        if first >= last:
            raise InputError(f"t0 must come before t1, but they are {t0:g} and {t1:g}.")
        return first, last

    def _snapshot(self, t: float) -> int:
        match = np.flatnonzero(self.data.times / self._frame.duration == self._time(t))
        if len(match) == 0:
            raise InputError(
                f"No cells were observed at time {t:g}. The times are {listing(self.data.times)}."
            )
        return int(match[0])


def with_intervals(fates: pd.DataFrame, low: Any, high: Any) -> pd.DataFrame:
    """The intervals are widened to hold the estimates."""
    import pandas as pd

    return pd.concat(
        {"estimate": fates, "low": np.minimum(fates, low), "high": np.maximum(fates, high)}, axis=1
    )


def _table(values: Array, index: Any, columns: Any) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(values, index=index, columns=columns)
