"""What one task may use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from trajbench.core import checks
from trajbench.core.errors import unknown_name


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The hard limits of one task.

    Parameters
    ----------
    seconds
        Wall time for the fit and its answers. Imports, compilation and scoring do not count.
    memory_gb
        Resident memory of the worker and its children. By default, what the machine has.
    threads
        The cores that it may keep busy.
    """

    seconds: float = 3600.0
    memory_gb: float | None = None
    threads: int = 1

    def __post_init__(self) -> None:
        if self.seconds != math.inf:
            checks.positive("The limit seconds", self.seconds)
        if self.memory_gb not in (None, math.inf):
            checks.positive("The limit memory_gb", self.memory_gb)
        checks.count("The limit threads", self.threads)

    def changed(self, given: Limits | Mapping[str, Any] | None) -> Limits:
        """Other limits replace these whole, and a dict replaces those that it names."""
        if isinstance(given, Limits):
            return given
        for name in set(given or ()) - set(vars(self)):
            raise unknown_name("limit", name, vars(self))
        return replace(self, **given or {})
