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
    from trajbench.execution.limits import Limits
    from trajbench.fits.field import Field
    from trajbench.fits.fit import Fit
    from trajbench.harness.command import Command
    from trajbench.harness.compare import compare
    from trajbench.harness.ranking import leaderboard
    from trajbench.harness.resampling import contrast, fate_intervals
    from trajbench.harness.run import run
    from trajbench.harness.scores import Metric
    from trajbench.harness.statistics import intervals, paired
    from trajbench.harness.store import load_results
    from trajbench.harness.twins import twins
    from trajbench.io.datasets import dataset
    from trajbench.io.read import read
    from trajbench.io.saved import load
    from trajbench.numerics.growth_scores import gene_score, growth_from_scores
    from trajbench.numerics.sinkhorn import sinkhorn
    from trajbench.report import plots
    from trajbench.report.exports import export
    from trajbench.report.page import write_report

__version__ = "0.8.3"

__all__ = [
    "Command",
    "Estimator",
    "Field",
    "Fit",
    "InputError",
    "Limits",
    "Metric",
    "NotConverged",
    "NotOffered",
    "Priors",
    "Simulation",
    "Snapshots",
    "TrajbenchError",
    "Truth",
    "compare",
    "contrast",
    "dataset",
    "estimator",
    "estimator_names",
    "export",
    "fate_intervals",
    "gene_score",
    "growth_from_scores",
    "intervals",
    "leaderboard",
    "load",
    "load_results",
    "metrics",
    "paired",
    "plots",
    "read",
    "register",
    "run",
    "scenario_names",
    "simulate",
    "sinkhorn",
    "testing",
    "twins",
    "write_report",
]

# Each name loads on first use, so importing the package costs nothing.
_HOMES = {
    "core.errors": ("InputError", "NotConverged", "NotOffered", "TrajbenchError"),
    "core.priors": ("Priors",),
    "core.registry": ("estimator", "estimator_names", "register", "scenario_names", "simulate"),
    "core.snapshots": ("Snapshots",),
    "core.truth": ("Simulation", "Truth"),
    "estimators.base": ("Estimator",),
    "execution.limits": ("Limits",),
    "fits.field": ("Field",),
    "fits.fit": ("Fit",),
    "harness.command": ("Command",),
    "harness.compare": ("compare",),
    "harness.ranking": ("leaderboard",),
    "harness.resampling": ("contrast", "fate_intervals"),
    "io.datasets": ("dataset",),
    "harness.run": ("run",),
    "harness.scores": ("Metric",),
    "harness.statistics": ("intervals", "paired"),
    "harness.store": ("load_results",),
    "harness.twins": ("twins",),
    "io.read": ("read",),
    "io.saved": ("load",),
    "numerics.growth_scores": ("gene_score", "growth_from_scores"),
    "numerics.sinkhorn": ("sinkhorn",),
    "report.exports": ("export",),
    "report.page": ("write_report",),
}


def __getattr__(name: str) -> Any:
    if name in ("metrics", "testing"):
        return import_module(f"trajbench.{name}")
    if name == "plots":
        return import_module("trajbench.report.plots")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"trajbench.{home}"), name)
    raise AttributeError(f"module 'trajbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
