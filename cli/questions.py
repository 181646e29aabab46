"""`fanin questions`: list what paused runs are asking."""

import time
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from rich.console import Console

from fanin import NotFound, Store
from fanin.tracing.report import wording
from fanin.tracing.report.shown import masked_question

from .database import DEFAULT_DB, with_store
from .options import Cursor, Db, Json, Limit, OfGraph
from .printing import print_json, print_line
from .terminal import open_console


def questions(
    db: Db = DEFAULT_DB,
    assignee: Annotated[str | None, typer.Option(metavar="NAME", help="Only the questions for this person.")] = None,
    graph: OfGraph = None,
    limit: Limit = 20,
    cursor: Cursor = None,
    as_json: Json = False,
) -> None:
    """List the open questions, newest run first.

    To answer one: fanin resume GRAPH RUN --answer VALUE
    """

    async def listing(store: Store) -> tuple[list[dict[str, Any]], str | None]:
        page = await store.questions(assignee=assignee, graph=graph, limit=limit, cursor=cursor)
        found: list[dict[str, Any]] = []
        for run_id in dict.fromkeys(question.run_id for question in page):
            try:
                run = await store.get(run_id)
            except NotFound:  # Deleted just now.
                continue
            found += (masked_question(one, run.redactor) for one in run.questions if assignee in (None, one.assignee))
        return found, page.next

    found, following = with_store(db, listing)
    if as_json:
        print_json({"questions": found, "next": following})
        return
    console = open_console()
    for question in found:
        print_question(console, question)
    if not found:
        print_line(console, "No open questions found.")
    if following:
        print_line(console, f"There are more: add --cursor {following}", "dim")


def print_question(console: Console, question: Mapping[str, Any]) -> None:
    """It is never clipped: a person must see all that they approve."""
    whom = f", for {question['assignee']}" if question["assignee"] else ""
    print_line(console, f"Run {question['run_id']}, question {question['id']}{whom}", "bold")
    deadline, suggestion = question["deadline"], question["suggestion"]
    facts = {
        "asks": wording.value(question["value"]),
        "expects": question["expects"],
        "suggested": suggestion is not None and wording.value(suggestion),
        "asked": wording.moment(question["asked"]),
        "deadline": deadline and wording.moment(deadline) + (" (passed)" if deadline <= time.time() else ""),
    }
    for name, fact in facts.items():
        if fact:
            print_line(console, f"  {name:<10} {fact}")
