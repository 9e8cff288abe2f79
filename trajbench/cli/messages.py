"""Plain lines for the terminal. A command that prints only these loads no harness and no plots."""

from collections.abc import Iterable
from pathlib import Path

from rich.console import Console
from rich.text import Text

from trajbench.fits.fit import Fit


def say(text: str) -> None:
    Console().print(Text(text), soft_wrap=True)


def describe(fit: Fit, keys: Iterable[str], out: Path) -> None:
    """What a fit chose for itself, and what was written."""
    if not fit.data.x_is_given:
        say(f"Preprocessing: {fit.data.preprocessing}.")
    if fit.diagnostics.chosen:
        say("Chosen from the data: " + ", ".join(f"{k} = {v:.4g}" for k, v in fit.diagnostics.chosen.items()))
    if fit.diagnostics.unidentified:
        say(f"The data is too weak to settle: {', '.join(fit.diagnostics.unidentified)}.")
    if not fit.diagnostics.converged:
        say(f"{fit.name} used up its budget before it converged. Raise it with --set max_iter=...")
    if fit.diagnostics.weak_direction:
        remedy = " Give --root if you know it." if fit.priors.root is None else " It rests on the root."
        say("Unspliced RNA does little to confirm the direction of time." + remedy)
    say(f"Wrote {out}, with {', '.join(keys)}.")
