"""The part for outputs that a method computes itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from trajbench.core.errors import unknown_name
from trajbench.core.types import Array


class Direct:
    """Finished values by output name, such as ``Direct(velocity=v)`` or ``Direct(fates=(table, names))``."""

    def __init__(self, **outputs: Any) -> None:
        for name, value in outputs.items():
            setattr(self, name, partial(_constant, value))


@dataclass(frozen=True, eq=False)
class EitherFates:
    """Finished fates of one cell, and of its descendants."""

    alone: tuple[Array, list[str]]
    with_descendants: tuple[Array, list[str]]

    def fates(self, by_descendants: bool) -> tuple[Array, list[str]]:
        return self.with_descendants if by_descendants else self.alone


@dataclass(frozen=True, eq=False)
class CellTables:
    """Finished `cell_parameters`."""

    tables: Mapping[str, Array]

    def cell_parameters(self, name: str) -> Array:
        if name not in self.tables:
            raise unknown_name("parameter", name, self.tables)
        return self.tables[name]


def _constant(value: Any, *_: Any) -> Any:
    return value
