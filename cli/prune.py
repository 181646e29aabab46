"""`fanin prune`: delete old runs."""

from typing import Annotated

import typer

from .database import DEFAULT_DB, with_store
from .options import Db, Json, Status, age
from .printing import print_json


def prune(
    older_than: Annotated[
        float, typer.Option(parser=age, metavar="AGE", help="How long ago a run must have ended: 12h, 30d or 2w.")
    ],
    statuses: Annotated[
        list[Status] | None,
        typer.Option(
            "--status", metavar="STATUS", help="Delete these in place of done, failed and cancelled. Repeatable."
        ),
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Delete old runs for good, and give their space back.

    A thread goes whole, once its last run qualifies. The keys of outside writes are kept, so nothing is sent twice.
    """
    if Status.RUNNING in (statuses or ()):
        raise typer.BadParameter("A run that is running cannot be pruned.", param_hint="'--status'")
    wanted = [status.stored for status in statuses or (Status.DONE, Status.FAILED, Status.CANCELLED)]
    count = with_store(db, lambda store: store.prune(older_than=older_than, statuses=wanted))
    if as_json:
        print_json({"pruned": count})
    else:
        print(f"Deleted {count:,} run{'' if count == 1 else 's'}.")
