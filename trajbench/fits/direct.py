"""The part for outputs that a method computes itself."""

from functools import partial
from typing import Any


class Direct:
    """Finished values by output name, such as ``Direct(velocity=v)`` or ``Direct(fates=(table, names))``."""

    def __init__(self, **outputs: Any) -> None:
        for name, value in outputs.items():
            setattr(self, name, partial(_constant, value))


def _constant(value: Any, *_: Any) -> Any:
    return value
