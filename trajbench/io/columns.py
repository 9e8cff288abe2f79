"""What tables and AnnData objects have in common: finding a column, and telling genes from coordinates."""

import re
from collections.abc import Sequence
from typing import Any

from trajbench.core.errors import InputError, unknown_name
from trajbench.core.types import Matrix
from trajbench.numerics.preprocessing import is_counts

MOST_COORDINATES = 50
_IDENTIFIER = re.compile(r"unnamed: \d+|(cell|sample|row)?[ _.]?(id|index|name|barcode)|cell")


def position(name: str, names: Sequence[str], kind: str = "column") -> int:
    """Where `name` is in `names`. Case and outer spaces matter only to settle a tie."""
    exact = [k for k, other in enumerate(names) if other == name]
    found = exact or [k for k, other in enumerate(names) if plain(other) == plain(name)]
    if not found:
        raise unknown_name(kind, name, filter(None, names))
    if len(found) > 1:
        raise InputError(f"There are {len(found)} {kind}s named {name!r}. Rename or remove all but one.")
    return found[0]


def name_columns(names: Sequence[str], chosen: Sequence[str | None] = ()) -> list[int]:
    """The columns that hold names, even if those look like numbers: identifiers, and the `chosen` ones."""
    wanted = {plain(name) for name in chosen if name}
    return [
        k
        for k, name in enumerate(map(plain, names))
        if name in wanted or _IDENTIFIER.fullmatch(name) or (k == 0 and not name)
    ]


def plain(name: object) -> str:
    return str(name).strip().casefold()


def measurements(matrix: Matrix, names: Sequence[str]) -> tuple[dict[str, Any], str]:
    """Arguments of `Snapshots` for a cells by features matrix, and what it was taken for."""
    if matrix.shape[1] <= MOST_COORDINATES:
        return {"x": matrix, "gene_names": names}, f"{matrix.shape[1]} features used as they are"
    if is_counts(matrix):
        return {"counts": matrix, "gene_names": names}, f"counts of {matrix.shape[1]:,} genes"
    return {"expression": matrix, "gene_names": names}, f"expression of {matrix.shape[1]:,} genes"
