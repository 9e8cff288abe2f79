"""What an experiment shows: cells, each measured once."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.times import parse_times
from trajbench.core.types import Array, Matrix

# Found by name when x is first needed, because core imports no algorithms.
_PREPROCESS = "trajbench.numerics.preprocessing:Preprocessing"
LAYERS = ("counts", "expression", "spliced", "unspliced")
PER_CELL = ("time", "spatial", "labels", "cell_names", "velocity", "clones", *LAYERS)
_NO_CLONE = ["", "nan", "none", "na", "<na>", "n/a", "unassigned", "-1", "-1.0"]


class Snapshots:
    """Measured cells. The arrays are copied and checked, and the dense ones are read-only.

    Parameters
    ----------
    x
        (cells, features), the space in which dynamics are modelled. If left out it is made on first use,
        by the standard preprocessing, from `counts`, `expression` or `spliced`, in that order.
    time
        (cells,) capture times: numbers, or labels such as "D2" or "36h".
    spliced, unspliced, counts
        (cells, genes), dense or sparse.
    spatial
        (cells, 2 or 3) positions.
    labels
        (cells,) cell types.
    expression
        (cells, genes) values that are no longer raw counts.
    velocity
        (cells, features): measured rates of change of `x`, which must be given too.
    clones
        (cells,) barcodes, or a (cells, clones) matrix of membership. Methods never see them.
    cell_names, gene_names
        Names for rows, and for the columns of the gene matrices.
    time_map
        Numbers for time labels that are not numbers, such as ``{"early": 0, "late": 2}``.
    source
        Where the data came from, in words, for reports.
    copy
        False takes over `x` and the gene matrices without copying them, to save memory.
    """

    def __init__(
        self,
        x: Any = None,
        time: Any = None,
        spliced: Any = None,
        unspliced: Any = None,
        counts: Any = None,
        spatial: Any = None,
        labels: Any = None,
        *,
        expression: Any = None,
        velocity: Any = None,
        clones: Any = None,
        cell_names: Any = None,
        gene_names: Any = None,
        time_map: Mapping[Any, float] | None = None,
        source: str = "",
        copy: bool = True,
    ) -> None:
        self._x = None if x is None else np.array(checks.points("x", x), copy=copy or None)
        self.time = None if time is None else parse_times(time, time_map).copy()
        self.spliced = None if spliced is None else checks.layer("spliced", spliced, copy)
        self.unspliced = None if unspliced is None else checks.layer("unspliced", unspliced, copy)
        self.counts = None if counts is None else checks.layer("counts", counts, copy)
        self.expression = None if expression is None else checks.layer("expression", expression, copy)
        self.spatial = None if spatial is None else checks.points("spatial", spatial).copy()
        self.velocity = None if velocity is None else checks.points("velocity", velocity).copy()
        self.labels = _names("labels", labels)
        self.clones = _clones(clones)
        self.cell_names = _names("cell_names", cell_names)
        self.gene_names = _names("gene_names", gene_names)
        self.source = source
        self._check_shapes()
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def _check_shapes(self) -> None:
        if self._x is None and self.genes is None:
            raise InputError("Snapshots needs x, or counts, expression or spliced to make it from.")
        for name in PER_CELL:
            array = getattr(self, name)
            if array is not None and array.shape[0] != self.n_cells:
                raise InputError(f"{name} has {array.shape[0]} rows, but there are {self.n_cells} cells.")
        widths = {
            name: array.shape[-1]
            for name in (*LAYERS, "gene_names")
            if (array := getattr(self, name)) is not None
        }
        if len(set(widths.values())) > 1:
            raise InputError(f"The numbers of genes differ: {widths}.")
        if self.velocity is not None and (self._x is None or self._x.shape != self.velocity.shape):
            found = "no x was given" if self._x is None else f"x has {self._x.shape}"
            raise InputError(f"velocity is of x, and has shape {self.velocity.shape}, but {found}.")
        if self.spatial is not None and self.spatial.shape[1] not in (2, 3):
            raise InputError(f"spatial must have 2 or 3 columns, but it has {self.spatial.shape[1]}.")

    @cached_property
    def x(self) -> Array:
        """(cells, features), as given or from the standard preprocessing."""
        if self._x is not None:
            return self._x
        x: Array = self._preprocessed[1]
        x.flags.writeable = False
        return x

    @cached_property
    def _preprocessed(self) -> Any:
        return resolve_name(_PREPROCESS).fit_transform(self.genes, self.cell_names)

    @cached_property
    def preprocessing(self) -> str:
        """In words, what was done to make `x`."""
        return "none" if self.x_is_given else self._preprocessed[0].describe()

    @property
    def x_is_given(self) -> bool:
        """Whether `x` came with the data, and not from the standard preprocessing."""
        return self._x is not None

    @property
    def genes(self) -> Matrix | None:
        """The gene matrix that the standard preprocessing starts from."""
        return next((m for m in (self.counts, self.expression, self.spliced) if m is not None), None)

    @property
    def n_cells(self) -> int:
        matrix: Matrix = self.genes if self._x is None else self._x
        return int(matrix.shape[0])

    @property
    def dim(self) -> int:
        return int(self.x.shape[1])

    @cached_property
    def times(self) -> Array:
        """The distinct capture times, in order. Empty if there are none."""
        return np.empty(0) if self.time is None else np.unique(self.time)

    @cached_property
    def rows_by_time(self) -> list[Array]:
        """For each of `times`, the rows of its cells."""
        if self.time is None:
            return []
        order = np.argsort(self.time, kind="stable")
        return np.split(order, np.searchsorted(self.time[order], self.times[1:]))

    @property
    def slices(self) -> list[Array]:
        """The rows that share a frame of positions: those of each time, or all if there are no times."""
        return self.rows_by_time or [np.arange(self.n_cells)]

    @cached_property
    def snapshot_of(self) -> Array:
        """(cells,) the position in `times` of each cell's time."""
        return self.in_row_order([np.full(len(rows), k) for k, rows in enumerate(self.rows_by_time)])

    @cached_property
    def clouds(self) -> list[Array]:
        """For each of `times`, the `x` of its cells."""
        return [self.x[rows] for rows in self.rows_by_time]

    def at_cells(self, function: Callable[[Array, float], Array], batch: int = 1 << 16) -> Array:
        """``function(x, t)`` for every cell at its own time, called on at most `batch` cells at once."""
        results = [
            function(cloud[start : start + batch], t)
            for t, cloud in zip(self.times, self.clouds, strict=True)
            for start in range(0, len(cloud), batch)
        ]
        return self.in_row_order(results)

    def in_row_order(self, by_time: Sequence[Array]) -> Array:
        """Join values that follow the order of `clouds` into one array that follows the rows."""
        return np.concatenate(by_time)[np.argsort(np.concatenate(self.rows_by_time))]

    def most_central(self, rows: Array) -> int:
        """That one of `rows` which is nearest their mean."""
        return int(rows[np.square(self.x[rows] - self.x[rows].mean(axis=0)).sum(axis=1).argmin()])

    def replace(self, **changes: Any) -> Snapshots:
        """A copy with some arguments changed."""
        kept = {name: getattr(self, name) for name in (*PER_CELL, "gene_names", "source")}
        return Snapshots(**{"x": self._x, **kept, **changes})

    def subset(self, rows: Any, **changes: Any) -> Snapshots:
        """The cells at `rows` (indices or a mask), in the same space `x` unless `changes` replaces it."""
        rows = np.arange(self.n_cells)[rows]
        kept = {name: getattr(self, name) for name in ("x", *PER_CELL) if name not in changes}
        return self.replace(**{name: a[rows] for name, a in kept.items() if a is not None}, **changes)

    def made_by(self, preprocessing: str) -> Snapshots:
        """A copy whose given `x` counts as the result of this preprocessing."""
        copy = self.replace(x=None, copy=False)
        vars(copy).update(x=self.x, preprocessing=preprocessing)
        return copy

    def __len__(self) -> int:
        return self.n_cells

    def __repr__(self) -> str:
        held = ["x"] * self.x_is_given + [name for name in PER_CELL if getattr(self, name) is not None]
        return f"Snapshots({self.n_cells} cells, {len(self.times)} times, with {', '.join(held)})"


def _clones(values: Any) -> Array | None:
    """A name for each cell, which is empty if it has no clone."""
    if np.ndim(values) == 2:
        members = checks.layer("clones", values)
        values = np.where((members > 0).sum(axis=1) > 0, members.argmax(axis=1).ravel(), -1)
    names = _names("clones", values)
    return (
        names
        if names is None
        else np.where(np.isin(np.char.lower(np.char.strip(names)), _NO_CLONE), "", names)
    )


def _names(name: str, values: Any) -> Array | None:
    if values is None:
        return None
    array = np.asarray(values).astype(str)
    if array.ndim != 1:
        raise InputError(f"{name} must be a flat list, but its shape is {array.shape}.")
    return array
