"""The scheduling rule, on the scheduler alone and then through a real run."""

import asyncio
import json
import random
from pathlib import Path

import pytest

from fanin import GraphError, MemoryStore
from kit.graphs import build, every_order, simulate

CASES = json.loads(Path(__file__).with_name("joins.json").read_text())
each_case = pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])


@each_case
def test_join_case_holds_in_every_finishing_order(case):
    plan = build(case["graph"]).compile().plan
    for log, seen in every_order(plan, case.get("routes")):
        assert log == case["log"]
        assert case.get("sees", {}).items() <= seen.items()


def test_every_order_tries_them_all():
    assert len(list(every_order(build("S>a,b,c a>a2").compile().plan, None))) == 12


def jittery(text, rng, seen):
    def node(name):
        async def run(state, ctx):
            seen[ctx.step_id] = " ".join(state["log"])
            for _ in range(rng.choice([0, 0, 1, 3, 9])):
                await asyncio.sleep(0)
            return {"log": [name]}

        return run

    names = set(text.replace(">", " ").replace("?", " ").replace(",", " ").split()) - {"S", "E"}
    return {name: node(name) for name in names}


async def check_real_run(text, routes, log, sees, rng):
    seen = {}
    app = build(text, routes, nodes=jittery(text, rng, seen)).compile(store=MemoryStore())
    run = await app.run({})
    stored = await app.get(run.id)
    assert run.path == run.state["log"] == stored.path == stored.state["log"] == log.split()
    assert stored.steps == run.steps
    assert sees.items() <= seen.items()
    for step in run.steps:
        assert (await app.state_at(run.id, step.id))["log"] == [*seen[step.id].split(), step.node]


@each_case
async def test_join_case_holds_in_a_run_and_in_its_snapshots(case):
    for seed in range(5):
        await check_real_run(case["graph"], case.get("routes"), case["log"], case.get("sees", {}), random.Random(seed))


def random_graph(rng):
    """Plain edges lead forward. Routers lead anywhere, and in the end choose only forward or END."""
    names = rng.sample("abcdefghij", rng.randint(2, 9))
    parts, routes = [f"S>{','.join({names[0]: 0, rng.choice(names): 0})}"], {}
    for place, name in enumerate(names):
        ahead = [*names[place + 1 :], "E"]
        if rng.random() < 0.5:
            parts.append(f"{name}>{','.join(rng.sample(ahead, min(len(ahead), rng.randint(1, 3))))}")
        else:
            way_out = rng.choice(ahead)
            targets = sorted({way_out, *rng.sample(names, rng.randint(1, 2))})
            parts.append(f"{name}?{','.join(targets)}")
            laps = [" ".join(rng.sample(targets, rng.randint(0, len(targets)))) for _ in range(rng.randint(0, 3))]
            routes[name] = [*laps, way_out]
    return " ".join(parts), routes


def random_plans(count):
    rng = random.Random(1)
    while count:
        text, routes = random_graph(rng)
        try:
            plan = build(text).compile().plan
        except GraphError:
            continue
        count -= 1
        yield text, routes, plan, rng


def test_random_graphs_give_one_result_in_any_order():
    for text, routes, plan, rng in random_plans(1500):
        log, seen = simulate(plan, routes, lambda width: 0)
        assert sorted(log.split()) == sorted(step.partition("#")[0] for step in list(seen)[1:]), "a write was lost"
        for pick in (lambda width: width - 1, rng.randrange, rng.randrange, rng.randrange):
            assert simulate(plan, routes, pick) == (log, seen), (text, routes)


async def test_random_graphs_run_and_read_back_as_the_scheduler_says():
    for text, routes, plan, rng in random_plans(150):
        log, seen = simulate(plan, routes, lambda width: 0)
        del seen["__start__#1"]
        await check_real_run(text, routes, log, seen, rng)


async def test_a_fork_at_any_step_of_a_random_graph_ends_as_the_original_did():
    for text, routes, _, _ in random_plans(80):
        app = build(text, routes).compile(store=MemoryStore())
        run = await app.run({})
        for step in run.steps[:12]:
            assert (await app.fork(run.id, at=step.id)).state == run.state, (text, routes, step.id)
