"""What goes to a worker, and what comes back."""

import errno
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from trajbench.execution.clock import Clock

type Status = Literal["ok", "not applicable", "failed", "timed out", "out of memory"]
ENDED_WELL = ("ok", "not applicable")
# A call takes a clock and what an earlier call kept. It returns a small value, and anything to keep.
type Call = Callable[[Clock, Any], tuple[Any, Any]]
LONGEST_TEXT = 6000


@dataclass(frozen=True, eq=False)
class Outcome:
    """How a call ended.

    Attributes
    ----------
    kept
        What the call kept for later ones. It stays pickled outside the workers.
    seconds, memory_gb
        How much of each limit it used.
    growth_mb
        The most by which the worker and its children were seen to grow during a fit.
    disk_full
        Whether it failed for want of space, which is no fault of the call's.
    """

    status: Status = "ok"
    message: str = ""
    traceback: str = ""
    value: Any = None
    kept: Any = None
    seconds: float = 0.0
    memory_gb: float = 0.0
    growth_mb: float = 0.0
    disk_full: bool = False


def attempt(call: Callable[[], tuple[Any, Any]]) -> Outcome:
    """Make a call, and turn whatever it raises into a status."""
    try:
        value, kept = call()
    except (Exception, SystemExit) as error:
        return Outcome(
            "out of memory" if isinstance(error, MemoryError) else "failed",
            f"{type(error).__name__}: {error}"[:1000],
            traceback.format_exc()[-LONGEST_TEXT:],
            disk_full=isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT),
        )
    return Outcome(value=value, kept=kept)
