"""`fanin runs`: list a store's runs."""

from typing import Annotated

import typer

from fanin import RunInfo, Store
from fanin.tracing.report import wording
from fanin.tracing.report.shown import info_record

from .database import DEFAULT_DB, with_store
from .options import Cursor, Db, Json, Limit, OfGraph, Since, Until, WithStatus
from .printing import print_json, print_line, print_table
from .stored import read_listed
from .terminal import open_console, plain
from .timeline import COLOURS


def runs(
    db: Db = DEFAULT_DB,
    graph: OfGraph = None,
    status: WithStatus = None,
    thread: Annotated[str | None, typer.Option(metavar="NAME", help="Only the runs of this thread.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 20,
    cursor: Cursor = None,
    as_json: Json = False,
) -> None:
    """List stored runs, newest first.

    For today's failures: fanin runs --status failed --since 24h
    """

    async def listing(store: Store) -> tuple[list[tuple[RunInfo, bool]], str | None]:
        wanted = status.stored if status else None
        page = await store.runs(
            graph=graph, status=wanted, thread=thread, since=since, until=until, limit=limit, cursor=cursor
        )
        return [await read_listed(store, info) for info in page], page.next

    found, following = with_store(db, listing)
    if as_json:
        print_json({"runs": [info_record(*listed) for listed in found], "next": following})
        return
    console = open_console()
    if not found:
        print_line(console, "No runs found.")
        return
    rows = [
        (
            info.id,
            info.graph,
            plain("crashed" if crashed else info.status, COLOURS[info.status]),
            wording.moment(info.created),
            wording.duration(max(0, info.updated - info.created)),
            info.thread or "",
        )
        for info, crashed in found
    ]
    print_table(console, ["RUN", "GRAPH", "STATUS", "STARTED", "TOOK", "THREAD"], rows, right=[4])
    if following:
        print_line(console, f"There are more: add --cursor {following}", "dim")
