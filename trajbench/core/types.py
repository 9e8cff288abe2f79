"""Type names used across the package."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # an array or a SciPy sparse matrix
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
VelocityKind: TypeAlias = Literal["drift", "flow", "direction"]
