"""Tables as Markdown and LaTeX, in which users' text stays text."""

import re
import unicodedata
from collections.abc import Callable

from trajbench.report.tables import Cell, Table

_LATEX = str.maketrans(
    {sign: rf"\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # which \\ would read as its own, at the start of a row
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
    | {letter: rf"$\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεμρστ"}
)


def as_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))


def markdown(table: Table, caption: str) -> str:
    rule = ["---" if k < table.n_labels else "---:" for k in range(len(table.headings))]
    rows = [[_text(cell, as_markdown, "**{}**") for cell in row] for row in (*table.rows, *table.footer)]
    lines = [f"| {' | '.join(row)} |" for row in (map(as_markdown, table.headings), rule, *rows)]
    return "\n".join([as_markdown(caption), "", *lines, ""])


def latex(table: Table, caption: str) -> str:
    """A float that needs the packages booktabs and graphicx, and shrinks to the text's width if it must."""

    def line(cells: list[Cell]) -> str:
        texts = [_text(cell, as_latex, r"\textbf{{{}}}") for cell in cells]
        numbers = [re.sub(r"(?<![\w-])-(?=\d)", "$-$", text) for text in texts[table.n_labels :]]
        return " & ".join([*texts[: table.n_labels], *numbers]) + r" \\"

    columns = "l" * table.n_labels + "r" * (len(table.headings) - table.n_labels)
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{as_latex(caption)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            " & ".join(map(as_latex, table.headings)) + r" \\",
            r"\midrule",
            *map(line, table.rows),
            *[r"\midrule"] * bool(table.footer),
            *map(line, table.footer),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )


def _text(cell: Cell, escape: Callable[[str], str], bold: str) -> str:
    text = bold.format(escape(cell.text)) if cell.bold else escape(cell.text)
    return f"{text} ({escape(cell.detail)})" if cell.detail else text
