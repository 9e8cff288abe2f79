"""What a run shows in the terminal and leaves on disk."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import xarray as xr
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trajbench.cli.messages import say
from trajbench.harness import store
from trajbench.harness.ledger import TASKS
from trajbench.harness.run import tasks_of
from trajbench.harness.runner import Progress
from trajbench.harness.suite import Suite
from trajbench.report import findings, tables
from trajbench.report.summary import Summary

_MARKS = {"control": " *", "ours": " (ours)"}


def list_tasks(suite: Suite) -> None:
    tasks = [f"{scenario}\t{label}\tseed {seed}" for scenario, label, seed in tasks_of(suite)]
    print(*tasks, f"{len(tasks):,} tasks.", sep="\n")


def publish(work: Callable[..., xr.Dataset], out: Path | None, name: str) -> Path:
    """Call ``work(out=..., progress=...)``, then write the page if it is not there, and show the results."""
    folder = out.expanduser() if out else _default_folder(name)
    with progress_bar() as advance:
        results = work(out=folder, progress=advance)
    with store.locked(folder):
        if not (folder / store.REPORT).exists():
            from trajbench.report.page import write_report

            write_report(store.load_results(folder), folder)  # another run here may have ended later
    present(results, folder / store.REPORT)
    return folder


def present(results: xr.Dataset, page: Path) -> None:
    """Print the leaderboard, and where the page is."""
    ranking = tables.ranking(Summary(results))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for k, heading in enumerate(ranking.headings):
        table.add_column(heading, justify="left" if k < ranking.n_labels else "right", no_wrap=k == 1)
    for row in (*ranking.rows, *ranking.footer):
        table.add_row(*(Text(cell.text + _MARKS.get(cell.detail, "")) for cell in row))
    needed = Console(width=10_000).measure(table).maximum  # or numbers would be cut short
    Console(width=max(Console().width, needed)).print(table)
    say("Skill is 1 at the floor (a second true sample) and 0 at the best control (*).")
    say("Range is the rank's 95% interval, and = marks an exact tie.")
    notes = results["note"].to_series().items() if results.attrs["kind"] == "measured" else []
    for line in [*(f"{name}: {note}" for name, note in notes), *tables.remarks(results), tables.OUR_OWN]:
        say(line)
    for line in findings.sentences(results):
        say(f"\n{line}")
    say(f"\nReport: {page.resolve()}")


def _default_folder(name: str) -> Path:
    """The last folder of this name if its run is unfinished. Else a new one, which starts with its tasks."""
    stem, last = re.sub(r"[^\w-]+", "_", name), None
    for k in count(1):
        if not (folder := Path("runs", stem if k == 1 else f"{stem}-{k}")).exists():
            break
        last = folder
    if last and (last / TASKS).is_dir():
        if not any((last / file).exists() for file in (store.RESULTS, store.TABLE, store.REPORT)):
            return last
        shutil.copytree(last / TASKS, folder / TASKS, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    return folder


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal. In a log, a line for each tenth of the work."""
    console = Console(stderr=True)
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, logged = bar.add_task("starting", total=None), set()

        def advance(name: str, done: int, total: int) -> None:
            bar.update(task, description=name, completed=done, total=total)
            if not console.is_terminal and (tenth := (10 * done // total, total)) not in logged:
                logged.add(tenth)
                console.print(Text(f"[{done + 1}/{total}] {name}"))

        yield advance
