"""A table with one row for each cell: which columns are measurements, and which describe the cells."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd

from trajbench.core.errors import InputError, listing
from trajbench.io.annotated import Choices
from trajbench.io.columns import MOST_COORDINATES, name_columns, plain, position
from trajbench.io.delimited import is_numeric, numbers, read_delimited, with_decimal_points
from trajbench.io.joins import CellTable, Opened
from trajbench.io.names import as_names, n_shared

_ANNOTATION = re.compile(
    r"(cell[ _.]?)?type|samples?|rows?"
    r"|(seurat_)?clusters?|leiden|louvain|batch|labels?|replicate|condition|donor|clone"
    r"|(pseudo)?time|time[ _.]?point|days?|hours?|stage"
)

_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median")


def read_table(path: Path, choices: Choices, about: CellTable | None = None) -> Opened:
    """If a table `about` the cells is given, they may be in the rows or in the columns."""
    elsewhere = [] if about is None else list(map(plain, about.table))
    time, labels, clones, *axes = (
        None if name is None or plain(name) in elsewhere else name
        for name in (choices.time, choices.labels, choices.clones, *choices.position_columns)
    )
    names, rows = read_delimited(path, time, (labels, clones))
    if about is not None and _cells_are_columns(names, rows, about):
        return _transposed(path, names, rows, choices.features)
    roles = {name: position(name, names) for name in (time, labels, clones, *axes) if name}
    others = [k for k in rows if k not in roles.values() and (names[k] or rows[k].notna().any())]
    if choices.features is None:
        annotations = _annotations(names)
        chosen = [k for k in others if k not in annotations and is_numeric(rows[k])]
    else:
        chosen = [position(name, names) for name in choices.features]
        if time and roles[time] in chosen:
            raise InputError(f"The time column {time!r} cannot also be a feature.")
    if not chosen:
        raise InputError(f"None of its columns holds measurements. They are {listing(filter(None, names))}.")

    if (rows.iloc[-1].map(plain).isin(_SUMMARIES)).any():
        raise InputError(f"Line {rows.index[-1]} is a summary of the other rows, and not a cell. Remove it.")

    numeric = with_decimal_points(
        rows[list(dict.fromkeys([*chosen, *(roles[n] for n in (time, *axes) if n)]))]
    )
    matrix = np.column_stack([numbers(numeric[k], names[k]) for k in chosen])
    if choices.features is None:
        _refuse_doubtful(matrix, [names[k] for k in chosen])

    unused = [k for k in others if k not in chosen]
    obs = {names[k]: rows[k].to_numpy() for k in (*unused, *roles.values()) if names[k]}
    obs |= {names[roles[axis]]: numbers(numeric[roles[axis]], axis) for axis in axes if axis}
    if time:
        obs[names[roles[time]]] = _times(numeric[roles[time]], time)
    ids = [k for k in unused if rows[k].is_unique and not is_numeric(rows[k])] or [
        k for k in unused if k == 0
    ]
    has_names = bool(ids) and rows[ids[0]].is_unique
    adata = _annotated(
        matrix, as_names(rows[ids[0]]) if has_names else range(len(rows)), [names[k] for k in chosen], obs
    )
    remark = f"Columns not used as features: {listing(names[k] or '(unnamed)' for k in unused)}."
    return Opened(adata, path.name, (remark,) * bool(unused), True, has_names)


def _cells_are_columns(names: list[str], rows: pd.DataFrame, about: CellTable) -> bool:
    texts = [as_names(rows[k]) for k in rows if k == 0 or not is_numeric(rows[k])]
    *down_each, across = (n_shared(cells, about.names_for(cells)) for cells in (*texts, names[1:]))
    down = max(down_each)
    if down == across:
        how = (
            "Both its first column and its header name"
            if down
            else "Neither its first column nor its header names"
        )
        raise InputError(f"{how} the cells of {about.name}. One of them must.")
    return across > down


def _transposed(path: Path, names: list[str], rows: pd.DataFrame, features: Sequence[str] | None) -> Opened:
    cells = [k for k in rows.columns[1:] if is_numeric(rows[k]) and (names[k] or rows[k].notna().any())]
    genes = as_names(rows[0])
    if plain(genes[-1]) in _SUMMARIES:
        raise InputError(f"Line {rows.index[-1]} is a summary of the other rows, and not a gene. Remove it.")
    chosen = range(len(genes)) if features is None else [position(name, genes, "gene") for name in features]
    numeric = with_decimal_points(rows.iloc[chosen][cells])
    matrix = np.stack([numbers(numeric[k], names[k]) for k in cells])
    adata = _annotated(matrix, [names[k] for k in cells], [genes[k] for k in chosen], {})
    return Opened(adata, path.name, ("The cells are its columns.",), True)


def _annotated(matrix: np.ndarray, cells: Any, features: list[str], obs: dict[str, Any]) -> Any:
    return anndata.AnnData(matrix, pd.DataFrame(obs, list(map(str, cells))), pd.DataFrame(index=features))


def _annotations(names: list[str]) -> set[int]:
    return {*name_columns(names), *(k for k, name in enumerate(names) if _ANNOTATION.fullmatch(plain(name)))}


def _refuse_doubtful(matrix: np.ndarray, names: list[str]) -> None:
    """A column of codes taken for a coordinate would swamp the distances, so it is never guessed at."""
    integral, spans = (matrix == np.round(matrix)).all(axis=0), np.ptp(matrix, axis=0)
    whole = integral & (spans > 0)
    counter = whole & (spans == len(matrix) - 1) & (len(matrix) > 10)
    counter[counter] = (np.diff(np.sort(matrix[:, counter], axis=0), axis=0) == 1).all(axis=0)
    odd_one_out = whole & (len(names) <= MOST_COORDINATES and not integral.all())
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
