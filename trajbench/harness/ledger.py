"""Finished tasks on disk: one small file each, named by a digest of all that the task depended on.

A file appears whole or not at all and needs no lock, so any number of runs may share a folder.
"""

import json
import math
from base64 import b64decode, b64encode
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from trajbench.core.errors import InputError, TrajbenchError
from trajbench.execution.limits import Limits
from trajbench.harness.tasks import PICTURES, Record
from trajbench.io.files import atomically

FORMAT_VERSION = 1
TASKS = "tasks"


@dataclass(frozen=True, eq=False)
class Entry:
    """A finished task, or a prepared case with its oracle's records.

    `seconds` and `memory_gb` are what the task used, or the limit that stopped it.
    """

    records: list[Record]
    seconds: float = 0.0
    memory_gb: float = 0.0
    digest: str = ""
    note: str = ""

    @property
    def status(self) -> str:
        return self.records[0].status

    def stands(self, limits: Limits, memory_is_shared: bool) -> bool:
        """Whether the task would end in the same way under these limits."""
        memory_gb = limits.memory_gb or math.inf
        if self.status == "timed out":
            return limits.seconds <= self.seconds
        if self.status == "out of memory":
            return memory_gb <= self.memory_gb
        return self.seconds <= limits.seconds and (memory_is_shared or self.memory_gb <= memory_gb)


class Ledger:
    """The entries under `folder`, or only in memory if that is None."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder and folder / TASKS
        self._known: dict[str, Entry] = {}

    def get(self, key: str) -> Entry | None:
        if key not in self._known and self.folder:
            path = self.folder / f"{key}.json"
            try:
                stored = json.loads(path.read_bytes())
                if (version := stored.pop("format_version")) == FORMAT_VERSION:
                    self._known[key] = Entry(**{**stored, "records": list(map(_record, stored["records"]))})
            except FileNotFoundError, ValueError, LookupError, TypeError, AttributeError:
                return None  # not done yet, or damaged since: either way the task is run
            if version != FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}; this trajbench reads {FORMAT_VERSION}."
                )
        return self._known.get(key)

    def put(self, key: str, entry: Entry) -> None:
        self._known[key] = entry
        if self.folder is None:
            return
        stored = {
            "format_version": FORMAT_VERSION,
            **vars(entry),
            "records": list(map(_plain, entry.records)),
        }
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with atomically(self.folder / f"{key}.json") as draft:
                draft.write_text(json.dumps(stored), encoding="utf-8")
        except OSError as error:
            raise TrajbenchError(
                f"Cannot store a task in {self.folder}: {error.strerror}. The tasks stored so far are safe. "
                "Put that right, and run the same command again."
            ) from error


def _plain(record: Record) -> dict[str, Any]:
    plain = {f.name: getattr(record, f.name) for f in fields(record)}
    for name in PICTURES:
        if (picture := plain.pop(name)) is not None:
            plain[name] = [picture.shape, b64encode(picture.astype("<f4").tobytes()).decode()]
    return plain


def _record(plain: dict[str, Any]) -> Record:
    for name in filter(plain.get, PICTURES):
        shape, text = plain[name]
        plain[name] = np.frombuffer(b64decode(text), "<f4").reshape(shape)
    return Record(**plain)
