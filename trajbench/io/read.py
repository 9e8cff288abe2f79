"""One entry point for every kind of file."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import anndata

from trajbench.core.errors import InputError
from trajbench.core.snapshots import Snapshots
from trajbench.io import formats
from trajbench.io.annotated import Choices, from_anndata, named, splicing_of
from trajbench.io.joins import CellTable, Opened, stacked, with_splicing
from trajbench.io.tables import read_table

_TABLES = (".csv", ".tsv", ".txt", ".tab")
_OPENERS = {".loom": formats.open_loom, ".h5": formats.open_10x_h5, ".mtx": formats.open_10x_matrix}


def read(
    source: Any,
    time: str | None = None,
    *,
    features: Sequence[str] | None = None,
    embedding: str | None = None,
    labels: str | None = None,
    time_map: Mapping[Any, float] | None = None,
    layer: str | None = None,
    splicing_layers: Sequence[str] | None = None,
    spatial: str | Sequence[str] | None = None,
    velocity: str | None = None,
    clones: str | None = None,
    cells: str | PathLike[str] | None = None,
    splicing: Any = None,
    drop_unmatched: bool = False,
) -> Snapshots:
    """Read cells from an AnnData object, an .h5ad or loom file, Cell Ranger's output, or a table.

    Up to 50 features are taken as `x`. More are taken as genes, for the standard preprocessing. The
    result's `source` says what was used.

    Parameters
    ----------
    source
        One of those, or a dict with one for each time.
    time, labels
        The columns with the capture times and the cell types. Letter case does not matter.
    features
        The columns of a table, or the genes, to use. By default all that hold measurements.
    embedding, velocity
        Keys of ``obsm``: one such as "X_pca" to use as `x`, and the rates of change of that.
    time_map
        Numbers for time labels that are not numbers, such as ``{"early": 0, "late": 2}``.
    layer, splicing_layers
        The layer to use in place of X, and the names of the spliced and the unspliced one.
    spatial
        A key of ``obsm``, or the two or three columns that hold positions.
    clones
        The column of barcodes, or the key of ``obsm`` with a matrix of cells by clones.
    cells, splicing
        A table with columns about the cells, and a file with their splicing layers. Both are joined by name.
    drop_unmatched
        Whether to leave out the cells that are not in those, which are otherwise an error.
    """
    features = [features] if isinstance(features, str) else features
    choices = Choices(
        time, labels, features, embedding, layer, splicing_layers, spatial, velocity, time_map, clones
    )
    return read_whole(source, choices, cells, splicing, drop_unmatched)[0]


def read_whole(
    source: Any, choices: Choices, cells: Any = None, splicing: Any = None, drop_unmatched: bool = False
) -> tuple[Snapshots, Any]:
    """The cells, and the AnnData that they were taken from."""
    table = None
    if cells is not None:
        with _about(cells):
            table = CellTable.read(_existing(cells), choices.time, (choices.labels, choices.clones))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # anndata's, about repeated names
        if isinstance(source, Mapping):
            if choices.time is not None or not source:
                raise InputError("With a file for each time, give at least one file, and no time column.")
            files = {time: _joined(part, choices, table, drop_unmatched) for time, part in source.items()}
            if choices.embedding is None and any(part.adata.X is None for part in files.values()):
                raise InputError(
                    "A file has no X. Name an embedding, if one was fitted to all the times together."
                )
            opened, choices = stacked(files, "time"), replace(choices, time="time")
        else:
            opened = _joined(source, choices, table, drop_unmatched)
        if splicing is not None:
            with _about(splicing):
                other = _open(splicing, Choices())
                if not (layers := splicing_of(other.adata, choices.splicing_layers)):
                    raise InputError(
                        f"It has no spliced and unspliced layers, but {named(other.adata.layers)}."
                    )
            with _about(source):
                opened, choices = (
                    with_splicing(opened, other, layers, drop_unmatched),
                    replace(choices, splicing_layers=None),
                )
        with _about(source):
            return from_anndata(opened, choices), opened.adata


def _joined(source: Any, choices: Choices, table: CellTable | None, may_drop: bool) -> Opened:
    with _about(source):
        opened = _open(source, choices, table)
        return table.joined(opened, may_drop) if table else opened


def _open(source: Any, choices: Choices, table: CellTable | None = None) -> Opened:
    if hasattr(source, "obsm"):
        given = source.to_memory() if source.isbacked else source
        parts = {"obsm": dict(given.obsm), "uns": dict(given.uns)}
        parts["layers"] = {key: given.layers[key] for key in named(given.layers)}
        return Opened(
            anndata.AnnData(given.X, given.obs.copy(), given.var.copy(), **parts), "AnnData", is_borrowed=True
        )
    path = _existing(source)
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.is_dir():
        return Opened(formats.open_10x_folder(path), path.name)
    if ending == ".h5ad":
        return Opened(formats.open_h5ad(path, choices.embedding is not None), path.name)
    if ending in _OPENERS:
        return Opened(_OPENERS[ending](path), path.name)
    if ending not in _TABLES:
        raise InputError(
            f"Its name must end in .h5ad, {', '.join(_OPENERS)}, or in {', '.join(_TABLES)} for a table."
        )
    if choices.embedding is not None:
        raise InputError("A table has no embeddings. Choose its columns with `features`.")
    return read_table(path, choices, table)


def _existing(source: Any) -> Path:
    if not isinstance(source, str | PathLike):
        raise InputError(f"Expected a path or an AnnData object, not {type(source).__name__}.")
    if not (path := Path(source).expanduser()).exists():
        raise InputError("There is no such file.")
    return path


@contextmanager
def _about(source: Any) -> Iterator[None]:
    """Put the file's name before an error."""
    try:
        yield
    except InputError as error:
        if not isinstance(source, str | PathLike):
            raise
        raise type(error)(f"{Path(source).expanduser()}: {error}") from error
