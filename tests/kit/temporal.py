"""A real Temporal server on loopback, and a graph with a worker on it."""

import asyncio
import socket
import subprocess
import uuid
from contextlib import asynccontextmanager, contextmanager

from fanin import MemoryStore
from fanin.temporal import Client, Worker

from .services import free_ports, install, running

SETTINGS = {
    "frontend.enableServerVersionCheck": "false",
    "history.transferProcessorMaxPollRPS": "1000",
    "history.timerProcessorMaxPollRPS": "1000",
    "history.timerProcessorMaxTimeShift": '"10ms"',  # By default no timer fires in under a second.
}


@contextmanager
def server(**settings):
    """Gives its address."""
    program = install("temporal", "temporalio-cli") / "temporal"
    port, metrics = free_ports(2)
    command = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--log-level", "error"]
    command += ["--port", str(port), "--metrics-port", str(metrics)]
    for name, value in (SETTINGS | settings).items():
        command += ["--dynamic-config-value", f"{name}={value}"]

    def ready():
        socket.create_connection(("127.0.0.1", port), timeout=1).close()
        # The port opens before the server is healthy and has its namespace.
        probe = [program, "workflow", "count", "--address", f"127.0.0.1:{port}", "--namespace", "default"]
        return subprocess.run(probe, capture_output=True, timeout=30).returncode == 0

    with running(command, ready):
        yield f"127.0.0.1:{port}"


@asynccontextmanager
async def hosting(temporal, app, **options):
    """A client of `app`, and a worker on a task queue of its own."""
    queue = options.pop("task_queue", None) or uuid.uuid4().hex
    async with Worker(app, temporal, task_queue=queue, **{"grace": 0, **options}):
        yield Client(app, temporal, task_queue=queue)


def outline(run):
    """All of a run that does not depend on timing."""
    steps = [(s.id, s.status, s.attempts, s.writes, s.after, s.next, s.error, s.chosen_on) for s in run.steps]
    return run.status, run.path, run.state, run.degraded, run.usage, [question.id for question in run.questions], steps


async def both(temporal, graph, input=None, *, deps=lambda: None, **options):
    """Run `graph` locally and on Temporal, each with new `deps`, and check that the runs agree. Gives the second."""
    local = await graph.compile(store=MemoryStore()).run(input or {}, deps=deps())
    async with hosting(temporal, graph.compile(), deps=deps()) as client:
        hosted = await client.run(input or {}, **options)
    assert outline(hosted) == outline(local)
    return hosted


async def histories(temporal, graph_name, run_id):
    """Of each execution of a run's workflow, oldest first."""
    found, execution = [], None
    while execution != "":
        history = await temporal.get_workflow_handle(f"{graph_name}/{run_id}", run_id=execution).fetch_history()
        found.insert(0, history)
        execution = history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found


async def forever(state):
    await asyncio.Event().wait()
