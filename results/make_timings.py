"""The table of docs/timings.md, from the survey and the races: `make guide`."""

import numpy as np
import pandas as pd
from comparison import HERE
from make_guide import fill, markdown

PAGE = HERE.parent / "docs" / "timings.md"
# How the races of speed.csv begin, where that is not with the name and a comma.
RACES = {"exact-ot": "exact transport,", "entropic-ot": "sinkhorn,", "moscot-lowrank": "low rank"}
TIMES = {
    "cold": "Cold",
    "warm": "Warm",
    "tenfold": "× 10",
    "command_cold": "Command, cold",
    "command_warm": "warm",
    "command_tenfold": "× 10",
}


def rounded(value):
    return "" if np.isnan(value) else np.format_float_positional(value, 2, fractional=False, trim="-")


def ratio(row, races):
    """The lowest over the sizes, and so against the fastest peer."""
    if isinstance(row.peer, str):
        return f"{rounded(min(row.peer_warm / row.warm, row.peer_tenfold / row.tenfold))} {row.peer}"
    own = races["problem"].str.startswith(RACES.get(row.name, f"{row.name},"))
    own |= races["problem"] == f"simulate {row.name}"
    rivals = races[own & (races["entrant"] != "trajbench")].dropna(subset="times_ours")
    return "".join(
        f"{rounded(rival.times_ours)} {rival.entrant.partition(',')[0]} \N{DAGGER}"
        for rival in rivals.nsmallest(1, "times_ours").itertuples()
    )


def cells(row, races):
    return [
        f"`{row.name}`",
        ratio(row, races),
        *(rounded(getattr(row, column)) for column in TIMES),
        f"{np.log10(row.tenfold / row.warm):.1f}",
        f"{row.megabytes:.0f}, {row.tenfold_megabytes:.0f}",
    ]


def tables():
    survey, races = (pd.read_csv(HERE / f"{name}.csv") for name in ("survey", "speed"))
    headings, rows = ["Name", "Ratio to peer", *TIMES.values(), "Growth", "MB"], []
    for (kind, processor), own in survey.groupby(["kind", "processor"], sort=False):
        rows.append([f"**{kind.capitalize()}s** ({processor})", *[""] * (len(headings) - 1)])
        rows.extend(cells(row, races) for row in own.itertuples())
    return {"timings": markdown(headings, rows)}


if __name__ == "__main__":
    PAGE.write_text(fill(PAGE, tables()), encoding="utf-8")
