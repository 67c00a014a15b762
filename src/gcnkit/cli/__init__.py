"""The command line. Heavy libraries are imported lazily, when a command uses them."""

from gcnkit.cli.app import main

__all__ = ["main"]
