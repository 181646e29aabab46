"""`fanin worker`: this process takes a share of a graph's runs on Temporal."""

import asyncio
import os
import signal
from typing import Annotated, Any

import typer
lazy import anyio
lazy from temporalio.client import Client

lazy from fanin import tracing

from .errors import CommandError
from .loading import Deps, Functions, Graph, Servers, open_deps, open_graph
from .terminal import open_console, plain


def worker(
    graph: Graph,
    address: Annotated[
        str, typer.Option(metavar="HOST:PORT", envvar="TEMPORAL_ADDRESS", help="Temporal's frontend.")
    ] = "localhost:7233",
    namespace: Annotated[
        str, typer.Option(metavar="NAME", envvar="TEMPORAL_NAMESPACE", help="Temporal's namespace.")
    ] = "default",
    task_queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="The graph's task queue. Its name, unless set.")
    ] = None,
    only: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take only the steps of the nodes that have this task_queue=.")
    ] = None,
    slots: Annotated[int, typer.Option(metavar="N", help="How many steps to perform at once.")] = 100,
    lost_after: Annotated[
        float, typer.Option(metavar="SECONDS", help="A step with no heartbeat for this long goes to another worker.")
    ] = 10,
    grace: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long running steps may take to finish at shutdown.")
    ] = 10,
    otlp: Annotated[
        bool, typer.Option("--otlp", help="Send spans to the collector that the OTEL_* variables name.")
    ] = False,
    functions: Functions = None,
    mcp: Servers = None,
    deps: Deps = None,
) -> None:
    """Serve a graph's runs on Temporal, until Ctrl-C or SIGTERM. TEMPORAL_API_KEY, if set, is sent over TLS."""

    async def serve() -> None:
        async with open_graph(graph, functions, mcp) as app, open_deps(deps) as handed:
            serving = temporal.Worker(
                app,
                await _connect(address, namespace),
                deps=handed,
                task_queue=task_queue,
                only=only,
                slots=slots,
                lost_after=lost_after,
                grace=grace,
            )
            async with serving:
                with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
                    ready = f"Serving {app.name!r} on the task queue {serving.task_queue!r} at {address}."
                    open_console().print(plain(ready), soft_wrap=True)
                    await anext(signals)

    try:
        from fanin import temporal
    except ModuleNotFoundError as error:
        raise CommandError(str(error)) from None
    if otlp:
        tracing.configure(service_name="fanin-worker")
    asyncio.run(serve())


async def _connect(address: str, namespace: str) -> Any:
    key = os.environ.get("TEMPORAL_API_KEY") or None
    try:
        return await Client.connect(address, namespace=namespace, api_key=key, tls=key is not None)
    except (RuntimeError, ValueError) as error:
        raise CommandError(f"Temporal cannot be reached at {address}: {error}") from None
