"""The binary formats of single-cell data, each opened as AnnData."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
from scipy import io, sparse

from trajbench.core import checks
from trajbench.core.errors import InputError, TooLarge, TrajbenchError, listing

_GENES = "Gene Expression"
_LOOM_NAMES = {"col_attrs": ("CellID", "obs_names", "Cell"), "row_attrs": ("Gene", "var_names", "Accession")}
_BLOCK = 1 << 23
# Older loom files spell what is not ASCII as XML does, by number.
_unescaped = np.frompyfunc(partial(re.compile(r"&#(\d+);").sub, lambda code: chr(int(code[1]))), 1, 1)


@contextmanager
def _opening(kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # about old layouts and repeated names, which read well
            yield
    except MemoryError, TrajbenchError:
        raise
    except Exception as error:  # the libraries raise many kinds for a damaged file
        cause = " ".join(str(error).split())
        raise InputError(f"It is cut short, damaged or not {kind} ({cause}).") from error


def open_h5ad(path: Path, embedding_will_do: bool = False) -> Any:
    """If its matrices would not fit in memory and an embedding will do, it comes without them."""
    with _opening("an .h5ad file"):
        with h5py.File(path) as file:
            size = sum(_size(file[key]) for key in ("X", "layers", "raw", "obsp") if key in file)
            try:
                checks.require_memory(2 * size, "Reading it", "Name an embedding, and only that is read.")
            except TooLarge:
                if not embedding_will_do:
                    raise
                return anndata.AnnData(**{key: anndata.io.read_elem(file[key]) for key in ("obs", "obsm")})
        return anndata.read_h5ad(path)


def _size(item: Any) -> int:
    return item.nbytes if isinstance(item, h5py.Dataset) else sum(map(_size, item.values()))


def open_loom(path: Path) -> Any:
    with _opening("a loom file"), h5py.File(path) as file:
        (obs, obsm), (var, _) = (_loom_table(file[key], names) for key, names in _LOOM_NAMES.items())
        layers = {name: _loom_matrix(layer) for name, layer in file.get("layers", {}).items()}
        return anndata.AnnData(_loom_matrix(file["matrix"]), obs, var, obsm=obsm, layers=layers)


def _loom_table(group: Any, names: tuple[str, ...]) -> tuple[pd.DataFrame | None, dict[str, Any]]:
    """The columns, indexed by the first of `names` among them, and the wider attributes."""
    found = {
        key: _unescaped(item.asstr("utf-8")[:]) if h5py.check_string_dtype(item.dtype) else item[:]
        for key, item in group.items()
    }
    index = next((found.pop(name).astype(str) for name in names if name in found), None)
    wide = {key: found.pop(key) for key in list(found) if found[key].ndim > 1}
    return pd.DataFrame(found, index) if found or index is not None else None, wide


def _loom_matrix(dataset: Any) -> Any:
    """Cells by genes. The file has genes by cells with every zero, so a block of cells is read at a time."""
    n_genes, n_cells = dataset.shape
    chunk = dataset.chunks[1] if dataset.chunks else 1
    width = chunk * max(1, _BLOCK // (chunk * n_genes))
    blocks = (dataset[:, lo : lo + width] for lo in range(0, n_cells, width))
    return sparse.vstack([_sparse_transpose(block) for block in blocks], "csr")


def _sparse_transpose(block: np.ndarray) -> Any:
    places = np.flatnonzero(block != 0)  # several times as fast as SciPy's own conversion
    genes, cells = np.divmod(places, block.shape[1])
    return sparse.csr_matrix((block.ravel()[places], (cells, genes)), block.shape[::-1], np.float32)


def open_10x_h5(path: Path) -> Any:
    with _opening("Cell Ranger's .h5 file"), h5py.File(path) as file:
        if len(file) != 1 and "matrix" not in file:
            raise InputError(f"It should hold one matrix from Cell Ranger, but it holds {listing(file)}.")
        group = file["matrix" if "matrix" in file else next(iter(file))]
        checks.require_memory(3 * _size(group), "Reading it", "Use the filtered matrix.")
        parts = tuple(group[key][:] for key in ("data", "indices", "indptr"))
        names, kinds = (
            ("features/name", "features/feature_type") if "features" in group else ("gene_names", "")
        )
        return _from_10x(
            sparse.csr_matrix(parts, group["shape"][:][::-1], np.float32),
            *(group[key].asstr()[:] if key else None for key in ("barcodes", names, kinds)),
        )


def open_10x_folder(folder: Path) -> Any:
    """Its files may be compressed, and may share a prefix."""
    matrices = sorted(folder.glob("*matrix.mtx*"))
    if len(matrices) != 1:
        found = listing(path.name for path in matrices) or "none"
        raise InputError(f"A folder must hold one matrix.mtx from Cell Ranger, but it has {found}.")
    return open_10x_matrix(matrices[0])


def open_10x_matrix(path: Path) -> Any:
    def beside(*kinds: str) -> pd.DataFrame:
        prefix = path.name.partition("matrix.mtx")[0]
        for name in (f"{prefix}{kind}.tsv{ending}" for kind in kinds for ending in ("", ".gz")):
            if (file := path.with_name(name)).is_file():
                return pd.read_csv(file, sep="\t", header=None, dtype=str, keep_default_na=False)
        raise InputError(f"There is no {prefix}{kinds[0]}.tsv beside its matrix.")

    with _opening("Cell Ranger's matrix"):
        cells, genes = beside("barcodes"), beside("features", "genes")
        checks.require_memory(40 * io.mminfo(path)[2], "Reading it", "Use the filtered matrix.")
        matrix = sparse.csr_matrix(io.mmread(path).T, dtype=np.float32)
        return _from_10x(matrix, cells[0], genes.get(1, genes[0]), genes.get(2))


def _from_10x(matrix: Any, cells: Any, genes: Any, kinds: Any) -> Any:
    """Antibodies and guides are left out, since their counts would swamp the genes'."""
    obs, var = (pd.DataFrame(index=np.asarray(names, str)) for names in (cells, genes))
    adata = anndata.AnnData(matrix, obs, var)
    is_gene = np.asarray(kinds) == _GENES
    return adata[:, is_gene].copy() if is_gene.any() and not is_gene.all() else adata
