"""A method in any language, run as an external command."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError, TrajbenchError, unknown_name
from trajbench.core.priors import Priors
from trajbench.core.snapshots import PER_CELL, Snapshots
from trajbench.core.types import VelocityKind
from trajbench.estimators.base import Estimator
from trajbench.fits.fit import Solution
from trajbench.io import exchange

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_LAST_WORDS = 3000


class CommandFailed(TrajbenchError):
    """An external command ended badly. What it printed last is in the exception's notes."""


@dataclass(frozen=True, kw_only=True)
class Command(Estimator):
    """An external program that reads an .h5ad file and writes its answer as another.

    `docs/outside-methods.md` has the two files' keys. The program gets the data in its own units, with the
    priors in `needs` and `uses`, and nothing else of the run. `name` and the other facts are `Estimator`'s.

    Parameters
    ----------
    command
        The program and its arguments; no shell is involved. ``{input}``, ``{output}``, ``{seed}`` and each
        setting's name in braces are filled in.
    writes
        What the answer holds: "pseudotime", "velocity", "growth", "fates", "coupling" or "paths".
    settings
        Values for the placeholders, which the input file holds too. These are what tuning changes.
    folder
        Where the program runs, and where relative paths start.
    watch
        Files or folders whose change makes stored tasks stale, besides the first file in `command`.
    """

    name: str  # type: ignore[misc]
    command: Sequence[str]
    writes: Sequence[str]
    settings: Mapping[str, Any] = field(default_factory=dict)
    folder: Path = field(default_factory=Path.cwd, repr=False)
    watch: Sequence[str] = ()
    velocity_kind: VelocityKind = "direction"
    family: str = "outside"  # type: ignore[misc]
    citation: str = ""  # type: ignore[misc]
    bibtex: str = field(default="", repr=False)  # type: ignore[misc]
    min_times: int = 2  # type: ignore[misc]
    sees_time: bool = True  # type: ignore[misc]
    needs: frozenset[str] = frozenset()  # type: ignore[misc]
    uses: frozenset[str] = frozenset({"terminal"})  # type: ignore[misc]
    rescale: bool = False

    def __post_init__(self) -> None:
        inputs = [*(f.name for f in fields(Priors)), *(name for name in PER_CELL if name != "clones")]
        choices = {"writes": exchange.OFFERS, "needs": inputs, "uses": inputs}
        for key in ("command", "watch", *choices):
            if isinstance(given := getattr(self, key), str):
                raise InputError(f"{key} must be a list of words, not the text {given!r}.")
            object.__setattr__(self, key, (frozenset if key in ("needs", "uses") else tuple)(map(str, given)))
        object.__setattr__(self, "folder", Path(self.folder).resolve())
        for key, valid in choices.items():
            for word in sorted(set(getattr(self, key)) - set(valid)):
                raise unknown_name(f"entry of {key}", word, valid)
        if self.velocity_kind not in (kinds := get_args(VelocityKind.__value__)):
            raise unknown_name("velocity_kind", self.velocity_kind, kinds)
        if not self.writes:
            raise InputError(f"writes must name what the answer holds: some of {list(exchange.OFFERS)}.")
        checks.count("min_times", self.min_times, least=2 if {"coupling", "paths"} & set(self.writes) else 0)
        if not checks.flag("sees_time", self.sees_time) and self.min_times:
            raise InputError("A command with sees_time = false must have min_times = 0.")
        for needed in ("{input}", "{output}"):
            if not any(needed in word for word in self.command):
                raise InputError(f"command must have {needed} among its arguments.")
        if not self._program():
            raise InputError(f"The program {self.command[0]!r} is neither on the PATH nor in {self.folder}.")
        for name in self.watch:
            if not (self.folder / name).exists():
                raise InputError(f"watch names {name!r}, which is not in {self.folder}.")

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, settings={**self.settings, **settings})

    def watched_files(self) -> Sequence[Path]:
        named = (self.folder / word for word in self.command)
        script = next(([path] for path in named if os.path.isfile(path) and path.suffix), [])
        program = Path(self._program() or "")
        watched = [self.folder / name for name in self.watch]
        inside = [path for place in watched for path in sorted(place.rglob("*")) if path.suffix != ".pyc"]
        return [path for path in (program, *script, *watched, *inside) if path.is_file()]

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        return frozenset().union(*(exchange.OFFERS[answer] for answer in self.writes))

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        with tempfile.TemporaryDirectory() as scratch:
            given, answer, log = (Path(scratch, name) for name in ("input.h5ad", "output.h5ad", "log"))
            seed = int(rng.integers(2**31))
            exchange.write_question(given, data, priors, seed, self.settings)
            values = {**self.settings, "input": given, "output": answer, "seed": seed}
            words = [_PLACEHOLDER.sub(lambda m: str(values.get(m[1], m[0])), word) for word in self.command]
            with log.open(
                "w+b"
            ) as printed:  # not a pipe, which a child that it leaves behind would hold open
                status = subprocess.call(
                    [self._program() or words[0], *words[1:]],
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=printed,
                    stderr=printed,
                )
                printed.seek(max(0, log.stat().st_size - _LAST_WORDS))
                last = printed.read().decode(errors="replace").strip()
            if status or not answer.exists():
                problem = f"ended with status {status}" if status else "wrote no answer"
                error = CommandFailed(f"The command {problem}. {last.rpartition(chr(10))[2]}".strip())
                error.add_note(last)
                raise error
            return exchange.read_answer(answer, data, priors, self.writes, self.velocity_kind)

    def _program(self) -> str | None:
        """The full path, with symbolic links kept, since one may be what selects an environment."""
        program = self.command[0]
        return shutil.which(os.path.join(self.folder, program) if os.sep in program else program)
