"""`fanin stats`: which nodes fail, retry, take long or cost much."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer

from fanin import RunInfo, Store, StoreError
from fanin.tracing.report import wording
from fanin.tracing.report.timing import node_path

from .database import DEFAULT_DB, with_store
from .options import Db, Json, OfGraph, Since, Until, WithStatus
from .printing import print_json, print_line, print_table
from .stored import read_steps
from .tally import NodeTally
from .terminal import open_console

PAGE = 200


@dataclass
class _GraphTally:
    runs: Counter[str] = field(default_factory=Counter)
    unreadable: int = 0
    nodes: defaultdict[str, NodeTally] = field(default_factory=lambda: defaultdict(NodeTally))


def stats(
    db: Db = DEFAULT_DB,
    graph: OfGraph = None,
    status: WithStatus = None,
    since: Since = None,
    until: Until = None,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest N runs.")] = None,
    as_json: Json = False,
) -> None:
    """Give each node's failure, fallback and retry rates, p50, p95 and cost.

    It reads every run that matches, so narrow a large store: fanin stats --since 24h
    """
    graphs: defaultdict[str, _GraphTally] = defaultdict(_GraphTally)

    async def count(store: Store) -> None:
        query = {"graph": graph, "status": status.stored if status else None, "since": since, "until": until}
        with open_console(stderr=True).status("Reading runs") as progress:
            async for number, info in _every_run(store, query, last):
                if number % PAGE == 0:
                    progress.update(f"Read {number:,} runs")
                tally = graphs[info.graph]
                tally.runs[info.status] += 1
                try:
                    for step in await read_steps(store, info.id):
                        tally.nodes[node_path(step.id)].add(step)
                except StoreError:
                    tally.unreadable += 1

    with_store(db, count)
    records = [
        {
            "graph": name,
            "runs": dict(tally.runs.most_common()),
            "unreadable": tally.unreadable,
            "nodes": [{"node": node, **tally.nodes[node].record()} for node in sorted(tally.nodes)],
        }
        for name, tally in sorted(graphs.items())
    ]
    if as_json:
        print_json({"graphs": records})
    else:
        _print(records)


async def _every_run(store: Store, query: Mapping[str, Any], most: int | None) -> AsyncIterator[tuple[int, RunInfo]]:
    number, cursor = 0, None
    while number != most:
        page = await store.runs(**query, limit=PAGE if most is None else min(PAGE, most - number), cursor=cursor)
        for info in page:
            number += 1
            yield number, info
        if (cursor := page.next) is None:
            return


def _print(graphs: list[dict[str, Any]]) -> None:
    console = open_console()
    if not graphs:
        print_line(console, "No runs found.")
    for at, graph in enumerate(graphs):
        if at:
            console.print()
        runs = ", ".join(f"{count:,} {status}" for status, count in graph["runs"].items())
        print_line(console, f"Runs of {graph['graph']}: {runs}", "bold")
        if graph["unreadable"]:
            print_line(console, f"{graph['unreadable']:,} of them could not be read.", "red")
        rows = [
            (
                node["node"],
                f"{node['steps']:,}",
                *(_rate(node[name]) for name in ("failure_rate", "fallback_rate", "retry_rate")),
                *("-" if node[name] is None else wording.duration(node[name]) for name in ("p50", "p95")),
                wording.cost(node["cost"]) if node["cost"] else "-",
            )
            for node in graph["nodes"]
        ]
        titles = ["NODE", "STEPS", "FAILED", "FELL BACK", "RETRIED", "P50", "P95", "COST"]
        print_table(console, titles, rows, right=range(1, len(titles)))


def _rate(share: float | None) -> str:
    return "-" if not share else "<0.1%" if share < 0.001 else f"{share:.1%}"
