"""Checks of users' numbers, arrays and sizes. Each returns the value in its standard form."""

import inspect
import math
from annotationlib import Format
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from trajbench.core.errors import InputError, TooLarge, unknown_name
from trajbench.core.types import Array, Matrix, Seed


def number(name: str, value: Any) -> float:
    """A finite number."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, but it is {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    if number(name, value) <= 0:
        raise InputError(f"{name} must be above 0, but it is {value!r}.")
    return float(value)


def within(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """A finite number from `low` to `high`."""
    if not low <= number(name, value) <= high:
        bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be {bounds}, but it is {value!r}.")
    return float(value)


def with_time(function: Callable[..., Any]) -> Callable[[Array, Any], Any]:
    """A user's ``f(x)`` or ``f(x, t)``, as a function of both."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    required = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
    return function if required >= 2 else lambda x, t: function(x)


def count(name: str, value: Any, least: int = 1) -> int:
    """A whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, but it is {value!r}.")
    return int(value)


def whole(least: int, most: float = math.inf) -> Callable[[str, Any], float]:
    """A check that a value is a whole number from `least` to `most`."""
    return lambda name, value: within(name, count(name, value, least), least, most)


def between(low: float, high: float = math.inf) -> Callable[[str, Any], float]:
    """`within` as a check."""
    return lambda name, value: within(name, value, low, high)


def flag(name: str, value: Any) -> bool:
    """True or False."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, but it is {value!r}.")
    return bool(value)


def one_of(*choices: str) -> Callable[[str, Any], str]:
    """A check that a value is one of these words."""

    def check(name: str, value: Any) -> str:
        if value not in choices:
            raise InputError(f"{name}: {unknown_name('value', value, choices)}")
        return str(value)

    return check


def generator(rng: Seed) -> np.random.Generator:
    """A random generator from a seed, a generator or None."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise InputError(f"rng must be a whole number from 0 or a NumPy Generator, not {rng!r}.") from error


def _is_sparse(values: Any) -> bool:
    return hasattr(values, "tocsr")


def _not_finite(name: str, value: float, index: tuple[int, ...], total: int) -> InputError:
    where = ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column", "layer"), index, strict=False))
    return InputError(
        f"{name} has {value} at {where or 'its only entry'} ({total} such in all). Remove or replace them."
    )


def finite(name: str, values: Any, dtype: type = np.float64) -> Array:
    """A dense array of finite numbers. It may share memory with `values`."""
    try:
        array = np.asarray(values.toarray() if _is_sparse(values) else values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        array = array.astype(dtype, order="C", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers: {error}.") from error
    if np.ma.is_masked(values):
        array = np.where(values.mask, np.nan, array)
    if not np.isfinite(array).all():
        bad = np.argwhere(~np.isfinite(array))
        raise _not_finite(name, array[tuple(bad[0])], tuple(bad[0]), len(bad))
    return array


def points(name: str, values: Any, dim: int | None = None, dtype: type = np.float64) -> Array:
    """A (points, features) array. A vector is one point if it has `dim` > 1 entries, else one feature."""
    array = finite(name, values, dtype)
    if array.ndim == 1:
        array = array[None, :] if len(array) == dim else array[:, None]
    if array.ndim != 2 or array.size == 0:
        raise InputError(f"{name} must be a non-empty table of points by features, not shape {array.shape}.")
    if dim is not None and array.shape[1] != dim:
        raise InputError(f"{name} has {array.shape[1]} features where {dim} are needed.")
    return array


def paired(estimate: Any, truth: Any) -> tuple[Array, Array]:
    """Two tables of one shape, with a row for each cell."""
    estimate, truth = points("estimate", estimate), points("truth", truth)
    if estimate.shape != truth.shape:
        raise InputError(f"estimate has shape {estimate.shape}, but truth has {truth.shape}.")
    return estimate, truth


def layer(name: str, values: Any, copy: bool = True) -> Matrix:
    """A cells by genes matrix. Sparse stays sparse, as CSR, and float32 stays float32."""
    dtype = np.float32 if getattr(values, "dtype", None) == np.float32 else np.float64
    if not _is_sparse(values):
        return np.array(points(name, values, dtype=dtype), copy=copy or None)
    from scipy import sparse

    matrix = sparse.csr_array(values, dtype=dtype, copy=copy)
    matrix.sum_duplicates()
    if not np.isfinite([matrix.data.min(initial=0), matrix.data.max(initial=0)]).all():
        bad = np.flatnonzero(~np.isfinite(matrix.data))
        row = int(np.searchsorted(matrix.indptr, bad[0], side="right")) - 1
        raise _not_finite(name, matrix.data[bad[0]], (row, matrix.indices[bad[0]]), len(bad))
    return matrix


def weights(name: str, values: Any, size: int) -> Array:
    """Non-negative weights for `size` points; uniform with total 1 if None."""
    if values is None:
        return np.full(size, 1 / size)
    array = finite(name, values)
    if array.shape != (size,):
        raise InputError(f"{name} must hold one weight for each of {size} points, not shape {array.shape}.")
    if array.min() < 0 or array.sum() == 0:
        raise InputError(f"{name} must be non-negative and not all 0, but its least entry is {array.min()}.")
    return array


def increasing(name: str, values: Any) -> Array:
    """One or more strictly increasing numbers."""
    array = np.atleast_1d(finite(name, values))
    if array.ndim != 1 or array.size == 0 or (np.diff(array) <= 0).any():
        raise InputError(f"{name} must be one or more increasing numbers, but it is {array}.")
    return array


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse work that would not fit in the memory that is free now."""
    if n_bytes < 1e8:
        return
    import psutil

    free = psutil.virtual_memory().available
    if n_bytes > 0.8 * free:
        raise TooLarge(f"{what} needs {n_bytes / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. {remedy}")
