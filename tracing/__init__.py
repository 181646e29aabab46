"""Records of runs, and what reads them."""

from .otlp import configure

__all__ = ["configure"]
