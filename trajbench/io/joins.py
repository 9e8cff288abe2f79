"""Cells from more than one file: a table about them, their splicing, or a file for each time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from trajbench.core.errors import InputError, listing
from trajbench.core.types import Array
from trajbench.io.columns import MOST_COORDINATES, name_columns, plain
from trajbench.io.delimited import is_numeric, read_delimited, with_decimal_points
from trajbench.io.names import as_names, matched, n_shared
from trajbench.numerics.preprocessing import is_counts


@dataclass(frozen=True, eq=False)
class Opened:
    """An AnnData that may be changed, with where it came from and what was done to it.

    If it `is_borrowed`, its matrices are the user's own.
    """

    adata: Any
    origin: str
    remarks: tuple[str, ...] = ()
    is_table: bool = False
    has_names: bool = True
    is_borrowed: bool = False

    def only(self, rows: Array, other_file: str, may_drop: bool) -> Opened:
        """The cells whose `rows` in the other file are not −1."""
        if not (lost := rows < 0).any():
            return self
        counted = f"{lost.sum():,} of its {len(rows):,} cells are not in {other_file}"
        if lost.all() or not may_drop:
            remedy = "Cells are matched by name." if lost.all() else "To leave them out, pass drop_unmatched."
            raise InputError(f"{counted}, such as {listing(self.adata.obs_names[lost], 3)}. {remedy}")
        return replace(
            self, adata=self.adata[~lost].copy(), remarks=(*self.remarks, f"{counted}, and were left out.")
        )


@dataclass(frozen=True, eq=False)
class CellTable:
    """A table with a row about each cell. Its cells' names may be in any column."""

    name: str
    table: pd.DataFrame

    @classmethod
    def read(cls, path: Path, time: str | None, as_written: Sequence[str | None]) -> CellTable:
        names, rows = read_delimited(path, time, as_written)
        kept = [k for k in name_columns(names, as_written) if not time or plain(names[k]) != plain(time)]
        for k in rows.drop(columns=kept).select_dtypes("string"):
            if rows[k].dropna().str.fullmatch(r"[-+]?\d*,?\d+").all():
                rows[k] = pd.to_numeric(with_decimal_points(rows[[k]])[k])
        return cls(path.name, rows.set_axis(names, axis=1))

    def names_for(self, cells: Any) -> list[str]:
        """The first column that names most of these cells. Row numbers and repeated values are not names."""
        columns = [as_names(column) for name, column in self.table.items() if name or not is_numeric(column)]
        columns = [names for names in columns if 2 * len(set(names)) > len(names)] or [[]]
        return max(columns, key=lambda names: n_shared(cells, names))

    def joined(self, opened: Opened, may_drop: bool) -> Opened:
        if not opened.has_names:
            raise InputError(f"Its cells have no names to find in {self.name}. Put them in the first column.")
        rows = matched(opened.adata.obs_names, self.names_for(opened.adata.obs_names), self.name)
        opened = opened.only(rows, self.name, may_drop)
        added = self.table.iloc[rows[rows >= 0], self.table.columns != ""].set_axis(opened.adata.obs_names)
        own = opened.adata.obs
        replaced = own.columns.str.casefold().isin(added.columns.str.casefold()) if len(own.columns) else []
        opened.adata.obs = pd.concat([own.drop(columns=own.columns[replaced]), added], axis=1)
        return opened


def with_splicing(opened: Opened, other: Opened, layers: Mapping[str, Any], may_drop: bool) -> Opened:
    """The other file's `layers`, by the names of cells and of genes. Absent or repeated genes have 0."""
    rows = matched(opened.adata.obs_names, other.adata.obs_names, other.origin)
    opened, rows = opened.only(rows, other.origin, may_drop), rows[rows >= 0]
    genes, theirs = opened.adata.var_names, other.adata.var_names
    single = np.flatnonzero(~theirs.duplicated(keep=False))
    places = theirs[single].get_indexer(genes)
    if not len(found := np.flatnonzero(places >= 0)):
        raise InputError(f"None of its genes is in {other.origin}, whose first are {listing(theirs, 3)}.")
    choice = sparse.csr_matrix(
        (np.ones(len(found), np.float32), (single[places[found]], found)), (len(theirs), len(genes))
    )
    for name, layer in layers.items():
        opened.adata.layers[name] = sparse.csr_matrix(layer)[rows] @ choice
    remark = (
        f"Splicing is from {other.origin}, for {len(found):,} of the {len(genes):,} genes; "
        f"{other.adata.n_obs - len(rows):,} of its cells are unmatched."
    )
    return replace(opened, remarks=(*opened.remarks, remark))


def stacked(files: Mapping[Any, Opened], column: str) -> Opened:
    """The cells of each time, with the features and layers that all have. `column` gets the times."""
    parts = list(files.values())
    origins, adatas = [part.origin for part in parts], [part.adata for part in parts]
    if len({is_counts(adata.X) for adata in adatas if adata.X is not None}) > 1:
        raise InputError(f"Some of {listing(origins)} hold raw counts, and others do not. Give one kind.")
    for adata in adatas:
        adata.var_names_make_unique()
        adata.obs = adata.obs.drop(columns=[name for name in adata.obs if str(name).casefold() == column])
    if all(part.is_table for part in parts):  # their headings may differ in letter case
        spelling = {name.casefold(): name for name in adatas[0].var_names}
        for adata in adatas[1:] if len(spelling) == adatas[0].n_vars else ():
            adata.var_names = [spelling.get(name.casefold(), name) for name in adata.var_names]
    times, names = [str(time) for time in files], np.concatenate([adata.obs_names for adata in adatas])
    repeats = len(set(names)) < len(names)
    adata = anndata.concat(adatas, label=column, keys=times, index_unique="-" if repeats else None)
    lost = len(set().union(*(part.var_names for part in adatas))) - adata.n_vars
    if lost and (not adata.n_vars or adata.n_vars + lost <= MOST_COORDINATES):
        raise InputError(f"{listing(origins)} have different features. Name the ones to use.")
    remarks = [remark for part in parts for remark in part.remarks]
    remarks += [f"{lost:,} genes are not in every file, and were left out."] * bool(lost)
    is_table, has_names = (all(getattr(part, fact) for part in parts) for fact in ("is_table", "has_names"))
    return Opened(adata, ", ".join(origins), tuple(dict.fromkeys(remarks)), is_table, has_names)
