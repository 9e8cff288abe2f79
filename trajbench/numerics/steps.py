"""Even steps through time."""

import math


def step_count(span: float, step: float) -> int:
    """How many even steps of at most `step` cover the span. Rounding never adds one."""
    return math.ceil(span / step - 1e-9)
