"""Standard graphs, each with the columns ``label`` and ``split``."""

from gcnkit.io.datasets.builtin import karate, planetoid

__all__ = ["karate", "planetoid"]
