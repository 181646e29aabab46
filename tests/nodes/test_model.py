import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fanin import BadInput, Retry, Usage
from fanin.nodes import BudgetExceeded, Model, ModelError, agent, task
from fanin.nodes.clients import clients
from kit.alone import AT_ONCE, alone
from kit.graphs import build
from kit.models import Streamed, calls, completion, delta, says
from kit.runs import failure, output_of
from kit.services import eventually

GOOD = says({"a": 1})
HANGS = Streamed([delta(content="{")], end="hang")


def node(model):
    return task("p", output_fields=["a"], model=model)


def recording():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, lambda: {span.name: span for span in exporter.get_finished_spans()}


async def test_the_environment_is_read_at_each_request(llm, monkeypatch):
    app = alone(node(None))
    assert "FANIN_MODEL" in str(await failure(app, ModelError))
    monkeypatch.setenv("FANIN_MODEL", "small")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-1")
    llm.will(GOOD, GOOD)
    await app.run({})
    await alone(node("large")).run({})
    assert [request["model"] for request in llm.requests] == ["small", "large"]
    assert llm.keys == ["Bearer sk-1"] * 2


@pytest.mark.parametrize("name", ["Authorization", "authorization", "X-Key"])
async def test_the_environments_credentials_go_only_to_its_own_address(llm, monkeypatch, name):
    for variable in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{variable}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"{name}: private")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{llm.url}/usual")
    for path, key, shared in (("usual/", None, True), ("other", None, False), ("other", "own", False)):
        async with clients.hold(Model(base_url=f"{llm.url}/{path}", api_key=key).endpoint()) as client:
            llm.will(completion(content=""))
            reply = await client.chat.completions.with_raw_response.create(model="m", messages=[])
        assert ("private" in str(reply.http_request.headers.raw)) is shared
    assert llm.keys[1:] == ["Bearer none", "Bearer own"]


def test_there_is_no_default_endpoint(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(ModelError, match="OPENAI_BASE_URL"):
        Model("m").endpoint()


async def test_options_are_added_to_a_request_or_taken_out(llm):
    await alone(node(llm.will(GOOD, options={"top_k": 3, "response_format": None}))).run({})
    assert llm.requests[0]["top_k"] == 3
    assert "response_format" not in llm.requests[0]


async def test_usage_and_cost_reach_the_step_and_a_chat_span(llm):
    provider, spans = recording()
    model = llm.will(says({"a": 1}, usage=(1000, 500)), input_price=2, output_price=8)
    run = await alone(node(model), tracer_provider=provider).run({})
    assert run.usage == run.steps[0].usage == Usage(1000, 500, 0.006)
    chat, step = spans()["chat m"], spans()["n"]
    assert chat.parent.span_id == step.context.span_id
    assert (chat.attributes["gen_ai.operation.name"], chat.attributes["gen_ai.request.model"]) == ("chat", "m")
    for span in (chat, step):
        assert span.attributes["gen_ai.usage.output_tokens"] == 500
        assert span.attributes["fanin.usage.cost"] == 0.006


async def test_an_untraced_run_leaves_its_callers_span_alone(llm):
    provider, spans = recording()
    with provider.get_tracer("host").start_as_current_span("request"):
        await alone(node(llm.will(GOOD))).run({})
    assert not spans()["request"].attributes


@pytest.mark.parametrize("reply", [says({"a": 1}, usage=None), Streamed([delta(content='{"a": 1}')], end="cut")])
async def test_usage_that_the_server_does_not_give_is_estimated(llm, reply):
    run = await alone(node(llm.will(reply)), retry=None, fallback={}).run({"text": "word" * 1000})
    assert 1000 < run.usage.input_tokens < 1300
    assert run.usage.output_tokens == 2


async def test_usage_is_stored_with_each_reply_before_its_step_ends(llm, store):
    async def stored() -> int:
        return (await store.get("r")).usage.input_tokens

    model = llm.will(calls(("stored", {})), GOOD)
    await alone(agent("p", tools=[stored], output_fields=["a"], model=model), store=store).run({}, run_id="r")
    assert llm.shown() == ["10"]


async def test_a_run_that_has_spent_its_budget_sends_no_more(llm):
    model = llm.will(*[GOOD] * 4, token_budget=30)
    app = build("S>a a>b b>c", schema=dict, nodes=dict.fromkeys("abc", node(model))).compile()
    for runs in (1, 2):
        assert (await failure(app, BudgetExceeded)).node == "c"
        assert len(llm.requests) == 2 * runs


async def test_parallel_requests_cannot_all_slip_under_the_budget(llm):
    app = alone(node(llm.will(*[GOOD] * 9, token_budget=50)), each="items", fallback={})
    run = await app.run({"items": list(range(9))})
    assert (len(llm.requests), len(run.degraded)) == (1, 8)


async def test_what_one_node_used_holds_back_another_of_the_same_model(llm):
    model = llm.will(GOOD, says({"a": 1}, usage=(10, 60_000)), GOOD, tokens_per_minute=6000)
    for _ in range(2):
        await alone(node(model)).run({})
    for _ in range(2):  # A request that gave up waiting does not take the debt with it.
        waiting = asyncio.create_task(alone(node(model), timeout=0.01, retry=None).run({}))
        assert not (await asyncio.wait([waiting], timeout=0.2))[0], "The wait is not part of the timeout."
        waiting.cancel()
        await asyncio.wait([waiting])
    assert len(llm.requests) == 2


async def test_a_timeout_closes_the_connection_and_leaves_no_task(llm, no_task_left):
    await failure(
        alone(node(llm.will(HANGS, HANGS, tokens_per_minute=6000)), timeout=0.5, retry=Retry(2, initial=0)),
        TimeoutError,
    )
    no_task_left()
    eventually(lambda: llm.connections and not llm.open, "the connections to close")


async def test_connections_are_kept_inside_async_with(llm):
    async with llm.will(says("no"), GOOD, GOOD) as model:
        for _ in range(2):
            await alone(node(model), retry=AT_ONCE).run({})
    assert len(llm.connections) == 1
    eventually(lambda: not llm.open, "the connection to close")


def test_one_graph_serves_several_loops_and_run_sync_and_leaks_nothing(llm):
    app = alone(node(llm.will(*[GOOD] * 6)), retry=None)
    runs = [asyncio.run(app.run({})) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        runs += pool.map(app.run_sync, [{}] * 4)
    assert [run.state for run in runs] == [{"a": 1}] * 6
    eventually(lambda: not llm.open, "the connections to close")
    gc.collect()  # An unclosed socket would warn, which is an error here.


@pytest.mark.parametrize(
    "options",
    [{"name": ""}, {"input_price": -1}, {"token_budget": 0}, {"tokens_per_minute": 1.5}, {"options": {"n": 2}}],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(BadInput, match=next(iter(options))):
        Model(**options)


def test_the_extras_are_loaded_only_on_use_and_a_missing_one_is_named():
    printed = output_of("""
        import sys
        from fanin.nodes import MCPServer, MissingExtra, task, tool
        assert not {"openai", "mcp"} & set(sys.modules)
        sys.modules["openai"] = sys.modules["mcp"] = None
        tool(lambda: None)
        for make in (lambda: task("p", output_fields=["a"]), lambda: MCPServer(["server"])):
            try:
                make()
            except MissingExtra as error:
                print(error)
    """)
    assert [line.split()[-1] for line in printed.splitlines()] == ["'fanin[llm]'", "'fanin[mcp]'"]
