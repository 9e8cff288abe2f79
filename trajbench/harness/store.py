"""A run's folder: results.nc, results.csv and report.html."""

import os
from pathlib import Path

import pandas as pd
import xarray as xr

from trajbench.core.errors import InputError
from trajbench.harness.results import FORMAT_VERSION, TASK
from trajbench.io.files import atomically

RESULTS, TABLE, REPORT = "results.nc", "results.csv", "report.html"
_CSV_COLUMNS = [
    "value",
    "floor",
    "null",
    "skill",
    "informative",
    "ranked",
    "status",
    "seconds",
    "priors",
    "message",
]


def claim(folder: Path, request: str, overwrite: bool) -> None:
    """Check before a run that its files can be written, and would replace only those of the same request."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and the results need a folder.")
    present = [name for name in (RESULTS, TABLE, REPORT) if (folder / name).exists()]
    if present and not overwrite and (RESULTS not in present or load(folder).attrs.get("request") != request):
        raise InputError(
            f"{folder} holds {present[0]} of another run. Choose another --out, or pass --overwrite."
        )
    existing = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot write to {folder}. Choose another --out.")


def save(results: xr.Dataset, folder: Path) -> None:
    """Write results.nc and results.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    with atomically(folder / RESULTS) as draft:
        results.to_netcdf(draft, engine="h5netcdf", encoding={"picture": {"zlib": True}})
    with atomically(folder / TABLE) as draft:
        table = results[_CSV_COLUMNS].to_dataframe([*TASK, "metric"]).reset_index()
        table.apply(_as_text).to_csv(draft, index=False)


def load(folder: Path) -> xr.Dataset:
    """The results that `save` wrote."""
    path = folder / RESULTS
    if not path.is_file():
        raise InputError(f"There is no {RESULTS} in {folder}.")
    try:
        results = xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: it is damaged, or not a results file.") from error
    version = results.attrs.get("format_version")
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, and this trajbench reads {FORMAT_VERSION}.")
    return results


def _as_text(column: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    return column.str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
