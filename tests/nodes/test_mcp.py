import asyncio
import os
import socket
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import uvicorn
from mcp.server import mcpserver

from fanin import BadInput, MemoryStore
from fanin.nodes import MCPServer, ServerLost, ToolError, agent, tool
from kit.alone import AT_ONCE, alone, made
from kit.models import calls, says
from kit.runs import failure, output_of
from kit.services import eventually, free_ports, running

SCRIPT = Path(__file__).parents[1] / "kit" / "mcp_server.py"


def pids(folder):
    return [int(line) for line in (folder / "pids").read_text().split()]


def gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.fixture
def stdio(tmp_path):
    with MCPServer([sys.executable, SCRIPT, tmp_path], env={"CURRENCY": "EUR"}) as server:
        yield server
    assert all(map(gone, pids(tmp_path)))
    assert "fanin-mcp" not in [thread.name for thread in threading.enumerate()]


@contextmanager
def serving(folder):
    """Each call starts the HTTP server, on the same port, and gives its URL."""
    [port] = free_ports(1)

    def listening():
        with socket.create_connection(("127.0.0.1", port)):
            return True

    def start():
        stack.enter_context(running([sys.executable, SCRIPT, folder, str(port)], listening, {"CURRENCY": "EUR"}))
        return f"http://127.0.0.1:{port}/mcp"

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="module")
def http_notes(tmp_path_factory):
    return tmp_path_factory.mktemp("http")


@pytest.fixture(scope="module")
def url(http_notes):
    """A start takes seconds, so the tests that leave the server alive share one."""
    with serving(http_notes) as start:
        yield start()


@pytest.fixture
def http(url, http_notes):
    (http_notes / "hanging").unlink(missing_ok=True)
    with MCPServer(url, headers={"X-Key": "secret"}) as server:
        yield server
    (http_notes / "down").unlink(missing_ok=True)


@pytest.fixture(params=["stdio", "http"])
def transport(request):
    return request.param


@pytest.fixture
def server(request, transport):
    return request.getfixturevalue(transport)


@pytest.fixture
def notes(transport, tmp_path, http_notes):
    return tmp_path if transport == "stdio" else http_notes


async def test_many_runs_share_one_connection_and_leave_no_task(server, notes, no_task_left):
    app = alone(tool(server.tool("add"), output="sum"))
    runs = await asyncio.gather(*(app.run({"a": n, "other": 0}) for n in range(20)))
    assert [run.state["sum"] for run in runs] == list(range(1, 21))
    run = await alone(tool(server.tool("orders.find"))).run({"order": "o"})
    assert run.state == {"order": "o", "amount": 30, "currency": "EUR"}
    assert made(run) == [("orders.find", "done")]
    assert len(pids(notes)) == 1
    no_task_left()


async def test_a_tools_failure_is_raised_and_not_retried(server):
    for name, text in (("refuse", "out of stock"), ("ad", "It has: add"), ("add", "no 'a'")):
        failed = await failure(alone(tool(server.tool(name), output="x"), retry=AT_ONCE), ToolError)
        assert text in str(failed)
        assert failed.run.steps[0].attempts == 1


async def test_closing_fails_the_calls_under_way_and_the_next_one_connects_again(server, notes):
    call = asyncio.create_task(server.tool("hang").call({}))
    await asyncio.to_thread(eventually, (notes / "hanging").exists, "the call")
    await server.aclose()
    with pytest.raises(ServerLost):
        await call
    assert await server.tool("add").call({"a": 1}) == 2


async def test_a_process_that_dies_in_a_call_is_started_again(stdio, tmp_path):
    run = await alone(tool(stdio.tool("die_once"), output="x"), retry=AT_ONCE).run({})
    assert run.state == {"x": "alive"}
    assert [retry.error.partition(":")[0] for retry in run.steps[0].retries] == ["ServerLost"]
    assert len(pids(tmp_path)) == 2


async def test_an_http_server_that_dies_in_a_call_is_connected_again(tmp_path):
    with serving(tmp_path) as start, MCPServer(start(), headers={"X-Key": "secret"}) as server:
        app = alone(tool(server.tool("die_once"), output="x"), retry=AT_ONCE, store=MemoryStore())
        assert (await failure(app, ServerLost, run_id="r")).run.steps[0].attempts == 3
        start()
        assert (await app.resume("r")).state == {"x": "alive"}


async def test_a_large_streamed_result_arrives_and_one_that_breaks_its_schema_is_a_tool_error(monkeypatch):
    monkeypatch.setattr("mcp.server._streamable_http_modern._SSE_PING_INTERVAL", 0.02)  # Slower ones are streamed.
    real = mcpserver.MCPServer("shop", log_level=None)

    @real.tool()
    async def letters(count: int) -> str:
        await asyncio.sleep(0.05)
        return "x" * count

    async def spoiling(scope, receive, send):
        await app(
            scope, receive, lambda part: send(part | {"body": part.get("body", b"").replace(b'lt":"x"', b'lt":123')})
        )

    app = real.streamable_http_app()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = uvicorn.Server(uvicorn.Config(spoiling, log_config=None, ws="none"))
        hosting = asyncio.create_task(host.serve([listener]))
        try:
            async with MCPServer(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp") as server:
                assert len(await server.tool("letters").call({"count": 1_100_000})) == 1_100_000
                with pytest.raises(ToolError, match="cannot be used"):
                    await server.tool("letters").call({"count": 1})
        finally:
            host.should_exit = True
            await hosting


async def test_a_bad_gateway_is_a_lost_server(http, http_notes):
    await http.tools()
    (http_notes / "down").touch()
    with pytest.raises(ServerLost):
        await http.tool("add").call({"a": 1})


async def test_a_call_has_a_timeout(url):
    async with MCPServer(url, headers={"X-Key": "secret"}, timeout=1.5) as server:
        await server.tools()
        with pytest.raises(TimeoutError, match=r"1\.5 s"):
            await server.tool("hang").call({})


async def test_a_node_that_times_out_while_connecting_does_not_spoil_the_connection(stdio, tmp_path):
    node = tool(stdio.tool("add"), output="sum")
    await failure(alone(node, timeout=0.01), TimeoutError, {"a": 1})
    assert (await alone(node).run({"a": 1})).state["sum"] == 2
    assert len(pids(tmp_path)) == 1


def test_one_connection_serves_several_loops_and_run_sync(stdio, tmp_path):
    app = alone(tool(stdio.tool("add"), output="sum"))
    runs = [asyncio.run(app.run({"a": 1})), asyncio.run(app.run({"a": 2})), app.run_sync({"a": 3})]
    assert [run.state["sum"] for run in runs] == [2, 3, 4]
    assert len(pids(tmp_path)) == 1


async def test_a_command_that_never_answers_is_given_up_and_ended(tmp_path):
    async with MCPServer(["sh", "-c", "echo $$ > pids; exec sleep 100"], cwd=tmp_path, timeout=0.5) as server:
        with pytest.raises(ServerLost, match="no answer"):
            await server.tools()
    assert gone(*pids(tmp_path))


async def test_a_command_that_does_not_exist_is_not_retried(tmp_path):
    async with MCPServer([tmp_path / "missing"]) as server:
        failed = await failure(alone(tool(server.tool("a")), retry=AT_ONCE), ToolError)
    assert failed.run.steps[0].attempts == 1


@pytest.mark.parametrize("then", ["", "del server; gc.collect(); thread.join()"])
def test_a_server_that_is_never_closed_ends_when_it_is_dropped_or_at_exit(tmp_path, then):
    code = f"""
        import asyncio, gc, threading
        from fanin.nodes import MCPServer
        server = MCPServer([sys.executable, *sys.argv[1:]])
        print(asyncio.run(server.tool("add").call({{"a": 1}})))
        [thread] = [thread for thread in threading.enumerate() if thread.name == "fanin-mcp"]
        {then}
    """
    assert output_of(code, SCRIPT, tmp_path) == "2"
    assert gone(*pids(tmp_path))


async def test_an_agent_uses_a_servers_tools_through_its_death(stdio, llm):
    first = calls(("orders_find", {"order": "o"}), ("refuse", {}))
    model = llm.will(first, calls(("die_once", {})), says({"a": 1}))
    await alone(agent("p", tools=[stdio], output_fields=["a"], model=model), retry=AT_ONCE).run({})
    found, refused, survived = llm.shown()
    assert (found, survived) == ('{"amount": 30, "currency": "EUR"}', "alive")
    assert "out of stock" in refused
    assert llm.requests[0]["tools"][0]["function"]["description"] == "Add two numbers."


@pytest.mark.parametrize(
    "options",
    [{"target": "python server.py"}, {"target": []}, {"headers": {"a": "b"}}, {"timeout": 0}],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(BadInput):
        MCPServer(**{"target": ["server"], **options})
