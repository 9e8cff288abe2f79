"""A table with one row for each cell: which columns are measurements, and which describe the cells."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trajbench.core.errors import InputError, listing
from trajbench.io.columns import MOST_COORDINATES, measurements, plain, position
from trajbench.io.delimited import is_numeric, numbers, read_delimited, with_decimal_points

_ANNOTATION = re.compile(
    r"unnamed: \d+|(cell|sample|row)?[ _.]?(id|index|name|barcode)|cell|(cell[ _.]?)?type|samples?|rows?"
    r"|(seurat_)?clusters?|leiden|louvain|batch|labels?|replicate|condition|donor|clone"
    r"|(pseudo)?time|time[ _.]?point|days?|hours?|stage"
)

_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median")


def read_table(
    path: Path, time: str | None, labels: str | None, features: Sequence[str] | None
) -> dict[str, Any]:
    """Arguments of `Snapshots`."""
    names, rows = read_delimited(path, time)
    roles = {role: position(name, names) for role, name in {"time": time, "labels": labels}.items() if name}
    others = [k for k in rows if k not in roles.values() and (names[k] or rows[k].notna().any())]
    if features is None:
        chosen = [k for k in others if not _is_annotation(names, k) and is_numeric(rows[k])]
    else:
        chosen = [position(name, names) for name in features]
        if roles.get("time") in chosen:
            raise InputError(f"The time column {time!r} cannot also be a feature.")
    if not chosen:
        raise InputError(f"None of its columns holds measurements. They are {listing(filter(None, names))}.")

    if (rows.iloc[-1].map(plain).isin(_SUMMARIES)).any():
        raise InputError(f"Line {rows.index[-1]} is a summary of the other rows, and not a cell. Remove it.")

    timed = [roles["time"]] if time else []
    numeric = with_decimal_points(rows[chosen + timed])
    matrix = np.column_stack([numbers(numeric[k], names[k]) for k in chosen])
    if features is None:
        _refuse_doubtful(matrix, [names[k] for k in chosen])

    arguments, what = measurements(matrix, [names[k] for k in chosen])
    if time:
        arguments["time"] = _times(numeric[roles["time"]], time)
    if labels:
        arguments["labels"] = rows[roles["labels"]]
    if 0 in others and 0 not in chosen and rows[0].is_unique:
        arguments["cell_names"] = rows[0]
    unused = [names[k] or "(unnamed)" for k in others if k not in chosen]
    rest = f" Columns not used as features: {listing(unused)}." if unused else ""
    return {**arguments, "source": f"{path.name}: {len(rows):,} cells; {what}.{rest}"}


def _is_annotation(names: list[str], k: int) -> bool:
    return (k == 0 and not names[k]) or bool(_ANNOTATION.fullmatch(plain(names[k])))


def _refuse_doubtful(matrix: np.ndarray, names: list[str]) -> None:
    """A column of codes taken for a coordinate would swamp the distances, so it is never guessed at."""
    whole = (matrix % 1 == 0).all(axis=0) & (np.ptp(matrix, axis=0) > 0)
    counter = whole & (np.diff(np.sort(matrix, axis=0), axis=0) == 1).all(axis=0) & (len(matrix) > 10)
    odd_one_out = whole & (len(names) <= MOST_COORDINATES and (matrix % 1 != 0).any())
    if len(doubtful := np.flatnonzero(counter | odd_one_out)):
        raise InputError(
            f"The column {listing(names[k] for k in doubtful)} holds only whole numbers, and may be a code "
            "and not a measurement. Name the columns to use: --features a,b,c, or features=[...] in Python."
        )
    if "" in names:
        raise InputError("A column has values and no name. Some rows may be longer than the header.")


def _times(column: pd.Series, name: str) -> np.ndarray:
    if column.isna().any():
        raise InputError(
            f"Line {column.index[column.isna()][0]} has no time in column {name!r}. The times are "
            f"{listing(column.dropna().unique())}. Fill it in or remove that row."
        )
    return column.to_numpy()
