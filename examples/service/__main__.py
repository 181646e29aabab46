"""Starts the service on loopback, with the bundled lookup service unless it is given another."""

import signal
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
import uvicorn

from fanin.examples.support_ticket import TYPICAL_LATENCY, LocalDesk
from fanin.tracing import configure

from . import Settings, create_api, lifespan_for
from .lookups import serving_lookups

# After the drain, how long a client that has stopped reading may still hold the server up.
LAST_WRITE_SECONDS = 5

command = typer.Typer(add_completion=False)


@command.command()
def main(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1.")] = 8000,
    db: Annotated[Path, typer.Option(dir_okay=False, help="The SQLite file for runs.")] = Settings.database,
    lookups: Annotated[str | None, typer.Option(help="The lookup service's URL, if not the bundled one.")] = None,
    max_runs: Annotated[int, typer.Option(min=1, help="Runs at once; one more gets a 429.")] = Settings.max_runs,
    drain: Annotated[int, typer.Option(min=0, help="Seconds for steps to end at shutdown.")] = Settings.drain_seconds,
    recover: Annotated[
        int, typer.Option(min=1, help="Seconds between looks for crashed and drained runs.")
    ] = Settings.recover_seconds,
    otlp: Annotated[bool, typer.Option("--otlp", help="Export traces, as the OTEL_* variables say.")] = False,
) -> None:
    """Serve the support-ticket graph over HTTP."""
    if otlp:
        configure(service_name="support")
    # Once it has shut down, uvicorn raises the signal again. Dying of it would skip the export of the last spans.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit())
    with nullcontext(lookups) if lookups else serving_lookups(LocalDesk(latency=TYPICAL_LATENCY)) as url:
        api = create_api(lifespan_for(Settings(url, db, max_runs, drain, recover)))
        uvicorn.run(api, host="127.0.0.1", port=port, timeout_graceful_shutdown=drain + LAST_WRITE_SECONDS)


if __name__ == "__main__":
    command(prog_name="python -m fanin.examples.service")
