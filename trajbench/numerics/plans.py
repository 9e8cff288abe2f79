"""Couplings between two sets of cells, as operators that need not be stored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.numerics.gibbs import Exponents, Gibbs
from trajbench.numerics.sampling import resample
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import serial_blas


class Coupling(ABC):
    """A non-negative matrix π whose rows are sources and whose columns are targets."""

    shape: tuple[int, int]

    def push(self, values: Any) -> Array:
        """πᵀ values: carry a vector on the sources, or each column of a matrix, to the targets."""
        return self._push(self._columns(values, 0)).reshape(-1, *np.shape(values)[1:])

    def pull(self, values: Any) -> Array:
        """π values: carry a vector on the targets, or each column of a matrix, back to the sources."""
        return self._pull(self._columns(values, 1)).reshape(-1, *np.shape(values)[1:])

    def to_array(self) -> Array:
        """π as a dense matrix."""
        checks.require_memory(8 * self.shape[0] * self.shape[1], "This dense coupling", "Use push and pull.")
        return self._dense()

    def _columns(self, values: Any, axis: int) -> Array:
        array = checks.finite("values", values)
        if array.ndim not in (1, 2) or len(array) != self.shape[axis]:
            side = ("source", "target")[axis]
            raise InputError(f"values needs a row for each of {self.shape[axis]} {side}s, not {array.shape}.")
        return array.reshape(len(array), -1)

    @abstractmethod
    def _push(self, values: Array) -> Array: ...

    @abstractmethod
    def _pull(self, values: Array) -> Array: ...

    @abstractmethod
    def _dense(self) -> Array: ...


class Plan(Coupling):
    """A coupling that can also be followed as one step of a Markov chain."""

    diagnostics = Diagnostics()

    @property
    @abstractmethod
    def T(self) -> Plan:
        """The same plan from the targets to the sources."""

    @property
    @abstractmethod
    def log_row_mass(self) -> Array:
        """The log of each row's sum."""

    @abstractmethod
    def scaled(self, log_rows: Any, log_columns: Any = 0.0) -> Plan:
        """The plan with its rows and columns multiplied by these factors."""

    @abstractmethod
    def expect(self, values: Array) -> Array:
        """For each source, the mean over its targets of the rows of `values`."""

    @abstractmethod
    def draw(self, rows: Array, rng: np.random.Generator) -> Array:
        """One target for each source in `rows`."""

    def transition(self) -> Plan:
        """The plan with rows that sum to 1."""
        return self.scaled(-self.log_row_mass)

    def _pull(self, values: Array) -> Array:
        return np.exp(self.log_row_mass)[:, None] * self.expect(values)

    def _push(self, values: Array) -> Array:
        return self.T._pull(values)


class GibbsPlan(Plan):
    """π_ij = exp(log_u_i + log_v_j − |x_i − y_j|² / 2ε), streamed from the points when it is used."""

    def __init__(self, gibbs: Gibbs, log_u: Array, log_v: Array) -> None:
        self.gibbs, self.log_u, self.log_v, self.shape = gibbs, log_u, log_v, gibbs.shape

    @cached_property
    def T(self) -> GibbsPlan:
        return GibbsPlan(self.gibbs.T, self.log_v, self.log_u)

    @cached_property
    def log_row_mass(self) -> Array:
        return self.log_u + self.gibbs.log_sums(self.log_v)

    def scaled(self, log_rows: Any, log_columns: Any = 0.0) -> GibbsPlan:
        return GibbsPlan(self.gibbs, self.log_u + log_rows, self.log_v + log_columns)

    def expect(self, values: Array) -> Array:
        with serial_blas():
            return np.vstack(
                [b @ values / total[:, None] for _, b, _, total in self.gibbs.blocks(self.log_v)]
            )

    def draw(self, rows: Array, rng: np.random.Generator) -> Array:
        distinct, which = np.unique(rows, return_inverse=True)
        chances, targets = rng.random(len(rows)), np.empty(len(rows), dtype=np.intp)
        for part, block, _, total in self.gibbs.blocks(self.log_v, distinct):
            here = np.flatnonzero((which >= part.start) & (which < part.stop))
            local = which[here] - part.start
            targets[here] = _first_past(block, local, chances[here] * total[local])
        return targets

    def _dense(self) -> Array:
        out = np.empty(self.shape)
        top, _ = Exponents(self.gibbs).fill(self.log_v, out)
        out *= np.exp(self.log_u + top)[:, None]
        return out


@kernel
def _first_past(block: Array, rows: Array, levels: Array) -> Array:
    """For each of `rows`, the column at which its running sum passes the level."""
    columns = np.empty(len(rows), dtype=np.intp)
    for k in range(len(rows)):
        row, left = block[rows[k]], levels[k]
        for j in range(len(row)):
            if row[j] > 0:
                columns[k] = j
                left -= row[j]
                if left < 0:
                    break
    return columns


class SparsePlan(Plan):
    """A plan with few entries, such as an exact one."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape = sparse.csr_array(matrix), matrix.shape

    @cached_property
    def T(self) -> SparsePlan:
        return SparsePlan(self.matrix.T)

    @cached_property
    def log_row_mass(self) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.matrix.sum(axis=1))

    def scaled(self, log_rows: Any, log_columns: Any = 0.0) -> SparsePlan:
        return SparsePlan(self.matrix * np.exp(log_rows).reshape(-1, 1) * np.exp(log_columns))

    def expect(self, values: Array) -> Array:
        return self.matrix @ values * np.exp(-self.log_row_mass)[:, None]

    def draw(self, rows: Array, rng: np.random.Generator) -> Array:
        first, end = self.matrix.indptr[rows], self.matrix.indptr[rows + 1]
        edges = np.append(0.0, np.cumsum(self.matrix.data))
        levels = edges[first] + rng.random(len(rows)) * (edges[end] - edges[first])
        return self.matrix.indices[np.minimum(np.searchsorted(edges, levels, side="right"), end) - 1]

    def _pull(self, values: Array) -> Array:
        return self.matrix @ values

    def _dense(self) -> Array:
        return self.matrix.toarray()


class DensePlan(Plan):
    """A plan that another package has stored whole. A row without mass goes to all targets alike."""

    def __init__(self, matrix: Array) -> None:
        self.matrix, self.shape = matrix, matrix.shape

    @cached_property
    def T(self) -> DensePlan:
        return DensePlan(self.matrix.T)

    @cached_property
    def _positive(self) -> Array:
        return checks.finite("The coupling", self.matrix) + 1e-300

    @cached_property
    def log_row_mass(self) -> Array:
        return np.log(self._positive.sum(axis=1))

    def scaled(self, log_rows: Any, log_columns: Any = 0.0) -> DensePlan:
        logs = np.log(self._positive) + np.reshape(log_rows, (-1, 1)) + log_columns
        return DensePlan(np.exp(logs))

    def expect(self, values: Array) -> Array:
        return self._positive @ values / np.exp(self.log_row_mass)[:, None]

    def draw(self, rows: Array, rng: np.random.Generator) -> Array:
        return _first_past(self._positive, rows, rng.random(len(rows)) * np.exp(self.log_row_mass[rows]))

    def _dense(self) -> Array:
        return self._positive.copy()


class ProductPlan(Plan):
    """π_ij = a_i b_j: sources and targets are independent."""

    def __init__(self, a: Array, b: Array) -> None:
        self.a, self.b, self.shape = a, b, (len(a), len(b))

    @property
    def T(self) -> ProductPlan:
        return ProductPlan(self.b, self.a)

    @property
    def log_row_mass(self) -> Array:
        return np.log(self.a * self.b.sum())

    def scaled(self, log_rows: Any, log_columns: Any = 0.0) -> ProductPlan:
        return ProductPlan(self.a * np.exp(log_rows), self.b * np.exp(log_columns))

    def expect(self, values: Array) -> Array:
        return np.tile(self.b @ values / self.b.sum(), (len(self.a), 1))

    def draw(self, rows: Array, rng: np.random.Generator) -> Array:
        return resample(self.b, len(rows), rng)

    def _dense(self) -> Array:
        return np.outer(self.a, self.b)


class FactoredPlan(Plan):
    """The product of two plans that meet in a few middle points: a plan of low rank."""

    def __init__(self, first: Plan, second: Plan) -> None:
        self.first, self.second, self.shape = first, second, (first.shape[0], second.shape[1])

    @cached_property
    def T(self) -> FactoredPlan:
        return FactoredPlan(self.second.T, self.first.T)

    @cached_property
    def _to_middle(self) -> Plan:
        return self.first.scaled(0.0, self.second.log_row_mass)

    @property
    def log_row_mass(self) -> Array:
        return self._to_middle.log_row_mass

    def scaled(self, log_rows: Any, log_columns: Any = 0.0) -> FactoredPlan:
        second = self.second.scaled(0.0, log_columns) if np.any(log_columns) else self.second
        return FactoredPlan(self.first.scaled(log_rows), second)

    def expect(self, values: Array) -> Array:
        return self._to_middle.expect(self.second.expect(values))

    def draw(self, rows: Array, rng: np.random.Generator) -> Array:
        return self.second.draw(self._to_middle.draw(rows, rng), rng)

    def _dense(self) -> Array:
        return self._to_middle._dense() @ self.second.transition()._dense()


class Composed(Coupling):
    """A product of couplings, applied one factor at a time, with its rows and columns rearranged.

    Row i is row ``rows[i]`` of the product, and likewise for `columns`.
    """

    def __init__(self, factors: Sequence[Coupling], rows: Array, columns: Array) -> None:
        self.factors, self.rows, self.columns = factors, rows, columns
        self.shape = (len(rows), len(columns))

    def _push(self, values: Array) -> Array:
        values = values[np.argsort(self.rows)]
        for factor in self.factors:
            values = factor._push(values)
        return values[self.columns]

    def _pull(self, values: Array) -> Array:
        values = values[np.argsort(self.columns)]
        for factor in reversed(self.factors):
            values = factor._pull(values)
        return values[self.rows]

    def _dense(self) -> Array:
        product = self.factors[0].to_array().T
        for factor in self.factors[1:]:
            product = factor._push(product)
        return product.T[np.ix_(self.rows, self.columns)]
