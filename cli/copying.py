"""`fanin copy`: move from SQLite to PostgreSQL."""

import asyncio
import dataclasses
from typing import Annotated

import typer

from fanin import PostgresStore
from fanin.stores.postgres_copy import Copied

from .database import names_a_server, open_store
from .errors import CommandError
from .options import Json
from .printing import print_json, print_line
from .terminal import open_console


def copy(
    source: Annotated[str, typer.Argument(metavar="PATH", help="The SQLite store. No run in it is changed.")],
    target: Annotated[str, typer.Argument(metavar="URL", help="The PostgreSQL store, which is created if need be.")],
    as_json: Json = False,
) -> None:
    """Copy a SQLite store into PostgreSQL, with its paused runs, threads and write keys.

    Stop the programs that use the file first. A copy overwrites no run, so it is safe to repeat.
    """

    async def work() -> Copied:
        # The source first, so that a mistyped path creates nothing on the server.
        async with open_store(source), PostgresStore(target) as store:
            return await store.copy_from(source)

    if names_a_server(source):
        raise CommandError("copy takes the path of a SQLite file first, and then a PostgreSQL URL.")
    copied = asyncio.run(work())
    if as_json:
        print_json(dataclasses.asdict(copied))
    else:
        print(f"Runs copied: {copied.runs:,}. Copied before: {copied.present:,}. Write keys: {copied.write_keys:,}.")
        console = open_console()
        for run_id in copied.conflicts:
            print_line(console, f"Left out: {run_id}")
    if copied.conflicts:
        raise CommandError(
            "Some runs were left out: PostgreSQL has another run with that id or in that thread, or the run went on"
            " in SQLite after an earlier copy."
        )
