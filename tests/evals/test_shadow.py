"""Stored runs, replayed through a changed graph and exported as cases."""

import asyncio
import contextlib
import json
from typing import Annotated, TypedDict

import pytest

from fanin import END, START, BadInput, MemoryStore, RunFailed, StateGraph
from fanin.evals import Grader, export_case, shadow
from fanin.nodes import Rejected, task
from kit import grading
from kit.grading import LARGE, SMALL, Bank, shop
from kit.models import ModelServer, says


class Down(Bank):
    async def stock(self, order):
        raise PermissionError("down")


class Broken(Bank):
    async def stock(self, order):
        raise KeyError(order)


@pytest.fixture
async def past(monkeypatch):
    """A store with a run of each kind."""
    store = MemoryStore()
    app = shop().compile(store=store)
    await app.run(SMALL, run_id="paid", deps=Bank())
    await app.run(LARGE, run_id="waiting", deps=Bank())
    await app.run(LARGE, run_id="approved", deps=Bank())
    await app.resume("approved", answer=True, deps=Bank())
    await app.run(SMALL, run_id="down", deps=Down())
    with contextlib.suppress(RunFailed):
        await app.run(SMALL, run_id="broken", deps=Broken())
    for run_id, error in (("refused", Rejected), ("unknown", TimeoutError)):

        async def pay(arguments, key, error=error):
            raise error

        with monkeypatch.context() as patch:
            patch.setattr(grading, "pay", pay)
            await shop().compile(store=store).run({**SMALL, "order": run_id}, run_id=run_id, deps=Bank())
    return store


async def changes(graph, store, run_id, bank=None, **options):
    report = await shadow(graph, store, [run_id], make_deps=lambda: bank or Bank(), **options)
    return [str(difference) for comparison in report.comparisons for difference in comparison.differences]


async def test_the_same_graph_differs_nowhere_and_touches_nothing(past):
    bank, before = Bank(), await past.runs()
    report = await shadow(shop(), past, make_deps=lambda: bank)
    assert (report.runs, report.comparisons) == (7, [])
    assert (bank.paid, bank.looked_up, await past.runs()) == ([], [], before)
    assert (await shadow(shop(), past, limit=2, make_deps=Bank)).runs == 2


async def test_a_change_is_listed_from_its_first_step(past):
    found = await changes(shop(limit=10), past, "paid", ignore=["idempotency_key", "external_operation_id"])
    assert found == [
        "state at verify#1: verified was true, and is now false.",
        "path at verify#1: Expected 'pay', but 'verify' chose 'ask', going by 'verified'.",
        'status at ask#1: It was done, and is now paused, asking ["Pay?"].',
        'state: write_status was "confirmed", and is now null.',
        "writes: 'pay' was written, and no longer is.",
    ]
    assert "under another key: 'new'" in "".join(await changes(shop(key=lambda sale: "new"), past, "paid"))


async def test_a_write_with_other_arguments_under_the_same_key_is_listed(past):
    found = await changes(shop(arguments=["order"]), past, "paid")
    assert found == ["writes at pay#1: 'pay' is now written with other arguments: 'pay-O-1'."]


async def test_a_new_write_is_sent_only_if_asked(past):
    for send, paid in ((False, []), (True, ["pay-O-2"])):
        bank = Bank()
        found = await changes(shop(limit=1000), past, "waiting", bank, send_writes=send)
        assert "writes at pay#1: 'pay' is now written, and was not: 'pay-O-2'." in found
        assert bank.paid == paid


async def test_an_answer_does_not_cover_another_question(past):
    assert "is now paused" in (await changes(shop(question="Pay double?"), past, "approved"))[0]


async def test_a_new_call_is_refused_unless_allowed_even_if_the_node_hides_that(past):
    async def stock(sale, ctx):
        with contextlib.suppress(Exception):
            await ctx.call("chat_send", ctx.deps.stock, "new")
        return await grading.stock(sale, ctx)

    bank = Bank()
    [found] = await changes(shop(stock=stock), past, "paid", bank)
    assert found.startswith("call at stock#1: 'chat_send' was refused")
    assert bank.looked_up == []
    assert await changes(shop(stock=stock), past, "paid", bank, allow=["chat_*"]) == []
    assert bank.looked_up == ["new"]


async def test_models_are_asked_afresh_unless_their_recorded_answers_are_wanted(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        model, store = server.will(says({"kind": "old"}), says({"kind": "new"})), MemoryStore()

        def sorter(prompt="Sort it."):
            node = task(prompt, output_fields=["kind"], model=model)
            return StateGraph(dict).add_node("sort", node).add_edge(START, "sort").add_edge("sort", END)

        await sorter().compile(store=store).run({"text": "hi"}, run_id="r")
        assert await changes(sorter(), store, "r", recorded_models=True) == []
        assert "'chat m' was refused" in (await changes(sorter("Other."), store, "r", recorded_models=True))[0]
        await Grader(sorter()).expect(await export_case(store, "r", tool_results=True))
        assert len(server.requests) == 1
        assert await changes(sorter(), store, "r") == ['state at sort#1: kind was "old", and is now "new".']


async def test_a_later_turn_of_a_thread_starts_from_what_it_inherited():
    class Chat(TypedDict):
        said: Annotated[list[str], lambda old, new: [*old, *new, "."]]
        count: int

    graph = StateGraph(Chat).add_node("count", lambda chat: {"count": len(chat["said"])})
    graph, store = graph.add_edge(START, "count").add_edge("count", END), MemoryStore()
    for run_id in "ab":
        await graph.compile(store=store).run({"said": [run_id]}, run_id=run_id, thread="t")
    assert await changes(graph, store, "b") == []
    await Grader(graph).expect(
        {"thread_state": {"said": ["a", "."]}, "input": {"said": ["b"]}, "expected_state": {"count": 4}}
    )
    with pytest.raises(BadInput, match="custom reducer"):
        await export_case(store, "b")


async def test_a_question_that_expired_expires_again():
    async def ask(state, ctx):
        return {"answer": ctx.ask("Well?", timeout=0, default="nobody")}

    graph, store = StateGraph(dict).add_node("ask", ask).add_edge(START, "ask").add_edge("ask", END), MemoryStore()
    await graph.compile(store=store).run({}, run_id="r")
    assert (await graph.compile(store=store).resume("r")).state == {"answer": "nobody"}
    assert await changes(graph, store, "r") == []
    await Grader(graph).expect(await export_case(store, "r"))


async def test_how_far_a_branch_had_come_when_another_failed_is_no_difference():
    async def slow(state, ctx):
        await ctx.deps["go"].wait()
        ctx.deps["done"].set()
        return {"slow": True}

    async def fail(state, ctx):
        if ctx.deps["go"].is_set():
            await ctx.deps["done"].wait()
        raise ValueError

    def events(go=True):
        made = {"go": asyncio.Event(), "done": asyncio.Event()}
        if go:
            made["go"].set()
        return made

    graph, store = StateGraph(dict).add_node("slow", slow).add_node("fail", fail), MemoryStore()
    for node in ("slow", "fail"):
        graph.add_edge(START, node).add_edge(node, END)
    with pytest.raises(RunFailed):
        await graph.compile(store=store).run({}, run_id="r", deps=events(go=False))
    assert await changes(graph, store, "r", events()) == []
    await Grader(graph, make_deps=events).expect(await export_case(store, "r"))


async def test_a_store_with_no_run_of_the_graph_does_not_pass(past):
    other = StateGraph(dict, name="other").add_node("a", lambda state: None).add_edge(START, "a").add_edge("a", END)
    with pytest.raises(BadInput, match="It has runs of 'shop'"):
        await shadow(other, past)


@pytest.mark.parametrize("tool_results", [False, True])
async def test_every_exported_run_passes_on_its_own_graph(past, tool_results):
    cases = [await export_case(past, info.id, tool_results=tool_results) for info in await past.runs()]
    bank = Bank()
    report = await Grader(shop(), make_deps=lambda: bank).evaluate(json.loads(json.dumps(cases)))
    assert (report.cases, report.failures, bool(bank.looked_up)) == (7, [], not tool_results)
    assert (await Grader(shop(limit=10), make_deps=Bank).evaluate(cases)).failed == 3


async def test_an_exported_fault_raises_what_the_tool_did():
    async def look(state, ctx):
        await ctx.call("stock", ctx.deps.stock, "O-1")

    graph = StateGraph(dict).add_node("look", look, fallback=lambda state, error: {"why": repr(error)})
    graph, store = graph.add_edge(START, "look").add_edge("look", END), MemoryStore()
    await graph.compile(store=store).run({}, run_id="r", deps=Down())
    case = await export_case(store, "r")
    assert case["expected_state"] == {"why": "PermissionError('down')"}
    await Grader(graph, make_deps=Bank).expect(case)


async def test_an_export_is_masked_unless_asked():
    store = MemoryStore()
    await shop().compile(store=store).run({**LARGE, "token": "open sesame"}, run_id="r", deps=Bank())
    assert "sesame" not in json.dumps(await export_case(store, "r"))
    assert (await export_case(store, "r", masked=False))["input"]["token"] == "open sesame"
