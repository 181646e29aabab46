"""Logs, metrics, secrets, and the fields that a route was chosen on."""

import dataclasses
import io
import json
import logging
from typing import Annotated, TypedDict

import pydantic
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from fanin import Retry, Secret, Send
from fanin.tracing import log_steps, logs
from kit.graphs import build
from kit.runs import failure, forever, returns
from kit.spans import Recording


@pytest.fixture
def lines():
    """Turns the step log on, and gives a function that reads it."""
    stream = io.StringIO()

    def start(**options):
        log_steps(stream, **options)
        return lambda: [json.loads(line) for line in stream.getvalue().splitlines()]

    yield start
    log_steps()
    logs.logger.setLevel(logging.WARNING)


async def test_the_step_log_is_silent_in_a_program_that_logs_everything(caplog):
    caplog.set_level(logging.DEBUG)
    await build("S>a").compile().run({})
    assert not [record for record in caplog.records if record.name.startswith("fanin")]


@pytest.mark.parametrize("diff", [False, True])
async def test_each_step_logs_its_start_errors_end_and_edge(lines, diff):
    def node(state, ctx):
        if ctx.attempt == 1:
            raise ConnectionError("refused")
        ctx.call("search", len, "x")
        ctx.report(cost=0.5)
        return {"title": "new"}

    read = lines(diff=diff)
    graph = build(
        "S>a a?E", {"a": lambda state: state["title"] and "__end__"}, nodes={"a": node}, retry=Retry(initial=0)
    )
    run = await graph.compile(tracer_provider=Recording()).run({"items": []}, run_id="r")
    start, error, end, edge = records = read()
    assert [(record["event_type"], record["attempt"]) for record in records] == [
        ("start", 1),
        ("error", 1),
        ("end", 2),
        ("edge", 2),
    ]
    assert {(r["graph"], r["run_id"], r["node_id"], r["trace_id"]) for r in records} == {
        ("graph", "r", "a", run.trace_id)
    }
    assert (start["input_fields"], end["output_fields"], edge["chosen_on"]) == (["log", "items"], ["title"], ["title"])
    assert (error["error_type"], error["error_message"]) == ("ConnectionError", "refused")
    assert (end["cost"], end["tool_calls"][0]["tool"], end["duration_ms"] > 0) == (0.5, "search", True)
    assert end.get("state_diff") == ({"title": "new"} if diff else None)


async def test_metrics_count_durations_retries_timeouts_fallbacks_and_steps_in_flight():
    reader = InMemoryMetricReader()

    def measured():
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {
            (metric.name, point.attributes.get("fanin.node")): getattr(point, "count", None) or point.value
            for metric in scope.metrics
            for point in metric.data.data_points
        }

    nodes = {"a": forever, "b": lambda state: {"items": [measured()["fanin.step.active", "b"]]}}
    options = {"a": {"timeout": 0.01, "retry": Retry(2, initial=0), "fallback": {}}}
    provider = MeterProvider([reader], shutdown_on_exit=False)
    run = await build("S>a a>b", nodes=nodes, options=options).compile(meter_provider=provider).run({})
    assert run.state["items"] == [1]
    assert measured() == {
        ("fanin.run.duration", None): 1,
        **{("fanin.step.duration", node): 1 for node in "ab"},
        **{("fanin.step.active", node): 0 for node in "ab"},
        ("fanin.step.retries", "a"): 1,
        ("fanin.step.timeouts", "a"): 2,
        ("fanin.step.fallbacks", "a"): 1,
    }


@dataclasses.dataclass
class Login:
    word: Annotated[str, Secret]


class Account(TypedDict, total=False):
    pin: Annotated[str, Secret]
    login: Login | None
    note: str


async def test_a_secret_and_what_the_filter_knows_are_masked_everywhere(lines, caplog, store):
    def leaks(state, item=None):
        raise ConnectionError(f"{state} of a@example.com")

    inner = build("S>p", schema=dict, nodes={"p": leaks}).compile()
    nodes = {"a": returns({"pin": "second-pin", "note": "was first-pin"}), "b": leaks, "w": leaks, "sub": inner}
    options = {name: {"retry": Retry(2, initial=0), "fallback": {}} for name in "bw"}
    routes = {"b": lambda state: Send("w", {"pin": "sent-pin"})}
    read, provider = lines(diff=True), Recording()
    app = build("S>a a>b b?w w>sub", routes, schema=Account, nodes=nodes, options=options)
    app = app.compile(store=store, tracer_provider=provider, trace_values=True)
    await failure(app, ConnectionError, {"pin": "first-pin", "login": Login("hunter22")}, run_id="r")
    stored = await store.get("r")
    for shown in (
        read(),
        caplog.text,
        [span.to_json() for span in provider.spans.values()],
        stored.redactor.value(stored.record()),
    ):
        assert "[secret]" in str(shown)
        assert not [leak for leak in ("-pin", "hunter22", "example.com") if leak in str(shown)]
    assert stored.state["pin"] == "second-pin"


@pytest.mark.parametrize("by", ["router", "validator"])
async def test_a_secret_is_masked_though_its_write_was_refused(by, lines, store):
    def refuse(pin, asked):
        if pin and asked == by:
            raise ValueError(f"{pin} is too easy")

    @dataclasses.dataclass
    class State:
        pin: Annotated[str, Secret] = ""

        def __post_init__(self):
            refuse(self.pin, "validator")

    read, provider = lines(), Recording()
    routes = {"a": lambda state: refuse(state.pin, "router")}
    app = build("S>a a?E", routes, schema=State, nodes={"a": returns({"pin": "new-pin"})})
    error = await failure(app.compile(store=store, tracer_provider=provider), Exception, run_id="r")
    records = [run.redactor.value(run.record()) for run in (error.run, await store.get("r"))]
    for shown in (read(), [span.to_json() for span in provider.spans.values()], *records):
        assert "[secret] is too easy" in str(shown)
        assert "new-pin" not in str(shown)


@pytest.mark.parametrize("handling", [{"on_error": "h"}, {"fallback": {}}])
async def test_a_refused_secret_is_masked_in_an_error_that_the_parent_handles(handling, store):
    def refuse(state):
        raise ConnectionError(state["pin"])

    inner = build("S>a a?E", {"a": refuse}, schema=Account, nodes={"a": returns({"pin": "new-pin"})}).compile()
    nodes = {"sub": inner} | ({"h": returns(None)} if "on_error" in handling else {})
    options = {"sub": {"retry": Retry(2, initial=0), **handling}}
    app = build("S>sub", schema=Account, nodes=nodes, options=options).compile(store=store)
    await app.run({}, run_id="r")
    for run in (await app.get("r"), await store.get("r")):
        shown = str(run.redactor.value(run.record()))
        assert shown.count("ConnectionError: [secret]") == 3
        assert "new-pin" not in shown


@dataclasses.dataclass(slots=True)
class AsClass:
    amount: int = 1
    urgent: bool = False
    other: int = 0


class AsModel(pydantic.BaseModel):
    amount: int = 1
    urgent: bool = False
    other: int = 0


@pytest.mark.parametrize("schema", [dict, AsClass, AsModel])
async def test_a_stored_route_has_the_fields_that_it_was_chosen_on(schema, store):
    def route(state):
        read = state.get if schema is dict else lambda name: getattr(state, name)
        return "b" if read("amount") > 9 or read("urgent") else "__end__"

    nodes = {"a": returns(None), "b": returns(None)}
    await (
        build("S>a a?b,E", {"a": route}, schema=schema, nodes=nodes).compile(store=store).run({"amount": 5}, run_id="r")
    )
    assert (await store.get("r")).steps[0].chosen_on == ["amount", "urgent"]
