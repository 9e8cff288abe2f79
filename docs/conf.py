"""The manual as a site: `make docs`. The lists of commands and of estimators are made from the code."""

from pathlib import Path

import typer

import trajbench as tb
from trajbench.cli.commands import app
from trajbench.core import registry

project, release = "trajbench", tb.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_show_copyright = "furo", False
default_role, myst_heading_anchors = "literal", 3
autodoc_typehints, autodoc_member_order, napoleon_use_ivar = "none", "bysource", True


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"\n## {name}\n\n{command.help}\n\n| Argument | Meaning |\n|---|---|"
        for parameter in command.params:
            word = parameter.opts[0] if parameter.opts[0].startswith("-") else parameter.name.upper()
            default = f" Default: `{parameter.default}`." if parameter.default else ""
            yield f"| `{word}` | {parameter.help}{default} |"


def estimators():
    for name in registry.built_in_names():
        kind = type(tb.estimator(name))
        yield f"\n### {name}\n\n```{{eval-rst}}\n.. autoclass:: {kind.__module__}.{kind.__name__}\n```"


(generated := Path(__file__).with_name("_generated")).mkdir(exist_ok=True)
for lines in (commands, estimators):
    (generated / f"{lines.__name__}.txt").write_text("\n".join(lines()) + "\n", encoding="utf-8")


def setup(sphinx):
    def as_mathematics(_app, _kind, _name, _object, _options, lines):
        lines[:] = [line.replace("|", r"\|") for line in lines]

    sphinx.connect("autodoc-process-docstring", as_mathematics)
