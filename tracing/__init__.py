"""Records of runs, and what reads them."""

from .logs import log_steps
from .otlp import configure

__all__ = ["configure", "log_steps"]
