"""What is refused before Temporal is asked anything, and what needs no server."""

import httpx
import pytest
from msgspec import msgpack

from fanin import BadInput, GraphError, Limit, Retry, Retryable
from fanin.failures import Failure, error_of, failure_of
from fanin.temporal import Client, TooLarge, Worker
from fanin.temporal.messages import MAX_ENTRIES, Log, pack, unpack
from fanin.tracing.errors import describe
from kit.graphs import build

APP = build("S>a", options={"a": {"task_queue": "gpu"}}).compile()


async def test_local_run_ignores_a_task_queue():
    assert (await APP.run({})).path == ["a"]
    with pytest.raises(GraphError, match="task_queue=3 of 'a' must be"):
        build("S>a", options={"a": {"task_queue": 3}}).compile()


@pytest.mark.parametrize("side", [Worker, Client])
def test_limits_are_refused_by_name_at_any_depth(side):
    inner = build("S>x", options={"x": {"limit": Limit(concurrency=1)}}).compile()
    with pytest.raises(GraphError) as refused:
        side(build("S>a", nodes={"a": inner}).compile(limit=Limit(concurrency=1)), None)
    entry, node = refused.value.problems
    assert entry.startswith("'graph' was compiled with a Limit")
    assert node.startswith("'x' has a Limit")


async def test_threads_forks_streams_and_bad_input_are_refused():
    client = Client(APP, None)
    with pytest.raises(BadInput, match="A thread is not available"):
        await client.run({}, thread="t")
    with pytest.raises(BadInput, match="A fork is not available"):
        client.fork("r", at="a#1")
    with pytest.raises(BadInput, match="A stream is not available"):
        client.stream({})
    with pytest.raises(BadInput, match="Did you mean 'title'"):
        await client.run({"titel": "t"})


@pytest.mark.parametrize(
    ("options", "reason"), [({"only": "gpus"}, "Did you mean 'gpu'"), ({"slots": 0}, "slots"), ({"lost_after": 1}, "2")]
)
def test_worker_checks_its_options(options, reason):
    with pytest.raises(BadInput, match=reason):
        Worker(APP, None, **options)


def test_log_with_too_many_entries_is_refused_however_well_it_compresses():
    log = Log("r", 0, b"", [b"step"] * MAX_ENTRIES)
    assert unpack(pack(log)) == log
    log.entries.append(b"step")
    with pytest.raises(TooLarge, match="25,001 steps and calls"):
        pack(log)


def status_error(status):
    return httpx.HTTPStatusError("no", request=None, response=httpx.Response(status))


@pytest.mark.parametrize(
    "error",
    [KeyError("k"), OSError(2, "gone"), Retryable("soon", after=400), Retryable(), *map(status_error, (404, 503))],
    ids=repr,
)
def test_error_from_another_process_reads_and_is_judged_as_the_original(error):
    copy = carried(error)
    assert isinstance(copy, type(error))
    assert describe(copy) == describe(error)
    assert Retry().covers(copy) == Retry().covers(error)


def carried(error):
    return error_of(msgpack.decode(msgpack.encode(failure_of(error)), type=Failure))


def test_error_keeps_what_a_handler_reads():
    reset = ConnectionResetError(104, "reset", "socket")
    reset.body, reset.cycle, reset.__cause__ = {"error": {"codes": [7]}}, [], KeyError("k")
    reset.cycle.append(reset.cycle)
    group = carried(ExceptionGroup("both", [reset, ValueError("v")]))
    first, second = group.exceptions
    assert (type(group), group.message, type(second)) == (ExceptionGroup, "both", ValueError)
    assert (type(first), first.errno, first.filename, first.body) == (type(reset), 104, "socket", reset.body)
    assert (type(first.__cause__), first.__cause__.args) == (KeyError, ("k",))
    assert not hasattr(first, "cycle")


def test_of_an_error_only_what_is_small_is_carried():
    group = ExceptionGroup("many", [ValueError(number) for number in range(51)])
    group.short, group.long, group.few, group.many = "x" * 1000, "x" * 1001, [0] * 199, [0] * 200
    copy = carried(group)
    assert len(copy.exceptions) == 50
    assert [name for name in ("short", "long", "few", "many") if hasattr(copy, name)] == ["short", "few"]
    assert len(describe(carried(ValueError("x" * 9000)))) == 8000


def test_error_that_is_its_own_cause_is_carried():
    error = ValueError("again")
    error.__cause__ = error
    assert str(carried(error).__cause__) == "again"


def test_graph_must_be_compiled():
    with pytest.raises(BadInput, match=r"compile\(\) returns, not a StateGraph"):
        Client(build("S>a"), None)
