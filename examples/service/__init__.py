"""The ticket graph inside a FastAPI service: `python -m fanin.examples.service`. It needs the `service` extra.

Read `lifespan.py` first, then `routes.py` and `connection.py`. `lookups.py` is the outside world and does not import
the engine.
"""

from .lifespan import Settings, Shared, lifespan_for
from .routes import create_api

__all__ = ["Settings", "Shared", "create_api", "lifespan_for"]
