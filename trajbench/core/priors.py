"""What a user knows beyond the measurements."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError, listing, unknown_name
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, Matrix


@dataclass(frozen=True, eq=False)
class Priors:
    """Optional knowledge, in the units and row order of the data.

    Parameters
    ----------
    sigma
        The noise σ of dX = b dt + σ dW.
    root
        The row of a cell at the start of the process.
    terminal
        For each named fate, the rows of cells that have reached it (indices or a mask).
    growth
        Birth minus death rate: one for each cell, or a function ``growth(x)`` or ``growth(x, t)`` of a
        (cells, dim) array. A factor is exp(rate × Δt).
    population
        The relative size of the whole population at each observed time. Sample sizes never stand in for it.
    n_states
        How many terminal states to look for when `terminal` is not given.
    network
        (genes, genes), dense or sparse: entry (i, j) is positive if j activates i, and negative if it
        represses i.
    transitions
        Pairs of labels between which cells may turn, in either direction.
    exit_rates
        For each named fate, the weight with which each cell leaves into it, where an edge to a neighbour has
        1.
    """

    sigma: float | None = None
    root: int | None = None
    terminal: Mapping[str, Any] | None = None
    growth: Any = None
    population: Mapping[float, float] | None = None
    n_states: int | None = None
    network: Any = None
    transitions: Any = None
    exit_rates: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        standard: dict[str, Callable[[Any], Any]] = {
            "sigma": lambda value: checks.positive("sigma", value),
            "root": lambda value: checks.count("root", value, least=0),
            "terminal": _terminal_states,
            "growth": lambda value: value if callable(value) else checks.finite("growth", value).copy(),
            "population": _population_sizes,
            "n_states": lambda value: checks.count("n_states", value),
            "network": _network,
            "transitions": _label_pairs,
            "exit_rates": _exit_rates,
        }
        for name in self.given:
            object.__setattr__(self, name, standard[name](getattr(self, name)))

    @classmethod
    def named(cls, data: Snapshots, root: str | None = None, terminal: Any = None, **others: Any) -> Priors:
        """Priors whose root and terminal states are given by the names of labels or of cells.

        A label as the root is its most central cell at its first time. `terminal` is a list with a name for
        each fate, or a dict from each fate to one name or several.
        """
        if terminal is not None and not isinstance(terminal, Mapping):
            terminal = {name: name for name in ([terminal] if isinstance(terminal, str) else terminal)}
        states = terminal and {
            str(fate): np.concatenate([rows_named(data, name) for name in np.atleast_1d(names)])
            for fate, names in terminal.items()
        }
        row = None
        if root is not None:
            rows = rows_named(data, root)
            rows = rows if data.time is None else rows[data.time[rows] == data.time[rows].min()]
            row = data.most_central(rows)
        return cls(root=row, terminal=states, **others)

    @property
    def given(self) -> tuple[str, ...]:
        """The names of the priors that are present."""
        return tuple(f.name for f in fields(self) if getattr(self, f.name) is not None)

    def replace(self, **changes: Any) -> Priors:
        """A copy with some priors changed. None removes one."""
        return replace(self, **changes)

    def matched_to(self, data: Snapshots) -> Priors:
        """Check against `data`. The result has a growth rate for each cell, and a size for each time."""
        terminal = self._terminal_rows(data.n_cells)
        rows = {f"terminal[{name!r}]": int(r.max()) for name, r in terminal.items()}
        for name, row in {"root": self.root or 0, **rows}.items():
            if row >= data.n_cells:
                raise InputError(f"{name} names row {row}, but the rows run from 0 to {data.n_cells - 1}.")
        for label in () if self.transitions is None else self.transitions.ravel().tolist():
            if data.labels is None or label not in data.labels:
                raise unknown_name(
                    "label in transitions", label, () if data.labels is None else np.unique(data.labels)
                )
        for name, rates in (self.exit_rates or {}).items():
            checks.weights(f"exit_rates[{name!r}]", rates, data.n_cells)
        return self.replace(terminal=terminal or None, growth=self._rates(data), population=self._sizes(data))

    def subset(self, rows: Any, n_cells: int, labels: Array | None = None) -> Priors:
        """The priors for ``data.subset(rows)``, where `data` has `n_cells`. Absent cells drop out.

        Given the subset's `labels`, so do the transitions of absent types.
        """
        rows, pairs = np.arange(n_cells)[rows], self.transitions
        root = np.flatnonzero(rows == self.root)
        terminal = {
            name: np.flatnonzero(np.isin(rows, r)) for name, r in self._terminal_rows(n_cells).items()
        }
        return self.replace(
            root=int(root[0]) if len(root) else None,
            terminal={name: r for name, r in terminal.items() if len(r)} or None,
            growth=self.growth[rows] if np.ndim(self.growth) else self.growth,
            exit_rates={name: r[rows] for name, r in (self.exit_rates or {}).items() if r[rows].any()}
            or None,
            transitions=pairs
            if pairs is None or labels is None
            else pairs[np.isin(pairs, labels).all(axis=1)],
        )

    def _terminal_rows(self, n_cells: int) -> dict[str, Array]:
        for name, cells in (self.terminal or {}).items():
            if cells.dtype == bool and len(cells) != n_cells:
                raise InputError(
                    f"terminal[{name!r}] is a mask of {len(cells)} cells, but there are {n_cells}."
                )
        return {name: _rows(cells) for name, cells in (self.terminal or {}).items()}

    def _rates(self, data: Snapshots) -> Array | None:
        if self.growth is None:
            return None
        if not callable(self.growth):
            return _rate_for_each(self.growth, data.n_cells)
        growth = checks.with_time(self.growth)
        if data.time is None:
            return _rate_for_each(growth(data.x, None), data.n_cells)
        return data.at_cells(lambda x, t: _rate_for_each(growth(x, t), len(x)))

    def _sizes(self, data: Snapshots) -> dict[float, float] | None:
        if self.population is None or data.time is None:
            return None
        known, sizes = np.array(list(self.population.items())).T
        distance = np.abs(data.times[:, None] - known)
        # Times stored in single precision still match their decimal spelling.
        missing = data.times[distance.min(axis=1) > 1e-6 * np.abs(data.times).max()]
        if len(missing):
            raise InputError(f"population has no size for time {listing(missing)}. Give one for each time.")
        return dict(zip(data.times, sizes[distance.argmin(axis=1)], strict=True))


def rows_named(data: Snapshots, name: Any) -> Array:
    for names in (data.labels, data.cell_names):
        if names is not None and len(rows := np.flatnonzero(names == str(name))):
            return rows
    if data.labels is None:
        raise InputError(f"No cell is called {str(name)!r}, and the cells have no labels. Name their column.")
    raise unknown_name("label or cell", str(name), np.unique(data.labels))


def _rate_for_each(values: Any, n_cells: int) -> Array:
    rates = checks.finite("growth", values)
    if rates.shape not in ((), (n_cells,)):
        raise InputError(f"growth must give one rate for each of {n_cells} cells, not shape {rates.shape}.")
    return np.broadcast_to(rates, n_cells)


def _rows(cells: Array) -> Array:
    return np.flatnonzero(cells) if cells.dtype == bool else cells


def _terminal_states(terminal: Any) -> dict[str, Array]:
    if not isinstance(terminal, Mapping) or not terminal:
        raise InputError(f"terminal must map each fate's name to rows, but it is {terminal!r}.")
    states: dict[str, Array] = {}
    for name, given in terminal.items():
        cells = np.array(list(given) if isinstance(given, set) else given, ndmin=1)
        rows = _rows(cells)
        if cells.ndim != 1 or rows.size == 0 or rows.dtype.kind not in "iu" or rows.min() < 0:
            raise InputError(f"terminal[{name!r}] must be one or more row numbers from 0, not {rows}.")
        for other, taken in states.items():
            if len(both := np.intersect1d(rows, _rows(taken))):
                raise InputError(f"Row {both[0]} is in two terminal states, {other!r} and {name!r}.")
        states[name] = cells if cells.dtype == bool else np.unique(rows)
    return states


def _exit_rates(rates: Any) -> dict[str, Array]:
    if not hasattr(rates, "items") or len(rates) == 0:
        raise InputError(
            f"exit_rates must map each fate's name to a rate for each cell, but it is {rates!r}."
        )
    return {name: checks.weights(f"exit_rates[{name!r}]", r, np.size(r)).copy() for name, r in rates.items()}


def _network(values: Any) -> Matrix:
    network = checks.layer("network", values)
    if network.shape[0] != network.shape[1]:
        raise InputError(f"network must be square, genes by genes, but its shape is {network.shape}.")
    return network


def _label_pairs(values: Any) -> Array:
    pairs = np.array(list(values) if isinstance(values, set) else values, dtype=object)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise InputError(f"transitions must be a list of pairs of labels, but it is {values!r}.")
    return pairs.astype(str)


def _population_sizes(population: Any) -> dict[float, float]:
    if not hasattr(population, "items") or len(population) == 0:
        raise InputError(f"population must map each time to a size, but it is {population!r}.")
    return {
        checks.number("A time in population", t): checks.positive(f"population[{t}]", size)
        for t, size in population.items()
    }
