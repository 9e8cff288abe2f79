"""What a run shows in the terminal and leaves on disk."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import xarray as xr
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trajbench.harness import store
from trajbench.harness.tasks import Progress
from trajbench.report import tables


def say(text: str) -> None:
    Console().print(Text(text), soft_wrap=True)


def publish(
    work: Callable[..., xr.Dataset], request: str, out: Path | None, name: str, overwrite: bool
) -> None:
    """Call ``work(progress=...)``, then store and show its results. `request` identifies what was asked."""
    store.claim(out or _new_folder(name), request, overwrite)
    with _progress() as advance:
        results = work(progress=advance)
    folder = out or _new_folder(name)  # again, in case another run has taken it meanwhile
    store.save(results.assign_attrs(request=request), folder)
    present(results, folder)


def present(results: xr.Dataset, folder: Path) -> None:
    """Print the leaderboard, and write the page."""
    from trajbench.report.page import write_report

    ranking = tables.ranking(results)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for k, heading in enumerate(ranking.headings):
        table.add_column(heading, justify="left" if k < ranking.n_labels else "right", overflow="fold")
    for row in ranking.rows:
        table.add_row(*(Text(cell.text + " *" * bool(cell.detail)) for cell in row))
    Console().print(table)
    say("Skill is 1 at the floor (a second true sample) and 0 at the best control (*).")
    notes = results["note"].to_series().items() if results.attrs["kind"] == "measured" else []
    for line in [*(f"{name}: {note}" for name, note in notes), *tables.remarks(results), tables.OUR_OWN]:
        say(line)
    say(f"\nReport: {write_report(results, folder).resolve()}")


def _new_folder(name: str) -> Path:
    stem = re.sub(r"[^\w-]+", "_", name)
    folders = (Path("runs", stem if k == 1 else f"{stem}-{k}") for k in count(1))
    return next(folder for folder in folders if not folder.exists())


@contextmanager
def _progress() -> Iterator[Progress]:
    """A bar on a terminal. In a log, a line for each tenth of the work."""
    console = Console(stderr=True)
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("simulating", total=None)

        def advance(name: str, done: int, total: int) -> None:
            bar.update(task, description=name, completed=done, total=total)
            if not console.is_terminal and done % max(1, total // 10) == 0:
                console.print(Text(f"[{done + 1}/{total}] {name}"))

        yield advance
