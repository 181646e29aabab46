import asyncio

import httpx
import pytest

from fanin import GraphError, KeyReused, Retry, StoreError, Wait
from fanin.nodes import Rejected, write
from kit.graphs import build
from kit.runs import failure, forever, returns


class Bank:
    """Each request meets the next of its `faults`: an error before or after the write is made, or no answer."""

    def __init__(self, *faults):
        self.faults = list(faults)
        self.requests = []
        self.made = {}
        self.received = asyncio.Event()

    async def submit(self, arguments, key):
        self.requests.append((dict(arguments), key))
        self.received.set()
        is_made, error = self.faults.pop(0) if self.faults else (True, None)
        if is_made:
            self.made[key] = f"op-{len(self.made)}"
        if error is TimeoutError:
            await forever(None)
        if error:
            raise error
        return self.made[key]

    def lookup(self, key):
        return self.made.get(key)


def paying(bank, **options):
    return write(bank.submit, operation="refund", key="order", lookup=bank.lookup, otherwise="person", **options)


def refunds(bank, store, options=None, **write_options):
    nodes = {"pay": paying(bank, **write_options), "a": returns(None), "thanks": returns(None), "person": returns(None)}
    graph = build(
        "S>a a>pay pay>thanks",
        schema=dict,
        nodes=nodes,
        options={"pay": options or {}},
        timeout=0.1,
        retry=Retry(initial=0),
    )
    return graph.compile(store=store)


ORDER = {"order": "O-1", "amount": 5}


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ((True, None), "confirmed"),
        ((True, TimeoutError), "confirmed"),
        ((True, ConnectionError), "confirmed"),
        ((False, TimeoutError), "unknown"),
        ((False, ConnectionError), "unknown"),
        ((False, KeyError), "unknown"),
        ((False, Rejected), "failed"),
    ],
)
async def test_the_outcome_is_a_result_and_nothing_is_sent_twice(fault, status, store):
    bank = Bank(fault)
    run = await refunds(bank, store).run(ORDER)
    made = "op-0" if status == "confirmed" else None
    assert run.state == {**ORDER, "idempotency_key": "O-1", "write_status": status, "external_operation_id": made}
    assert (run.path[-1], run.degraded) == ("thanks" if made else "person", [])
    assert bank.requests == [(ORDER, "O-1")]
    (call,) = (await store.get(run.id)).record()["tool_calls"]
    assert (call["node"], call["tool"], call["idempotency_key"], call["status"]) == ("pay", "refund", "O-1", status)


async def test_a_confirmed_key_is_not_sent_again_by_any_run_or_fork_also_after_prune(store):
    bank = Bank()
    app = refunds(bank, store)
    runs = [*await asyncio.gather(*(app.run(ORDER) for _ in range(5)))]
    runs = [await app.run(ORDER), await app.fork(runs[0].id, at="a#1")]
    await store.prune(older_than=0)
    bank.made.clear()
    runs.append(await app.run(ORDER))
    assert [run.state["external_operation_id"] for run in runs] == ["op-0"] * 3
    await failure(app, KeyReused, {**ORDER, "amount": 6})
    assert len(bank.requests) == 1


async def test_only_the_arguments_have_to_match(store):
    bank = Bank()
    for note in "ab":
        await refunds(bank, store, arguments=["amount"]).run({**ORDER, "note": note})
    assert bank.requests == [({"amount": 5}, "O-1")]


@pytest.mark.parametrize(
    ("made", "idempotent", "status", "sent"),
    [(True, False, "confirmed", 1), (False, False, "unknown", 1), (False, True, "confirmed", 2)],
)
async def test_after_a_cancel_it_looks_up_and_sends_again_only_if_that_was_declared_safe(
    made, idempotent, status, sent, store
):
    bank = Bank((made, TimeoutError))
    app = refunds(bank, store, {"timeout": 60}, idempotent=idempotent)
    task = asyncio.create_task(app.run(ORDER, run_id="r"))
    await bank.received.wait()
    task.cancel()
    await asyncio.wait([task])
    assert ((await app.resume("r")).state["write_status"], len(bank.requests)) == (status, sent)


async def test_a_retry_that_was_asked_for_repeats_only_what_was_certainly_not_made(store):
    options = {"retry": Retry(initial=0, on=Exception)}
    bank = Bank((False, Rejected))
    assert ((await refunds(bank, store, options).run(ORDER)).path[-1], len(bank.requests)) == ("thanks", 2)
    bank = Bank((False, ConnectionError))
    assert ((await refunds(bank, store, options).run({"order": "O-2"})).path[-1], len(bank.requests)) == ("person", 1)


@pytest.mark.parametrize("result", [False, httpx.Response(500), httpx.Response(404)])
async def test_a_failure_that_is_returned_confirms_nothing(result, store):
    bank = Bank()
    bank.submit, bank.lookup = lambda arguments, key: result, lambda key: result
    run = await refunds(bank, store, {"timeout": 60}).run(ORDER)
    assert (run.state["write_status"], run.path[-1]) == ("unknown", "person")


async def test_it_needs_a_store():
    bank = Bank()
    await failure(refunds(bank, None), StoreError, ORDER)
    assert not bank.requests


async def test_parallel_writes_need_a_namespace_each(store):
    def graph(text, **options):
        nodes = {name: paying(Bank()) for name in "ab"} | {"person": returns(None)}
        return build(text, schema=dict, nodes=nodes, options=options)

    for text, options, expected in (
        ("S>a,b", {}, "each node a namespace"),
        ("S>a a>b", {"a": {"fallback": {}}}, "takes no fallback"),
        ("S>a,x a+x>b", {"b": {"wait": Wait(first=1)}}, "cannot be dropped"),
    ):
        with pytest.raises(GraphError, match=expected):
            graph(text, **options).compile()
    run = await graph("S>a,b", a={"namespace": "a"}, b={"namespace": "b"}).compile(store=store).run(ORDER)
    assert run.state["a"]["idempotency_key"] == run.state["b"]["idempotency_key"] == "O-1"
