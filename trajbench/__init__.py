"""Which single-cell trajectory inference method should you believe?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trajbench import metrics, testing
    from trajbench.core.errors import InputError, NotConverged, NotOffered, TrajbenchError
    from trajbench.core.priors import Priors
    from trajbench.core.registry import estimator, estimator_names, register, scenario_names, simulate
    from trajbench.core.snapshots import Snapshots
    from trajbench.core.truth import Simulation, Truth
    from trajbench.estimators.base import Estimator
    from trajbench.fits.fit import Fit
    from trajbench.harness.compare import compare
    from trajbench.harness.run import run
    from trajbench.io.read import read
    from trajbench.numerics.sinkhorn import sinkhorn

__version__ = "0.1.0"

__all__ = [
    "Estimator",
    "Fit",
    "InputError",
    "NotConverged",
    "NotOffered",
    "Priors",
    "Simulation",
    "Snapshots",
    "TrajbenchError",
    "Truth",
    "compare",
    "estimator",
    "estimator_names",
    "metrics",
    "read",
    "register",
    "run",
    "scenario_names",
    "simulate",
    "sinkhorn",
    "testing",
]

# Each name loads on first use, so importing the package costs nothing.
_HOMES = {
    "core.errors": ("InputError", "NotConverged", "NotOffered", "TrajbenchError"),
    "core.priors": ("Priors",),
    "core.registry": ("estimator", "estimator_names", "register", "scenario_names", "simulate"),
    "core.snapshots": ("Snapshots",),
    "core.truth": ("Simulation", "Truth"),
    "estimators.base": ("Estimator",),
    "fits.fit": ("Fit",),
    "harness.compare": ("compare",),
    "harness.run": ("run",),
    "io.read": ("read",),
    "numerics.sinkhorn": ("sinkhorn",),
}


def __getattr__(name: str) -> Any:
    if name in ("metrics", "testing"):
        return import_module(f"trajbench.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"trajbench.{home}"), name)
    raise AttributeError(f"module 'trajbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
