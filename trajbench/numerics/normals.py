"""Standard normal numbers from a counter, several times faster than NumPy draws them.

SplitMix64 hashes the counter, and Box-Muller turns each hash into two normals. A stream is a pure function
of its key, so any number of threads gives the same numbers. Tails end at 6.6 standard deviations.
"""

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.simd import kernel, log_positive

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MIX1, _MIX2 = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def stream_keys(rng: np.random.Generator, n: int) -> Array:
    """Keys for `n` independent streams."""
    return rng.integers(2**64, size=n, dtype=np.uint64)


@kernel
def fill_normal(out: Array, key: np.uint64, draw: int) -> None:
    """Fill `out`, of even length, with draw number `draw` of the stream `key`."""
    half = len(out) // 2
    first, second = out[:half], out[half:]
    start = key + np.uint64(draw * half) * _GAMMA
    for j in range(half):
        z = start + np.uint64(j) * _GAMMA
        z = (z ^ (z >> np.uint64(30))) * _MIX1
        z = (z ^ (z >> np.uint64(27))) * _MIX2
        z = z ^ (z >> np.uint64(31))
        radius = np.sqrt(-2 * log_positive((np.int32(z >> np.uint64(33)) + 0.5) * 2.0**-31))
        radius = radius if z & np.uint64(1 << 32) else -radius
        angle = (np.int32(z) + 0.5) * (np.pi * 2.0**-32)  # half a turn; the sign above gives the other half
        q = angle * angle
        sine = 1 / 362880 + q * (-1 / 39916800 + q / 6227020800)
        sine = angle * (1 + q * (-1 / 6 + q * (1 / 120 + q * (-1 / 5040 + q * sine))))
        cosine = 1 / 40320 + q * (-1 / 3628800 + q / 479001600)
        cosine = 1 + q * (-1 / 2 + q * (1 / 24 + q * (-1 / 720 + q * cosine)))
        first[j], second[j] = radius * cosine, radius * sine
