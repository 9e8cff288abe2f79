"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A path to write to, which replaces `path` only when the block ends well."""
    draft = path.with_name(f".{path.name}.{uuid4().hex[:12]}.part")
    try:
        yield draft
        with draft.open("rb+") as written:  # or a power cut could leave the new name on an empty file
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_h5ad(adata: Any, path: Path) -> None:
    """Columns of mixed or missing text, as tables have, are stored as categories."""
    for name in adata.obs.select_dtypes(["object", "string"]):
        adata.obs[name] = adata.obs[name].map(str, na_action="ignore").astype(object).astype("category")
    adata.obs = adata.obs.rename(columns=lambda name: str(name).replace("/", "_"))  # HDF5's separator
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomically(path) as draft:
        adata.write_h5ad(draft)
