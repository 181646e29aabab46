"""Ready-made nodes, built on fanin's public API."""

from .outside import Rejected, write

__all__ = ["Rejected", "write"]
