"""A graph does on PostgreSQL what it does locally."""

import json
from pathlib import Path

import pytest

from fanin import MemoryStore, PostgresStore
from fanin.examples.support_ticket import LocalDesk, build_graph
from kit.graphs import build

pytestmark = pytest.mark.services

CASES = json.loads((Path(__file__).parents[2] / "engine" / "joins.json").read_text())


@pytest.fixture(scope="module")
def two_replicas(postgres):
    url = postgres.new_store()
    with PostgresStore(url) as one, PostgresStore(url) as other:
        yield one, other


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
async def test_a_join_case_has_the_same_path_and_state(case, two_replicas):
    graph = build(case["graph"], case.get("routes"))
    local = await graph.compile().run({})
    one, other = (graph.compile(store=store) for store in two_replicas)
    live = await one.run({})
    for run in (live, await other.get(live.id)):
        assert (run.path, run.state) == (local.path, {"log": case["log"].split()})


@pytest.mark.parametrize(
    ("text", "pauses"),
    [
        ("My notes stopped syncing on my Android phone.", False),
        ("收不到验证码", False),
        ("Please refund order O-2001.", False),
        ("Please refund order O-2002.", True),
    ],
)
async def test_a_ticket_has_the_same_path_and_state_also_when_another_replica_answers(text, pauses, two_replicas):
    async def handle(*stores):
        one, other = (build_graph(outage_timeout=60).compile(store=store) for store in stores)
        desk = LocalDesk()
        run = await one.run({"text": text, "customer_id": "C-1001"}, run_id=text, deps=desk)
        assert bool(run.questions) == pauses
        if pauses:
            await other.resume(run.id, answer=run.questions[0].suggestion, deps=desk)
        run = await other.get(run.id)
        return run.status, run.path, run.state, [write.operation for write in desk.sent]

    local = await handle(*[MemoryStore()] * 2)
    assert local[0] == "done"
    assert await handle(*two_replicas) == local
