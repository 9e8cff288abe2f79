"""Imports point one way, from the command line down to the core."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LEVELS = {
    "core": 0,
    "numerics": 1,
    "fits": 2,
    **dict.fromkeys(["estimators", "metrics", "simulators", "io", "execution"], 3),
    "harness": 4,
    **dict.fromkeys(["report", "testing"], 5),
    "cli": 6,
}
PEERS = {
    "gwot",
    "ott",
    "jax",
    "torchsde",
    "wot",
    "moscot",
    "scanpy",
    "scvelo",
    "palantir",
    "cellrank",
    "pyslingshot",
}
SOURCES = [*(ROOT / "trajbench").glob("*/**/*.py"), *(ROOT / "simulators").rglob("*.py")]


def module_path(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return parts if parts[0] == "trajbench" else ("trajbench", *parts)


def imports(node, module):
    """Every name imported when the code runs, inside functions too."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (tuple(alias.name.split(".")) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = (*module[: -node.level or 0], *filter(None, (node.module or "").split(".")))
        yield from ((*base, alias.name) for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child, module)


def violations(source, module):
    layer, found = module[1], []
    for name in imports(ast.parse(source), module):
        if name[0] in PEERS and module[1:3] != ("estimators", "peers"):
            found.append(name)
        elif name[0] == "trajbench" and name[1:2] not in [(layer,), ("__version__",)]:
            # The package itself reaches every layer, so it counts as just below the command line.
            level = LEVELS.get(name[1], 5) if len(name) > 1 else 5
            if level >= LEVELS[layer] or name[1:2] == ("simulators",):
                found.append(name)
    return found


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(ROOT)))
def test_imports_point_downwards(path):
    assert violations(path.read_text(encoding="utf-8"), module_path(path)) == []


@pytest.mark.parametrize(
    ("layer", "line"),
    [
        ("estimators", "from trajbench.simulators.process import Process"),
        ("estimators", "def f():\n    import trajbench as tb"),
        ("estimators", "from ..simulators import process"),
        ("estimators", "import gwot"),
        ("metrics", "from trajbench import estimators"),
        ("core", "from trajbench.numerics import sinkhorn"),
    ],
)
def test_the_rule_catches_a_wrong_import(layer, line):
    assert violations(line, ("trajbench", layer, "example"))


def test_no_estimator_reaches_a_simulator_through_the_registry():
    for path in (ROOT / "trajbench" / "estimators").rglob("*.py"):
        names = {name[-1] for name in imports(ast.parse(path.read_text(encoding="utf-8")), module_path(path))}
        assert not names & {"registry", "simulate", "scenarios", "Truth", "Simulation"}, path


def test_every_folder_is_packaged():
    packaged = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"][
        "packages"
    ]
    assert {".".join(module_path(path)[:-1]) for path in SOURCES} <= set(packaged)


def test_importing_the_package_and_its_command_loads_nothing_heavy():
    code = "import sys, trajbench, trajbench.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numpy", "numba", "ot", "torch", "matplotlib", "pandas", "sklearn"} & set(loaded)


def test_a_plain_fit_loads_none_of_the_slow_libraries():
    code = """
import sys, numpy as np, trajbench as tb, trajbench.cli.messages
data = tb.Snapshots(np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2)
tb.estimator("exact-ot").fit(data).velocity()
print(*{"matplotlib", "ot", "scipy.stats", "sklearn", "torch", "xarray"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_names_imported_only_for_mypy_leave_signatures_readable():
    """Without the future import, `inspect.signature` and `help` would look for those names."""
    texts = {path: path.read_text(encoding="utf-8") for path in SOURCES}
    lazy = [path for path, text in texts.items() if "if TYPE_CHECKING:" in text]
    assert lazy
    assert [path for path in lazy if "from __future__ import annotations" not in texts[path]] == []
