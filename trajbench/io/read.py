"""One entry point for every kind of file."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from trajbench.core.errors import InputError
from trajbench.core.snapshots import Snapshots
from trajbench.io.annotated import from_anndata, open_h5ad
from trajbench.io.tables import read_table

_TABLES = (".csv", ".tsv", ".txt", ".tab")


def read(
    source: Any,
    time: str | None = None,
    *,
    features: Sequence[str] | None = None,
    embedding: str | None = None,
    labels: str | None = None,
    time_map: Mapping[Any, float] | None = None,
) -> Snapshots:
    """Read cells from an .h5ad file, an AnnData object, or a table with one row for each cell.

    Up to 50 features are taken as `x`. More are taken as genes, for the standard preprocessing. The
    result's `source` says what was used.

    Parameters
    ----------
    time, labels
        The columns with the capture times and the cell types. Letter case does not matter.
    features
        The columns of a table, or the genes, to use. By default all that hold measurements.
    embedding
        A key of ``obsm``, such as "X_pca", to use as `x`.
    time_map
        Numbers for time labels that are not numbers, such as ``{"early": 0, "late": 2}``.
    """
    features = [features] if isinstance(features, str) else features
    if hasattr(source, "obsm"):
        return Snapshots(
            **from_anndata(source, "AnnData", time, labels, features, embedding), time_map=time_map
        )
    if not isinstance(source, str | PathLike):
        raise InputError(f"Expected a path or an AnnData object, not {type(source).__name__}.")
    path = Path(source).expanduser()
    try:
        if not path.is_file():
            raise InputError("There is no such file.")
        if path.suffix.lower() == ".h5ad":
            arguments = from_anndata(open_h5ad(path), path.name, time, labels, features, embedding)
        elif path.suffix.lower() not in _TABLES:
            raise InputError(f"Its name must end in .h5ad, or in {', '.join(_TABLES)} for a table.")
        elif embedding is not None:
            raise InputError("A table has no embeddings. Choose its columns with `features`.")
        else:
            arguments = read_table(path, time, labels, features)
        return Snapshots(**arguments, time_map=time_map)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
