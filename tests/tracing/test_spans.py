import asyncio

import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import StatusCode

from fanin import BadWrite, Retry
from kit.graphs import build
from kit.runs import failure, forever, output_of, raises, returns, turns
from kit.spans import Recording


@pytest.fixture
def provider(caplog):
    yield Recording()
    assert not [record for record in caplog.get_records("call") if record.name.startswith("opentelemetry")]


RUN = "invoke_workflow graph"


async def test_spans_nest_under_the_hosts_and_a_nodes_own_under_its_step(provider):
    tracer = provider.get_tracer("host")

    def own(name):
        def node(state, item=None):
            tracer.start_span(name).end()

        return node

    async def on_loop(state):
        own("on loop")(state)

    nodes = {"a": on_loop, "m": own("in thread")}
    app = build("S>a a>m", nodes=nodes, options={"m": {"each": "items"}}).compile(tracer_provider=provider)
    with tracer.start_as_current_span("request") as request:
        run = await app.run({"items": [1]})
    assert provider.parents() == {
        RUN: "request",
        "a#1": RUN,
        "on loop": "a#1",
        "m#1": RUN,
        "m#1[0]": "m#1",
        "in thread": "m#1[0]",
    }
    assert provider.spans["a#1"].name == "a"
    assert int(run.trace_id, 16) == request.context.trace_id


async def test_retries_timeouts_fallbacks_routes_and_joins_are_visible(provider):
    options = {"a": {"timeout": 0.01, "retry": Retry(attempts=2, initial=0.01), "fallback": {}}}
    graph = build("S>a,b a>j b>j j?x,E", {"j": ["x"]}, nodes={"a": forever}, options=options)
    run = await graph.compile(tracer_provider=provider).run({})
    a, b, j = (provider.spans[name] for name in ("a#1", "b#1", "j#1"))
    assert [event.name for event in a.events] == ["timeout", "retry", "timeout", "fallback"]
    assert a.events[1].attributes["delay_seconds"] == run.steps[0].retries[0].delay
    assert (a.attributes["fanin.step.status"], a.attributes["fanin.step.attempts"]) == ("degraded", 2)
    assert [link.context for link in j.links] == [a.context, b.context]
    assert j.attributes["fanin.step.next"] == "x"


async def test_a_failure_is_an_error_and_a_cancelled_sibling_says_so(provider):
    async def fails(state):
        await turns()
        raise ValueError("bad \ud800")

    nodes = {"a": fails, "m": lambda state, item: forever(state)}
    await failure(
        build("S>a,m", nodes=nodes, options={"m": {"each": "items"}}).compile(tracer_provider=provider),
        ValueError,
        {"items": [1]},
    )
    spans = provider.spans
    assert {name for name, span in spans.items() if span.status.status_code is StatusCode.ERROR} == {"a#1", RUN}
    assert spans["a#1"].status.description.encode() == b"ValueError: bad \\ud800"
    assert spans["m#1"].attributes["fanin.step.status"] == spans["m#1[0]"].events[0].name == "cancelled"


async def test_a_cancelled_run_ends_every_span_and_none_as_an_error(provider):
    task = asyncio.create_task(build("S>a,b", nodes={"a": forever}).compile(tracer_provider=provider).run({}))
    await turns()
    task.cancel()
    await asyncio.wait([task])
    assert {name: span.status.is_ok for name, span in provider.spans.items()} == dict.fromkeys(
        [RUN, "a#1", "b#1"], True
    )
    assert provider.spans[RUN].attributes["fanin.run.status"] == "stopped"


@pytest.mark.parametrize("asked", [False, True])
async def test_spans_carry_field_names_and_values_only_when_asked(provider, asked):
    nodes = {"a": returns({"title": "s3cret"}), "b": returns({"items": ["s3cret"]})}
    app = build("S>a a>b", nodes=nodes).compile(tracer_provider=provider, trace_values=asked)
    await failure(app, BadWrite, {"log": ["s3cret"]})
    assert provider.spans["a#1"].attributes["fanin.step.writes"] == "title"
    assert ("s3cret" in "".join(span.to_json() for span in provider.spans.values())) == asked


async def test_a_wide_join_says_how_many_steps_fed_it(provider):
    names = ",".join(f"n{i}" for i in range(200))
    await build(f"S>{names} {names.replace(',', '+')}>z").compile(tracer_provider=provider).run({})
    join = provider.spans["z#1"]
    assert (len(join.links), join.dropped_links, join.attributes["fanin.step.arrivals"]) == (128, 0, 200)


async def test_a_run_that_is_not_sampled_has_no_trace():
    provider = Recording(sampler=ALWAYS_OFF)
    app = build("S>a", nodes={"a": raises(KeyError())}, options={"a": {"fallback": {}}}).compile(
        tracer_provider=provider
    )
    assert (await app.run({})).trace_id is None
    assert not provider.spans


def test_spans_appear_as_soon_as_the_host_sets_a_provider():
    code = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from kit.graphs import build
        app = build("S>a").compile()
        before = app.run_sync({}).trace_id
        trace.set_tracer_provider(TracerProvider())
        print(before, len(app.run_sync({}).trace_id))
    """
    assert output_of(code) == "None 32"


async def test_subgraphs_and_tool_calls_nest_and_usage_reaches_the_spans(provider):
    def node(state, ctx):
        ctx.call("search", len, "text")
        ctx.report(input_tokens=3)

    inner = build("S>p", nodes={"p": node}).compile()
    await build("S>sub", nodes={"sub": inner}).compile(tracer_provider=provider).run({})
    assert provider.parents() == {"sub#1": RUN, "sub#1/p#1": "sub#1", "execute_tool search": "sub#1/p#1"}
    assert [provider.spans[name].attributes["gen_ai.usage.input_tokens"] for name in ("sub#1/p#1", RUN)] == [3, 3]


async def test_a_stream_that_is_left_early_ends_every_span_and_none_as_an_error(provider):
    inner = build("S>p", nodes={"p": forever}).compile()
    async with build("S>sub", nodes={"sub": inner}).compile(tracer_provider=provider).stream({}):
        await turns()
    assert {name: span.status.is_ok for name, span in provider.spans.items()} == dict.fromkeys(
        [RUN, "sub#1", "sub#1/p#1"], True
    )


async def test_a_pause_ends_every_span_and_none_as_an_error(provider, store):
    inner = build("S>p", nodes={"p": lambda state, ctx: ctx.ask("ok?")}).compile()
    await build("S>sub", nodes={"sub": inner}).compile(store=store, tracer_provider=provider).run({})
    assert {name: span.status.is_ok for name, span in provider.spans.items()} == dict.fromkeys(
        [RUN, "sub#1", "sub#1/p#1"], True
    )
    assert (
        provider.spans["sub#1/p#1"].attributes["fanin.step.status"]
        == provider.spans[RUN].attributes["fanin.run.status"]
        == "paused"
    )
