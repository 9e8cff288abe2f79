"""The commands. Each imports what it needs when it runs, so that help is instant."""

import ast
import os
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import trajbench as tb
from trajbench.core.errors import InputError, TrajbenchError

app = typer.Typer(
    help="Which single-cell trajectory inference method should you believe?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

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
_LISTS = ("--estimators", "--scenarios", "--features", "--time-map", "--set")


class Topic(StrEnum):
    ESTIMATORS = "estimators"
    SCENARIOS = "scenarios"
    METRICS = "metrics"
    SUITES = "suites"


@app.command()
def run(
    suite: Annotated[str, typer.Argument(help="A suite's name, such as quick, or a TOML file.")],
    out: Out = None,
    estimators: Estimators = None,
    scenarios: Annotated[list[str] | None, typer.Option(help="Scenarios in place of the suite's.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Simulations of each scenario.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the suite and list its tasks.")] = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    seconds: Seconds = None,
    memory_gb: Memory = None,
    threads: Threads = None,
    retry_failed: Retry = False,
    overwrite: Overwrite = False,
) -> None:
    """Simulate, fit and score a suite, with the controls, and write its report."""
    from trajbench.cli.output import list_tasks, publish
    from trajbench.harness.suite import plan

    limits = _given(seconds=seconds, memory_gb=memory_gb, threads=threads)
    choices = _given(estimators=_split(estimators), scenarios=_split(scenarios), seeds=seeds, limits=limits)
    planned = plan(suite, **choices)
    if dry_run:
        list_tasks(planned)
        return
    how = _given(jobs=jobs, scheduler=scheduler, retry_failed=retry_failed, overwrite=overwrite)
    publish(partial(tb.run, suite, **choices, **how), out, planned.name)


@app.command()
def check(
    update: Annotated[bool, typer.Option("--update", help="Measure and store the baselines anew.")] = False,
    estimators: Estimators = None,
    baseline: Annotated[Path, typer.Option(help="The file of baselines.")] = Path("results/baseline.json"),
    suite: Annotated[str, typer.Option(help="A suite's name, or a TOML file.")] = "gate",
    first_seed: Annotated[int, typer.Option(min=0, help="Check on other seeds, from this one.")] = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Fail if any estimator is less accurate than its stored baseline."""
    from trajbench.cli.output import progress_bar, say
    from trajbench.harness import gate
    from trajbench.harness.runner import Options
    from trajbench.harness.suite import plan

    planned = plan(suite, _split(estimators))
    with progress_bar() as advance:
        options = Options(jobs=jobs, scheduler=scheduler, progress=advance)
        if update:
            say(f"{baseline} now holds {gate.update(planned, baseline, options)} scores.")
            return
        verdict = gate.check(planned, baseline, options, first_seed)
    for line in (*verdict.remarks, *verdict.faults):
        say(line)
    if verdict.faults:
        raise TrajbenchError("The accuracy gate is not passed.")
    say(f"All {verdict.n_checked} scores are within their tolerances.")


@app.command()
def compare(
    file: Annotated[Path, typer.Argument(help="An .h5ad file, or a table with one row for each cell.")],
    time: Annotated[str, typer.Option(help="The column of capture times.")],
    out: Out = None,
    estimators: Estimators = None,
    features: Annotated[list[str] | None, typer.Option(help="Columns or genes to use.")] = None,
    embedding: Annotated[str | None, typer.Option(help="A key of obsm to use, such as X_pca.")] = None,
    time_map: Annotated[
        list[str] | None, typer.Option(help="Numbers for time labels: early=0 late=2.")
    ] = None,
    sigma: Annotated[float | None, typer.Option(help="The noise σ, if known. By default estimated.")] = None,
    seeds: Annotated[int, typer.Option(help="Random splits of each held-out snapshot.")] = 10,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    seconds: Seconds = None,
    memory_gb: Memory = None,
    threads: Threads = None,
    retry_failed: Retry = False,
    overwrite: Overwrite = False,
) -> None:
    """Rank estimators on your own time course, by leaving out each inner time in turn."""
    from trajbench.cli.output import publish, say

    priors, names = tb.Priors(sigma=sigma), _split(estimators)
    data = tb.read(file, time, features=_split(features), embedding=embedding, time_map=_mapping(time_map))
    say(data.source)
    limits = _given(seconds=seconds, memory_gb=memory_gb, threads=threads)
    how = _given(
        limits=limits, jobs=jobs, scheduler=scheduler, retry_failed=retry_failed, overwrite=overwrite
    )
    publish(
        partial(tb.compare, data, priors, estimators=names, seeds=seeds, name=file.name, **how),
        out,
        file.stem,
    )


@app.command()
def simulate(
    scenario: Annotated[str, typer.Argument(help="A scenario's name, such as bifurcation.")],
    out: Annotated[Path, typer.Option(help="The .h5ad file to write.")],
    seed: Annotated[int, typer.Option(help="The seed of the simulation.")] = 0,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="Changes: n_cells=500 priors=noisy.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out if it exists.")] = False,
) -> None:
    """Write one simulation, with its priors and the truth of each cell, as an .h5ad file."""
    if out.suffix.lower() != ".h5ad":
        raise InputError(f"--out must end in .h5ad, but it is {out}.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists. Choose another --out, or pass --overwrite.")
    from trajbench.io.files import atomically
    from trajbench.io.simulated import to_anndata

    simulation = tb.simulate(scenario, rng=seed, **dict(map(_setting, settings or [])))
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomically(out) as draft:
        to_anndata(simulation, scenario=scenario, seed=seed, changes=" ".join(settings or [])).write_h5ad(
            draft
        )
    typer.echo(f"Wrote {len(simulation.data):,} rows to {out}. {simulation.identifies}")


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="A folder that holds results.nc.")],
    export: Annotated[
        bool, typer.Option("--export", help="Also write tables, figures and BibTeX for a paper, in export/.")
    ] = False,
) -> None:
    """Print a finished run's leaderboard, and write its page again."""
    from trajbench.cli.output import present, say

    results = tb.load_results(folder)
    present(results, tb.write_report(results, folder))
    if export:
        tb.export(results, folder / "export")
        say(f"Tables, figures and references: {(folder / 'export').resolve()}")


@app.command("list")
def list_(topic: Annotated[Topic | None, typer.Argument(help="By default all four.")] = None) -> None:
    """List the estimators, scenarios, metrics and suites."""
    from trajbench.cli.catalogue import show

    for name in [topic] if topic else Topic:
        show(name.value)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _split(values: list[str] | None) -> list[str] | None:
    return [item.strip() for value in values for item in value.split(",") if item.strip()] if values else None


def _mapping(pairs: list[str] | None) -> dict[str, float]:
    mapping = {}
    for pair in _split(pairs) or []:
        try:
            label, number = pair.rsplit("=", 1)
            mapping[label] = float(number)
        except ValueError:
            raise InputError(f"--time-map takes LABEL=NUMBER, such as early=0, not {pair!r}.") from None
    return mapping


def _setting(pair: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is a Python literal or else a word."""
    name, equals, value = pair.partition("=")
    if not equals or name == "rng":
        raise InputError(
            f"--set takes NAME=VALUE for a scenario's setting, such as n_cells=500, not {pair!r}."
        )
    try:
        return name, ast.literal_eval(value.capitalize() if value in ("true", "false") else value)
    except (ValueError, SyntaxError):
        return name, value


def _spread_lists(words: list[str]) -> list[str]:
    """Read `--estimators a b` as `--estimators a --estimators b`, once the command has its argument."""
    if len(words) < 2 or (words[1].startswith("-") and words[0] != "check"):
        return words
    spread, option = list[str](), ""
    for word in words:
        if word.startswith("-"):
            option = word
        elif option in _LISTS and spread[-1] != option:
            spread.append(option)
        spread.append(word)
    return spread


def main(words: list[str] | None = None) -> None:
    """Run a command. A named failure becomes one message and a non-zero exit status."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # for an estimator named as module:Class
    try:
        app(_spread_lists(sys.argv[1:] if words is None else words), prog_name="trajbench")
    except (TrajbenchError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
