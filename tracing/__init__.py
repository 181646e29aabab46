"""Records of runs, and what reads them."""

from .otlp import Export, configure

__all__ = ["Export", "configure"]
