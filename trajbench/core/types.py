"""Type names used across the package."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Matrix = Any  # an array or a SciPy sparse matrix
type Seed = int | np.random.Generator | np.random.SeedSequence | None
type VelocityKind = Literal["drift", "flow", "direction"]
