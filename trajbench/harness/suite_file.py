"""The form of a suite file. `docs/suites.md` explains each key."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from trajbench.core.errors import InputError, unknown_name

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("suites").glob("*.toml"))}
_LARGEST_FILE = 1_000_000
Levels = Annotated[list[Any], Field(min_length=1)]


def _by_name(entry: Any) -> Any:
    return {"name": entry} if isinstance(entry, str) else entry


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class ScenarioEntry(_Table):
    name: str
    label: str | None = None
    settings: dict[str, Any] = {}
    sweep: dict[str, Levels] | None = None
    families: list[str] | None = None


class EstimatorEntry(_Table):
    name: str
    label: str | None = None
    preset: str | None = None
    settings: dict[str, Any] = {}
    tune: dict[str, Any] = {}
    # For an external command:
    command: list[str] | None = None
    writes: list[str] | None = None
    family: str | None = None
    citation: str | None = None
    bibtex: str | None = None
    min_times: int | None = None
    sees_time: bool | None = None
    needs: list[str] | None = None
    uses: list[str] | None = None
    velocity_kind: str | None = None
    watch: list[str] | None = None


class LimitsEntry(_Table):
    seconds: float | None = None
    memory_gb: float | None = None
    threads: int | None = None


class TuningEntry(_Table):
    budget: int = Field(default=8, ge=2, le=1000)
    seeds: int = Field(default=2, ge=1, le=1000)


class SlowEntry(_Table):
    seeds: int | None = Field(default=None, ge=1)
    time_factor: float = Field(default=1.0, ge=1, le=1e6)
    scenarios: dict[str, list[str]] = {}


class SuiteFile(_Table):
    title: str | None = None
    summary: str = ""
    seeds: int = Field(5, ge=1)
    scenarios: list[Annotated[ScenarioEntry, BeforeValidator(_by_name)]] = Field(min_length=1)
    estimators: list[Annotated[EstimatorEntry, BeforeValidator(_by_name)]] | None = None
    metrics: list[str] | None = Field(None, min_length=1)
    preset: str | None = None
    sweep: dict[str, Levels] = {}
    limits: LimitsEntry = LimitsEntry()
    tuning: TuningEntry | None = None
    slow: SlowEntry = SlowEntry()


def locate(suite: str | Path) -> Path:
    """The file of a built-in suite, or the user's own."""
    if isinstance(suite, str) and suite in BUILT_IN:
        return BUILT_IN[suite]
    path = Path(suite).expanduser()
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no suite file {path}.")
    raise unknown_name("suite", suite, BUILT_IN)


def read(path: Path) -> SuiteFile:
    """Every mistake of form is reported at once, each with its key."""
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over {_LARGEST_FILE:,} bytes, which is too large for a suite file.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return SuiteFile.model_validate(tomllib.loads(text))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        # The line is quoted with its escapes, which shows up a curly quote or a non-breaking space.
        lines = [ascii(text.split("\n")[int(k) - 1][:200]) for k in re.findall(r"at line (\d+)", str(error))]
        raise InputError(": ".join([f"{path} is not valid TOML", str(error), *lines])) from None
    except ValidationError as error:
        raise InputError("\n".join(f"{path}: {_explained(fault)}" for fault in error.errors())) from None


def key_of(*location: str | int) -> str:
    """Such as ``estimators[2].settings``. Entries count from 1."""
    return "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location)[1:]


def _explained(fault: Any) -> str:
    location = fault["loc"]
    if fault["type"] == "missing":
        return f"{key_of(*location)} is missing."
    if fault["type"] != "extra_forbidden":
        wanted = "a name or a table" if fault["type"] == "model_type" else ""
        problem = f"Input should be {wanted}" if wanted else fault["msg"].replace("dictionary", "table")
        return f"{key_of(*location)}: {problem.split(' after validation')[0]}, but it is {fault['input']!r}."
    table = _table_in(SuiteFile.model_fields[location[0]].annotation) if len(location) > 1 else SuiteFile
    if len(location) > 1 and location[-1] in SuiteFile.model_fields:
        return f"{key_of(*location)}: Move {location[-1]} above the first [table]."
    hint = " A setting goes in its table `settings`." * (len(location) == 3)
    return f"{key_of(*location)}: {unknown_name('key', location[-1], table.model_fields)}{hint}"


def _table_in(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, _Table):
        return annotation
    return next(filter(None, map(_table_in, get_args(annotation))), None)
