"""The cells that a command's options name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trajbench.cli.options import mapping, split
from trajbench.core.errors import InputError
from trajbench.core.snapshots import Snapshots
from trajbench.io.annotated import Choices
from trajbench.io.datasets import DATA_SETS, dataset
from trajbench.io.read import read_whole


def read_cells(options: Mapping[str, Any]) -> tuple[Snapshots, Any]:
    """The cells and any AnnData that they came in. It prints what was read."""
    files, times, spatial = (
        list(map(Path, options["files"])),
        split(options["times"]),
        split(options["spatial"]),
    )
    choices = Choices(
        **{
            name: options.get(name) for name in ("time", "labels", "embedding", "layer", "velocity", "clones")
        },
        features=split(options["features"]),
        splicing_layers=split(options.get("splicing_layers")),
        spatial=spatial[0] if spatial and len(spatial) == 1 else spatial,
        time_map=mapping(options["time_map"]) or None,
    )
    joins = options["cells"], options.get("splicing"), options["drop_unmatched"]
    if {len(times or [""]), len(set(times or [""]))} != {len(files)}:
        raise InputError(
            f"--times must give a different time for each file, of which there are {len(files)}."
        )
    if times is None and str(files[0]) in DATA_SETS and not files[0].is_file():
        if choices != Choices() or any(joins):
            raise InputError(f"{files[0]} is a public data set, and takes no options for reading.")
        found = dataset(str(files[0])), None
    else:
        found = read_whole(
            files[0] if times is None else dict(zip(times, files, strict=True)), choices, *joins
        )
    print(found[0].source)
    return found
