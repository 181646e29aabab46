"""Seeded random graphs of the kinds where supersteps change nothing, on both libraries."""

import operator
import random
from itertools import pairwise
from typing import Annotated, TypedDict

import pytest

T = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]


def one_branch(lg, rng, asking):
    """Any loops, with each way of routing. What a node chooses depends only on the length of the log."""
    names = [f"n{place}" for place in range(rng.randint(1, 6))]
    graph = lg.StateGraph(State).add_edge(lg.START, names[0])

    def add(place, name):
        targets = rng.choices(names, k=rng.randint(1, 3))
        way = rng.choice(["edge", "router", "declared", "command", "destinations", "send"])
        asks = asking and rng.random() < 0.3

        def choose(state):
            return targets[len(state["log"]) % len(targets)] if len(state["log"]) < 12 else lg.END

        def send(state):
            return lg.END if choose(state) == lg.END else lg.Send(choose(state), {"log": state["log"]})

        def node(state):
            update = {"log": [f"{name} saw {len(state['log'])} {lg.interrupt(name) if asks else None}"]}
            return lg.Command(update=update, goto=choose(state)) if way in ("command", "destinations") else update

        graph.add_node(name, node, destinations=tuple(targets) if way == "destinations" else None)
        if way == "edge":
            graph.add_edge(name, rng.choice([*names[place + 1 :], lg.END]))
        elif way in ("router", "declared", "send"):
            declared = [*targets, lg.END] if way == "declared" else None
            graph.add_conditional_edges(name, send if way == "send" else choose, declared)

    for place, name in enumerate(names):
        add(place, name)
    return graph, names


def layers(lg, rng):
    """Each layer leads to the whole of the next, by edges, lists of edges or a router. The last may lead back."""
    rows = [[f"n{row}{place}" for place in range(rng.randint(1, 3))] for row in range(rng.randint(1, 4))]
    rows = [["first"], *rows, ["last"]]
    graph = lg.StateGraph(State).add_edge(lg.START, "first")
    names = [name for row in rows for name in row]
    for name in rng.sample(names, len(names)):
        graph.add_node(name, lambda state, name=name: {"log": [f"{name} saw {len(state['log'])}"]})
    for sources, targets in pairwise(rows):
        way = rng.choice(["edges", "list", "router"])
        for target in targets if way != "router" else ():
            for source in sources if way == "edges" else [sources]:
                graph.add_edge(source, target)
        for source in sources if way == "router" else ():
            graph.add_conditional_edges(source, lambda state, targets=targets: targets, targets)
    declared = rng.choice([None, ["first", lg.END]])
    return graph.add_conditional_edges("last", lambda state: "first" if len(state["log"]) < 15 else lg.END, declared)


def history(app):
    """Run with durability="sync" first: otherwise the `next` of LangGraph's past checkpoints varies from run to run."""
    return [(state.values, state.next, state.metadata["step"]) for state in app.get_state_history(T)]


@pytest.mark.parametrize("seed", range(30))
def test_one_branch_streams_alike(agree, seed):
    def program(lg):
        app = one_branch(lg, random.Random(seed), asking=False)[0].compile()
        return app.invoke({"log": []}), list(app.stream({"log": []}, stream_mode=["values", "updates"]))

    agree(program)


@pytest.mark.parametrize("seed", range(30))
def test_one_branch_pauses_alike(agree, seed):
    def program(lg):
        rng = random.Random(seed)
        graph, names = one_branch(lg, rng, asking=True)
        app = graph.compile(checkpointer=lg.InMemorySaver(), interrupt_before=rng.sample(names, rng.randint(0, 1)))
        seen, given = [], {"log": []}
        while not seen or seen[-1][1]:
            log, state = app.invoke(given, T, durability="sync")["log"], app.get_state(T)
            seen.append((log, state.next, [one.value for one in state.interrupts]))
            given = lg.Command(resume=f"answer {len(seen)}") if state.interrupts else None
            assert len(seen) < 60
        return seen, history(app)

    agree(program)


@pytest.mark.parametrize("seed", range(30))
def test_layers_merge_alike(agree, seed):
    def program(lg):
        app = layers(lg, random.Random(seed)).compile(checkpointer=lg.InMemorySaver())
        return app.invoke({"log": []}, T, durability="sync"), history(app)

    agree(program)
