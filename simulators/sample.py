"""The cells that an experiment took, and their measurement."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.types import Array
from trajbench.numerics.threads import run_pieces, serial_blas

from .observation import Instrument

_BLOCK_ENTRIES = 1 << 19


@dataclass(frozen=True, eq=False)
class Sample:
    """True states in row order. A row is one cell, or a spot: the cells from ``starts[row]`` to the next."""

    cells: Array
    time: Array
    starts: Array

    @classmethod
    def of(cls, cells: Array, time: Array, rows: Array) -> Sample:
        """From cells in any order, and the row of each."""
        order = np.argsort(rows, kind="stable")
        return cls(cells[order], time[order], np.append(0, np.cumsum(np.bincount(rows))))

    @cached_property
    def row_time(self) -> Array:
        return self.time[self.starts[:-1]]

    def pooled(self, values: Array, rows: slice = slice(None)) -> Array:
        """The mean of `values`, given for the cells of `rows`, in each row."""
        starts = self.starts[:-1][rows]
        if len(starts) == len(values):
            return values
        sizes = np.diff(self.starts)[rows].reshape(-1, *[1] * (values.ndim - 1))
        return np.add.reduceat(values, starts - starts[0]) / sizes

    def by_row(self, function: Callable[[Array, float], Array], batch: int = 1 << 16) -> Array:
        """``function(cells, t)`` for every cell at its own time, averaged within rows."""
        order = np.argsort(self.time, kind="stable")
        cuts = np.union1d(np.flatnonzero(np.diff(self.time[order])) + 1, np.arange(batch, len(order), batch))
        values = [function(self.cells[part], self.time[part[0]]) for part in np.split(order, cuts)]
        return self.pooled(np.concatenate(values)[np.argsort(order)])

    def measure(
        self, instrument: Instrument, rng: np.random.Generator, batch_effects: bool
    ) -> dict[str, Any]:
        """Arguments of `Snapshots`, made a block of rows at a time."""
        times, which = np.unique(self.row_time, return_inverse=True)
        batches = rng.standard_normal((len(times), instrument.n_features)) if batch_effects else None
        height = block_height(instrument)
        blocks = [slice(lo, min(lo + height, len(which))) for lo in range(0, len(which), height)]
        seeds, parts = rng.integers(2**63, size=len(blocks)), list[Any]([None] * len(blocks))

        def task(_: int, lo: int, hi: int) -> None:
            for k, rows in enumerate(blocks[lo:hi], lo):
                signal = self.pooled(
                    instrument.signal(self.cells[self.starts[rows.start] : self.starts[rows.stop]]), rows
                )
                batch = None if batches is None else batches[which[rows]]
                parts[k] = _compact(instrument.measure(signal, np.random.default_rng(seeds[k]), batch))

        task(0, 0, 1)
        size = sum(a.data.size * 12 if sparse.issparse(a) else a.nbytes * 2 for a in parts[0].values())
        checks.require_memory(
            size * len(blocks), f"Measuring {len(which):,} cells", "Take fewer cells or genes."
        )
        with serial_blas():
            run_pieces(
                lambda piece, lo, hi: task(piece, lo + 1, hi + 1), len(blocks) - 1, 10 * _BLOCK_ENTRIES
            )
        return {name: _stacked([part.pop(name) for part in parts]) for name in list(parts[0])}


def block_height(instrument: Instrument) -> int:
    """How many cells to put through the instrument at once."""
    return max(1, _BLOCK_ENTRIES // instrument.n_features)


def _compact(measured: dict[str, Any]) -> dict[str, Any]:
    """Sparse blocks wait in the smallest types that hold them, because they stay while they are joined."""
    for block in filter(sparse.issparse, measured.values()):
        block.data = block.data.astype(np.min_scalar_type(int(block.data.max(initial=0))))
        block.indices = block.indices.astype(np.min_scalar_type(block.shape[1]))
    return measured


def _stacked(blocks: list[Any]) -> Any:
    if not sparse.issparse(blocks[0]):
        return np.vstack(blocks)
    starts = np.cumsum(np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]))
    index = np.int32 if starts[-1] < 2**31 else np.int64
    values = np.concatenate([block.data for block in blocks], dtype=np.float32)
    columns = np.concatenate([block.indices for block in blocks], dtype=index)
    return sparse.csr_array(
        (values, columns, starts.astype(index)), shape=(len(starts) - 1, blocks[0].shape[1])
    )
