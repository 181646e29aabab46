"""Records of runs, and what reads them."""

from .logs import log_steps
from .otlp import Export, configure

__all__ = ["Export", "configure", "log_steps"]
