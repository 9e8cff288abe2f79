"""A run's folder: results.nc, results.csv and report.html, beside the ledger and any earlier results."""

import os
from contextlib import AbstractContextManager
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from filelock import FileLock

from trajbench.core.errors import InputError
from trajbench.harness.ledger import TASKS
from trajbench.harness.results import FORMAT_VERSION, TASK, migrated
from trajbench.harness.tasks import PICTURES
from trajbench.io.files import atomically

RESULTS, TABLE, REPORT, EARLIER = "results.nc", "results.csv", "report.html", "earlier"
CELLS = "agreement.csv"
_OF_CELLS = ["cell_name", "cell_label", "cell_time", "fate_agreement", "direction_agreement"]
_CSV_COLUMNS = [
    *("value", "floor", "null", "skill", "informative", "ranked"),
    *("status", "seconds", "priors", "message", "cpu_seconds", "peak_mb"),
]


def claim(out: str | Path | None, kind: str, name: str, overwrite: bool) -> Path | None:
    """Check before a run that its files can be written, and that the folder holds no other run's."""
    if out is None:
        return None
    folder = Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and the results need a folder.")
    present = [file for file in (RESULTS, TABLE, REPORT, CELLS) if (folder / file).exists()]
    if present and not overwrite:
        earlier = load_results(folder).attrs if RESULTS in present else {}
        if earlier.get("kind") != kind or earlier["name"] not in (name, ""):
            raise InputError(
                f"{folder} holds {present[0]} of another run. Choose another --out, or pass --overwrite."
            )
    existing = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot write to {folder}. Choose another --out.")
    return folder


def locked(folder: Path) -> AbstractContextManager[Any]:
    """Held while the three files change, so that two runs in one folder do not mix theirs."""
    (folder / TASKS).mkdir(parents=True, exist_ok=True)
    return FileLock(folder / TASKS / ".lock")


def save(results: xr.Dataset, folder: Path, overwrite: bool = False) -> None:
    """Write results.nc and results.csv. Other results that are there go to earlier/, unless `overwrite`."""
    with locked(folder):
        if overwrite or not (folder / RESULTS).exists() or not load_results(folder).identical(results):
            buffer = BytesIO()  # HDF5 does not recover from a full disk
            packed = {name: {"zlib": True} for name in PICTURES if name in results}
            results.to_netcdf(buffer, engine="h5netcdf", encoding=packed)
            with atomically(folder / RESULTS) as draft:
                draft.write_bytes(buffer.getbuffer())
                _set_aside(folder, overwrite)
        if not (folder / TABLE).exists():
            write_csv(results[_CSV_COLUMNS].to_dataframe([*TASK, "metric"]).reset_index(), folder / TABLE)
        if "cell" in results.dims and not (folder / CELLS).exists():
            cells = results[[name for name in _OF_CELLS if name in results]].to_dataframe()
            write_csv(cells.reset_index(), folder / CELLS)


def load_results(folder: str | Path) -> xr.Dataset:
    """The results in a run's folder, in today's format whichever version wrote them."""
    path = Path(folder).expanduser() / RESULTS
    if not path.is_file():
        unfinished = " Its run has not finished: start it again." * (path.parent / TASKS).is_dir()
        raise InputError(f"There is no {RESULTS} in {folder}.{unfinished}")
    try:
        results = xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: it is damaged, or not a results file.") from error
    version = results.attrs.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path} has format version {version}; this trajbench reads up to {FORMAT_VERSION}.")
    return migrated(results) if version == 1 else results


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """An apostrophe keeps a spreadsheet from running text as a formula."""

    def as_text(column: pd.Series) -> pd.Series:
        if pd.api.types.is_numeric_dtype(column):
            return column
        risky = [text for text in column.unique() if str(text).startswith(tuple("=+-@\t\r"))]
        return column.replace({text: f"'{text}" for text in risky})

    with atomically(path) as draft:
        table.apply(as_text).to_csv(draft, index=False)


def _set_aside(folder: Path, discard: bool) -> None:
    """results.nc goes last, so that a kill at any point leaves no table or page without its results."""
    aside = next(place for k in count(1) if not (place := folder / EARLIER / str(k)).exists())
    for path in (folder / name for name in (REPORT, TABLE, CELLS, RESULTS)):
        if discard:
            path.unlink(missing_ok=True)
        elif path.exists():
            aside.mkdir(parents=True, exist_ok=True)
            path.replace(aside / path.name)
