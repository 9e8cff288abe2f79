"""Elementary functions for numba loops. Unlike the library's, these let the loop vectorise."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from trajbench.core.types import Array

# Fast-math, but infinities keep their meaning.
FAST = {"reassoc", "contract", "nsz", "arcp"}
_scalar = njit(fastmath={"contract"}, cache=True, error_model="numpy", no_cfunc_wrapper=True)
# The files whose kernels others call.
_SHARED = ("simd", "normals", "gibbs", "sweeps", "batched", "lanes")
_SHARED_STAMP = [crc32(Path(__file__).with_stem(name).read_bytes()) for name in _SHARED]


def kernel(function: Any) -> Any:
    """Compile and cache. numba watches only the function's own file, so the shared ones are added.

    A new user waits for the compilation, so write plain loops. Array expressions, sorts and above all
    ``a[:] = b`` take up to seconds each to compile, and belong in the NumPy code that calls the kernel.
    """
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = njit(fastmath=FAST, cache=True, **options)(function)
    with suppress(AttributeError):
        index = compiled._cache._cache_file
        index._source_stamp = (index._source_stamp, _SHARED_STAMP)
    return compiled


def _reinterpret(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def _float_from_bits(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), _reinterpret


@intrinsic
def _single_from_bits(_: Any, bits: Any) -> Any:
    return types.float32(types.int32), _reinterpret


@intrinsic
def _bits_from_float(_: Any, value: Any) -> Any:
    return types.int64(types.float64), _reinterpret


@intrinsic
def _larger(_: Any, a: Any, b: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = ("nnan", "nsz")
        return builder.select(builder.fcmp_ordered(">", *arguments, flags=flags), *arguments, flags=flags)

    return a(a, a), build


@_scalar
def exp_above(z: float, cut: float) -> float:
    """exp(z) to 1e-13 for cut < z < 700, and 0 below. `cut` must be above −700."""
    clipped = z if z > cut else cut
    k = np.floor(clipped * 1.4426950408889634 + 0.5)
    r = clipped - k * 0.6931471805599453
    p = 1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800)))
    p = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * p)))
    p = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * p)))
    value = p * _float_from_bits((np.int64(np.int32(k)) + 1023) << 52)
    return value if z > cut else 0.0


@_scalar
def exp_single(z: Any, cut: Any) -> Any:
    """`exp_above` in single precision, for z up to 0. `cut` must be above −87."""
    f = np.float32
    clipped = z if z > cut else cut
    k = np.floor(clipped * f(1.442695041) + f(0.5))
    r = clipped - k * f(0.693359375) + k * f(2.12194440e-4)
    p = f(1 / 24) + r * (f(1 / 120) + r * (f(1 / 720) + r * f(1 / 5040)))
    p = f(1) + r * (f(1) + r * (f(1 / 2) + r * (f(1 / 6) + r * p)))
    value = p * _single_from_bits(np.int32(np.int32(np.int32(k) + np.int32(127)) << np.int32(23)))
    return value if z > cut else f(0)


@_scalar
def log_positive(value: float) -> float:
    """log(value) to 1e-13 for a normal number above 0."""
    bits = _bits_from_float(value)
    k = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa between √½ and √2
    mantissa = _float_from_bits(bits - (k << 52))
    s = (mantissa - 1) / (mantissa + 1)
    q = s * s
    p = 2 / 9 + q * (2 / 11 + q * (2 / 13 + q * (2 / 15)))
    return np.int32(k) * 0.6931471805599453 + s * (2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * p))))


@njit(fastmath=FAST | {"nnan"}, cache=True, nogil=True)
def largest_of(values: Array) -> float:
    """The maximum of values that hold no NaN."""
    largest = values[0]
    for j in range(len(values)):
        largest = _larger(largest, values[j])
    return largest


@kernel
def dot(a: Array, b: Array) -> float:
    """The inner product, without BLAS and its threads."""
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
