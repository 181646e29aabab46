"""Lists of messages merge as in LangGraph, and read alike without LangChain."""

import random
from typing import Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage, convert_to_messages

import fanin.langgraph as ours
from fanin.langgraph import messages

CALL = {"id": "c", "type": "function", "function": {"name": "search", "arguments": '{"page": 1}'}}


@pytest.fixture
def without_langchain(monkeypatch):
    monkeypatch.setattr(messages, "langchain", lambda: None)
    monkeypatch.setattr(messages, "_usual", messages._usual.__wrapped__)


@pytest.mark.parametrize(
    "given",
    [
        "hi",
        ("assistant", "hello"),
        {"role": "user", "content": [{"type": "text", "text": "hi"}], "name": "ann", "mood": "good"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"type": "ai", "content": "", "tool_calls": [{"name": "search", "args": {}, "id": "c"}]},
        {"role": "tool", "content": "a page", "tool_call_id": "c"},
    ],
)
def test_without_langchain_a_message_has_the_same_attributes(without_langchain, given):
    [own], [theirs] = ours.add_messages([], [given]), convert_to_messages([given])
    assert type(own) is messages.Message and own.id
    shared = (vars(own).keys() & vars(theirs).keys()) - {"id"}
    assert {name: getattr(own, name) for name in shared} == {name: getattr(theirs, name) for name in shared}


@pytest.mark.parametrize("given", [3, ("asistant", "hi"), {"role": "user"}, ("user", "hi", "there")])
def test_without_langchain_what_is_no_message_is_refused(without_langchain, given):
    with pytest.raises(ValueError, match="is no message"):
        ours.add_messages([], [given])


def test_a_subgraph_keeps_the_messages_of_a_parent_that_gave_them_no_ids(agree):
    def program(lg):
        inner = lg.StateGraph(lg.MessagesState).add_node("a", lambda state: {"messages": [("ai", "c"), ("ai", "d")]})
        inner.add_edge(lg.START, "a")
        outer = lg.StateGraph(TypedDict("Plain", {"messages": list[Any]})).add_node("sub", inner.compile())
        result = outer.add_edge(lg.START, "sub").compile().invoke({"messages": [AIMessage("a"), AIMessage("b")]})
        return [message.content for message in result["messages"]]

    assert agree(program) == ["a", "b", "c", "d"]


@pytest.mark.parametrize("parallel", [False, True])
def test_adding_a_message_takes_no_look_at_the_earlier_ones(monkeypatch, parallel):
    def route(state):
        return ours.END if state["messages"][99:] else [ours.Send("say", {})] * 100 if parallel else "say"

    looks = []
    monkeypatch.setattr(messages, "_ID", lambda message: looks.append(message) or message.id)
    graph = ours.StateGraph(ours.MessagesState).add_node("say", lambda state: {"messages": "more"})
    graph.add_conditional_edges(ours.START, route).add_edge("say", "next").add_node("next", lambda state: None)
    assert len(graph.add_conditional_edges("next", route).compile().invoke({"messages": "hi"})["messages"]) >= 100
    assert len(looks) < 10


def test_each_branch_replaces_the_messages_that_it_has_seen():
    def says(*ids):
        return lambda state: {"messages": [AIMessage(str(len(state["messages"])), id=id) for id in ids]}

    graph = ours.StateGraph(ours.MessagesState)
    for arm, first in ("a", "x"), ("b", "y"):
        graph.add_sequence([(arm, says(first)), (f"{arm}2", says(first)), (f"{arm}3", says(arm))])
        graph.add_edge(ours.START, arm)
    result = graph.compile().invoke({"messages": []})["messages"]
    assert [message.id + message.content for message in result] == ["x1", "a1", "y1", "b1"]


@pytest.mark.parametrize("seed", range(30))
def test_random_writes_merge_alike_in_turn_and_in_parallel(agree, seed):
    chance, present, laps = random.Random(seed), set(), []
    for _ in range(5):
        laps.append([])
        for _ in range(chance.choice([1, 1, 3])):
            write, known = [], set(present)
            for name in chance.choices("abcdefgh", k=chance.choice([0, 1, 1, 2, 4])):
                removes = name in known and chance.random() < 0.5
                write.append(RemoveMessage(name) if removes else AIMessage(str(chance.random()), id=name))
                (present.discard if removes else present.add)(name)
                known.add(name)
            if chance.random() < 0.1:
                write, present = [*write, RemoveMessage(ours.REMOVE_ALL_MESSAGES), AIMessage("anew", id="a")], {"a"}
            laps[-1].append(write)

    def program(lg):
        graph, before = lg.StateGraph(lg.MessagesState), lg.START
        for number, writes in enumerate(laps):
            name, join = f"write{number}", f"join{number}"
            if len(writes) == 1:
                graph.add_node(name, lambda state, write=writes[0]: {"messages": write}).add_edge(before, name)
            else:
                graph.add_node(name, lambda write: {"messages": write})
                sends = [lg.Send(name, write) for write in writes]
                graph.add_conditional_edges(before, lambda state, sends=sends: sends, [name])
            graph.add_node(join, lambda state: seen.append(list(state["messages"]))).add_edge(name, join)
            before = join
        seen = []
        graph.compile().invoke({"messages": []})
        return seen

    agree(program)
