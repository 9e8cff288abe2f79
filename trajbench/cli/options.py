"""The options that several commands share, and the reading of their values."""

import ast
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from trajbench.core.errors import InputError

Out = Annotated[
    Path | None,
    typer.Option(help="Folder for the results, where a second run resumes. By default one in runs/."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Discard the results that are in --out.")]
Estimators = Annotated[list[str] | None, typer.Option(help="Estimators to run: names, or module:Class.")]
Jobs = Annotated[
    int | None, typer.Option(help="Worker processes; by default one for each core. 0 runs here, unlimited.")
]
Scheduler = Annotated[str | None, typer.Option(help="The address of a Dask scheduler to run the tasks on.")]
Seconds = Annotated[float | None, typer.Option(help="Each task's limit of time; by default an hour.")]
Memory = Annotated[float | None, typer.Option(help="Each task's limit of memory; by default the machine's.")]
Threads = Annotated[int | None, typer.Option(help="Each task's limit of threads; by default one.")]
Retry = Annotated[
    bool, typer.Option("--retry-failed", help="Run again the stored tasks that did not end well.")
]


Files = Annotated[
    list[Path],
    typer.Argument(
        help="An .h5ad, loom or 10x file, a table or a public data set's name; or a file for each time."
    ),
]
Time = Annotated[str | None, typer.Option(help="The column of capture times.")]
Times = Annotated[list[str] | None, typer.Option(help="The time of each of several files.")]
TimeMap = Annotated[list[str] | None, typer.Option(help="Numbers for time labels: early=0 late=2.")]
Labels = Annotated[str | None, typer.Option(help="The column of cell types.")]
Features = Annotated[list[str] | None, typer.Option(help="Columns or genes to use.")]
Embedding = Annotated[str | None, typer.Option(help="A key of obsm to use, such as X_pca.")]
Layer = Annotated[str | None, typer.Option(help="The layer to use in place of X.")]
SplicingLayers = Annotated[list[str] | None, typer.Option(help="The spliced and the unspliced layer.")]
Spatial = Annotated[list[str] | None, typer.Option(help="A key of obsm, or the columns, with positions.")]
Velocity = Annotated[str | None, typer.Option(help="A key of obsm with the embedding's velocities.")]
Cells = Annotated[Path | None, typer.Option(help="A table about the cells, joined by their names.")]
Splicing = Annotated[Path | None, typer.Option(help="A file with the splicing layers, joined by name.")]
DropUnmatched = Annotated[bool, typer.Option("--drop-unmatched", help="Leave out the cells that those lack.")]
Sigma = Annotated[float | None, typer.Option(help="The noise σ, if known. By default estimated.")]
Root = Annotated[str | None, typer.Option(help="The label, or the name, of a cell at the start.")]
Terminal = Annotated[list[str] | None, typer.Option(help="The label of each fate.")]
_LISTS = (
    "--order",
    "--estimators",
    "--scenarios",
    "--features",
    "--time-map",
    "--set",
    "--times",
    "--terminal",
    "--spatial",
    "--splicing-layers",
)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def split(values: list[str] | None) -> list[str] | None:
    return [item.strip() for value in values for item in value.split(",") if item.strip()] if values else None


def mapping(pairs: list[str] | None) -> dict[str, float]:
    mapping = {}
    for pair in split(pairs) or []:
        try:
            label, number = pair.rsplit("=", 1)
            mapping[label] = float(number)
        except ValueError:
            raise InputError(f"--time-map takes LABEL=NUMBER, such as early=0, not {pair!r}.") from None
    return mapping


def setting(pair: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is a Python literal or else a word."""
    name, equals, value = pair.partition("=")
    if not equals or name == "rng":
        raise InputError(f"--set takes NAME=VALUE for a setting, such as n_cells=500, not {pair!r}.")
    try:
        return name, ast.literal_eval(value.capitalize() if value in ("true", "false") else value)
    except ValueError, SyntaxError:
        return name, value


def new_h5ad(out: Path, overwrite: bool) -> Path:
    """Checked before the work starts."""
    out = out.expanduser()
    if out.suffix.lower() != ".h5ad":
        raise InputError(f"--out must end in .h5ad, but it is {out}.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists. Choose another --out, or pass --overwrite.")
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if out.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {out}. Choose another --out.")
    return out


def spread_lists(words: list[str]) -> list[str]:
    """Read `--estimators a b` as `--estimators a --estimators b`, once the command has its argument."""
    if len(words) < 2 or (words[1].startswith("-") and words[0] != "check"):
        return words
    spread, option = list[str](), ""
    for word in words:
        if word.startswith("-") and not word[1:2].isdigit():
            option = word
        elif option in _LISTS and spread[-1] != option:
            spread.append(option)
        spread.append(word)
    return spread
