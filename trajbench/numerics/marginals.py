"""The two marginals of an entropic plan as functions of its target weights, at any size."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from trajbench.core.types import Array
from trajbench.numerics.gibbs import Exponents, Gibbs
from trajbench.numerics.sweeps import Dense, Held, Sparse, Streamed
from trajbench.numerics.torch_sweeps import OnDevice

SINGLE_TOL = 1e-5  # the least tolerance that single precision can certify
_SPARSE_SHARE = 0.1  # of the entries, below which the sparse form is the faster
_SPARSE_FROM = 100_000  # entries
_SPARE_DEPTH = 24.0  # how much deeper than the tolerance a sparse kernel goes, in logs
_SAMPLED_ROWS = 32


@dataclass(frozen=True)
class Resources:
    """The accuracy that is asked of the marginals, and where their kernel may be kept."""

    tol: float
    memory_gb: float = 2.0
    device: str | None = None


class Marginals:
    """Rows are scaled to their best for each `log_v`: u = (a / Kv)^power.

    `rounding` bounds the L1 error that precision and truncation add to the marginals, as a share of the mass.
    `storage` holds a dense kernel's array, if there is one, for the next problem of this shape to use.
    """

    def __init__(
        self, gibbs: Gibbs, log_a: Array, power: float, resources: Resources, storage: list[Array]
    ) -> None:
        self.gibbs, self.log_a, self.power, self.resources = gibbs, log_a, power, resources
        self._dtype = np.dtype(np.float32 if resources.tol >= SINGLE_TOL else np.float64)
        self._exponents = Exponents(gibbs)
        magnitude = self._exponents.magnitude
        self.rounding = magnitude * 2.0**-52 + 2e-6 * (self._dtype == np.float32)
        self._truncation = 0.01 * resources.tol
        self.rounding += 2 * self._truncation
        if self._dtype == np.float32 and not resources.device and magnitude * 2.0**-23 < 0.3 * resources.tol:
            self._exponents, self.rounding = (
                Exponents(gibbs, np.float32),
                self.rounding + magnitude * 2.0**-23,
            )
        self.held: Held | None = None
        self._storage = storage
        self._absorbed = np.full(gibbs.shape[1], np.nan)

    def __call__(self, log_v: Array) -> tuple[Array, Array, Array]:
        """log u, and the logs of the row and column sums."""
        moved = log_v - self._absorbed
        low, high = moved.min(), moved.max()
        if self.held is None or not high - low <= self.held.reach:
            self.held = None  # frees the last kernel first
            self.held = self._hold(log_v)
            self._absorbed, moved, low, high = log_v, np.zeros(len(log_v)), 0.0, 0.0
        shift = (low + high) / 2
        log_sums, arriving, unit = self.held.sweep(np.exp(moved - shift), self.log_a, self.power)
        log_u = self.power * (self.log_a - log_sums - shift)
        log_columns = np.log(arriving) + moved + unit - self.power * shift
        lost = np.flatnonzero(~(arriving > 1e-14))  # columns whose entries were cut to 0, wholly or in part
        if len(lost):
            log_columns[lost] = log_v[lost] + self.gibbs.T.log_sums(log_u, lost)
        return log_u, log_u + log_sums + shift, log_columns

    def sparse_rows(self, log_v: Array, most: float) -> Any:
        """The plan's rows without their negligible entries, or None if about `most` or more are left."""
        if self._share_above(log_v, _SPARE_DEPTH) * np.prod(self.gibbs.shape) > most:
            return None
        return Sparse(self._exponents, log_v, np.dtype(float), _SPARE_DEPTH, 1.0).matrix()

    def _share_above(self, log_v: Array, depth: float) -> float:
        """Of the entries in a few rows, those above exp(−depth) of their row's largest."""
        n, m = self.gibbs.shape
        sample = np.empty((min(n, _SAMPLED_ROWS), m), self._dtype)
        self._exponents.fill(log_v, sample, np.linspace(0, n - 1, len(sample)).astype(int))
        return float(np.mean(sample > np.exp(-depth)))

    def _hold(self, log_v: Array) -> Held:
        (n, m), exponents, dtype = self.gibbs.shape, self._exponents, self._dtype
        room = 1e9 * self.resources.memory_gb
        if n * m > 1e7 and not self._storage:
            room = min(room, 0.6 * psutil.virtual_memory().available)
        if self.resources.device:
            return OnDevice(exponents, log_v, dtype, self.resources.device, room)
        if n * m >= _SPARSE_FROM:
            share = self._share_above(log_v, depth := _SPARE_DEPTH - np.log(self.resources.tol))
            # Sparse entries have an index each, and room to grow while they are gathered.
            fits = 1.5 * share * n * m * (4 + dtype.itemsize) <= room
            if fits and (share < _SPARSE_SHARE or n * m * dtype.itemsize > room):
                self._storage.clear()
                return Sparse(exponents, log_v, dtype, depth, self._truncation)
        if n * m * dtype.itemsize > room:
            return Streamed(exponents, log_v, dtype)
        if not self._storage:
            self._storage.append(np.empty((n, m), dtype))
        return Dense(exponents, log_v, self._storage[0])
