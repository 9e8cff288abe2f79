"""The commands. Each imports what it needs when it runs, so that help is instant."""

import os
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import trajbench as tb
from trajbench.cli.options import (
    Cells,
    DropUnmatched,
    Embedding,
    Estimators,
    Features,
    Files,
    Jobs,
    Labels,
    Layer,
    Memory,
    Out,
    Overwrite,
    Retry,
    Root,
    Scheduler,
    Seconds,
    Sigma,
    Spatial,
    Splicing,
    SplicingLayers,
    Terminal,
    Threads,
    Time,
    TimeMap,
    Times,
    Velocity,
    given,
    new_h5ad,
    setting,
    split,
    spread_lists,
)
from trajbench.core.errors import InputError, TrajbenchError

app = typer.Typer(
    help="Which single-cell trajectory inference method should you believe?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


class Topic(StrEnum):
    ESTIMATORS = "estimators"
    SCENARIOS = "scenarios"
    METRICS = "metrics"
    SUITES = "suites"
    DATASETS = "datasets"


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

    limits = given(seconds=seconds, memory_gb=memory_gb, threads=threads)
    choices = given(estimators=split(estimators), scenarios=split(scenarios), seeds=seeds, limits=limits)
    planned = plan(suite, **choices)
    if dry_run:
        list_tasks(planned)
        return
    how = given(jobs=jobs, scheduler=scheduler, retry_failed=retry_failed, overwrite=overwrite)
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
    from trajbench.cli.messages import say
    from trajbench.cli.output import progress_bar
    from trajbench.harness import gate
    from trajbench.harness.runner import Options
    from trajbench.harness.suite import plan

    planned = plan(suite, split(estimators))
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
    context: typer.Context,
    files: Files,
    time: Time = None,
    times: Times = None,
    time_map: TimeMap = None,
    labels: Labels = None,
    features: Features = None,
    embedding: Embedding = None,
    layer: Layer = None,
    spatial: Spatial = None,
    cells: Cells = None,
    drop_unmatched: DropUnmatched = False,
    splicing: Splicing = None,
    splicing_layers: SplicingLayers = None,
    velocity: Velocity = None,
    clones: Annotated[str | None, typer.Option(help="The column, or key of obsm, with the clones.")] = None,
    order: Annotated[list[str] | None, typer.Option(help="Labels from first to last; A,B are level.")] = None,
    root: Root = None,
    terminal: Terminal = None,
    sigma: Sigma = None,
    out: Out = None,
    estimators: Estimators = None,
    budget: Annotated[
        float | None, typer.Option(help="Seconds in all: 120, or inf with --estimators.")
    ] = None,
    twin: Annotated[bool, typer.Option("--twin", help="Also rank on simulated twins of the data.")] = False,
    seeds: Annotated[int, typer.Option(help="Random splits of what is held out.")] = 10,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    seconds: Seconds = None,
    memory_gb: Memory = None,
    threads: Threads = None,
    retry_failed: Retry = False,
    overwrite: Overwrite = False,
) -> None:
    """Rank estimators on your own cells, and show where they agree."""
    from trajbench.cli.inputs import read_cells
    from trajbench.cli.output import publish

    tb.Priors(sigma=sigma)  # checked before a long read
    data, _ = read_cells(context.params)
    if twin and len(data.times) < 2:
        raise InputError("--twin needs cells from at least 2 times. Give their column as --time.")
    priors, file = tb.Priors.named(data, root, terminal or None, sigma=sigma), files[0]
    known = () if data.labels is None else data.labels
    stages = [[word] if word in known else split([word]) for word in order] if order else None
    limits = given(seconds=seconds, memory_gb=memory_gb, threads=threads)
    how = given(limits=limits, jobs=jobs, scheduler=scheduler, retry_failed=retry_failed, overwrite=overwrite)
    how |= given(estimators=split(estimators), budget=budget, name=file.name)
    folder = publish(partial(tb.compare, data, priors, order=stages, seeds=seeds, **how), out, file.stem)
    if twin:
        typer.echo("\nOn twins of the data, whose fates and velocities are known:")
        publish(partial(tb.twins, data, priors, **how), folder / "twins", file.stem)


@app.command()
def fit(
    context: typer.Context,
    estimator: Annotated[str, typer.Argument(help="An estimator's name, or module:Class.")],
    files: Files,
    out: Annotated[Path, typer.Option(help="The .h5ad file to write: the cells with the answers.")],
    time: Time = None,
    times: Times = None,
    time_map: TimeMap = None,
    labels: Labels = None,
    features: Features = None,
    embedding: Embedding = None,
    layer: Layer = None,
    spatial: Spatial = None,
    cells: Cells = None,
    drop_unmatched: DropUnmatched = False,
    splicing: Splicing = None,
    splicing_layers: SplicingLayers = None,
    velocity: Velocity = None,
    root: Root = None,
    terminal: Terminal = None,
    sigma: Sigma = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="The estimator's: n_neighbours=20.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of the fit.")] = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out if it exists.")] = False,
) -> None:
    """Fit one estimator to your cells, and write its answers for scanpy, scVelo and CellRank."""
    out = new_h5ad(out, overwrite)
    from trajbench.cli.inputs import read_cells
    from trajbench.cli.messages import describe
    from trajbench.io.files import write_h5ad

    method = tb.estimator(estimator, **dict(map(setting, settings or [])))
    data, adata = read_cells(context.params)
    found = method.fit(data, tb.Priors.named(data, root, terminal or None, sigma=sigma), seed)
    write_h5ad(answers := found.to_anndata(adata), out)
    describe(found, answers.uns["trajbench_fit"]["written"], out)


@app.command()
def simulate(
    scenario: Annotated[str, typer.Argument(help="A scenario's name, or module:name.")],
    out: Annotated[Path, typer.Option(help="The .h5ad file to write.")],
    seed: Annotated[int, typer.Option(help="The seed of the simulation.")] = 0,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="Changes: n_cells=500 priors=noisy.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out if it exists.")] = False,
) -> None:
    """Write one simulation, with its priors and the truth of each cell, as an .h5ad file."""
    out = new_h5ad(out, overwrite)
    from trajbench.io.files import write_h5ad
    from trajbench.io.simulated import to_anndata

    simulation = tb.simulate(scenario, rng=seed, **dict(map(setting, settings or [])))
    write_h5ad(to_anndata(simulation, scenario=scenario, seed=seed, changes=" ".join(settings or [])), out)
    typer.echo(f"Wrote {len(simulation.data):,} rows to {out}. {simulation.identifies}")


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="A folder that holds results.nc.")],
    export: Annotated[
        bool, typer.Option("--export", help="Also write tables, figures and BibTeX for a paper, in export/.")
    ] = False,
) -> None:
    """Print a finished run's leaderboard, and write its page again."""
    from trajbench.cli.messages import say
    from trajbench.cli.output import present

    results = tb.load_results(folder)
    present(results, tb.write_report(results, folder))
    if export:
        tb.export(results, folder / "export")
        say(f"Tables, figures and references: {(folder / 'export').resolve()}")


@app.command("list")
def list_(topic: Annotated[Topic | None, typer.Argument(help="By default all.")] = None) -> None:
    """List the estimators, scenarios, metrics, suites and public data sets."""
    from trajbench.cli.catalogue import show

    for name in [topic] if topic else Topic:
        show(name.value)


def main(words: list[str] | None = None) -> None:
    """Run a command. A named failure becomes one message and a non-zero exit status."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # for whatever is named as module:name
    try:
        app(spread_lists(sys.argv[1:] if words is None else words), prog_name="trajbench")
    except (TrajbenchError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
