"""Hosts a graph on Temporal: its scheduler is a workflow, and each step an activity on any worker.

    async with Worker(app, temporal, deps=deps):            # on each machine
        ...
    run = await Client(app, temporal).run({"text": "..."})  # anywhere

Read `workflow` first, then `driving` for the workflow's side of a step and `performing` for the activity's.
"""

try:
    import temporalio  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "fanin.temporal needs the Temporal SDK: pip install 'fanin[temporal]'", name=error.name
    ) from None

from .client import Client
from .errors import HostError, TooLarge
from .worker import Worker, replay

__all__ = ["Client", "HostError", "TooLarge", "Worker", "replay"]
