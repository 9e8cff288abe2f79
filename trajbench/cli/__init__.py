"""The command line."""

from trajbench.cli.commands import main

__all__ = ["main"]
