"""`reads=`, `writes=` and `namespace=`, and the guard on loops that have stalled."""

import dataclasses
from typing import Annotated, TypedDict

import pydantic
import pytest

from fanin import BadInput, BadWrite, Conflict, GraphError, Stall, Stalled, append
from kit.graphs import build, logs
from kit.runs import failure, returns


class Findings(TypedDict):
    score: int
    note: str


class State(TypedDict, total=False):
    text: str
    draft: str
    score: float
    log: Annotated[list[str], append]
    found: Findings
    extra: dict[str, int]


@dataclasses.dataclass
class AsClass:
    text: str = ""
    draft: str = "default"
    found: Findings | None = None


class AsModel(pydantic.BaseModel):
    text: str = ""
    draft: str = "default"
    found: dict[str, int | str] | None = None


def problems(text, routes=None, *, inputs=None, **options):
    try:
        build(text, routes, schema=State, options=options, inputs=inputs).compile()
    except GraphError as error:
        return str(error)
    return ""


async def test_a_node_sees_only_what_it_reads():
    nodes, options = {"a": lambda state: {"log": sorted(state)}}, {"a": {"reads": ["text"]}}
    run = await build("S>a", schema=State, nodes=nodes, options=options).compile().run({"text": "", "draft": ""})
    assert run.state["log"] == ["text"]
    for schema in (AsClass, AsModel):
        app = build("S>a", schema=schema, nodes={"a": lambda state: {"text": state.draft}}, options=options).compile()
        await failure(app, AttributeError)


async def test_a_node_sets_only_what_it_writes():
    app = build("S>a", schema=State, options={"a": {"writes": ["draft"], "fallback": {}}}).compile()
    assert "'a' wrote to 'log', but its writes= allows only 'draft'" in str(await failure(app, BadWrite))


@pytest.mark.parametrize("schema", [State, AsClass, AsModel, dict])
async def test_a_namespace_merges_by_key(schema, store):
    def app(b):
        nodes, options = {"a": returns({"score": 1}), "b": returns(b)}, {name: {"namespace": "found"} for name in "ab"}
        return build("S>a,b", schema=schema, nodes=nodes, options=options).compile(store=store)

    run = await app({"note": "x"}).run({})
    assert run.record()["final_state"]["found"] == {"score": 1, "note": "x"}
    assert (await app({}).get(run.id)).state == run.state
    assert "both set 'score' in 'found'" in str(await failure(app({"score": 2}), Conflict))
    if schema is not dict:
        await failure(app({"note": 1.5}), BadWrite)


async def test_a_subgraphs_namespace_gets_its_own_writes():
    inner = build("S>p p>q").compile()
    app = build("S>sub", schema=dict, nodes={"sub": inner}, options={"sub": {"namespace": "out"}}).compile()
    assert (await app.run({"log": ["in"]})).state == {"log": ["in"], "out": {"log": ["p", "q"]}}


def test_compile_finds_a_read_that_nothing_can_supply():
    reader, writer = {"reads": ["draft"], "writes": []}, {"writes": ["draft"]}
    assert "'a' reads 'draft', which only 'b' writes" in problems("S>a,b", a=reader, b=writer)
    assert "'a' reads 'draft'" in problems("S>a a>b", a=reader, b=writer)
    assert "not in inputs=" in problems("S>a", inputs=["text"], a=reader)
    assert "Did you mean 'draft'" in problems("S>a", a={"reads": ["drat"]})
    assert "holds a dict" in problems("S>a", a={"namespace": "text"})
    assert not problems("S>b b>a", a=reader, b=writer)
    assert not problems("S>a", a=reader)
    assert not problems("S>x x>a a>b", a=reader, b=writer)
    assert not problems("S>a a>b b?a,E", {"b": ["E"]}, a=reader, b=writer)
    assert not problems("S>a a>b", inputs=["draft"], a=reader, b=writer)


async def test_the_input_may_have_only_the_declared_fields():
    with pytest.raises(BadInput, match="'draft'"):
        await build("S>a", schema=State, inputs=["text"]).compile().run({"draft": ""})


def test_compile_finds_two_branches_that_are_sure_to_conflict():
    both = {"a": {"writes": ["draft"]}, "b": {"writes": ["draft"]}}
    assert "'a' and 'b' run in parallel and both write 'draft'" in problems("S>a,x x>b", **both)
    assert "run in parallel" in problems("S>f f>a,b a+b>j j?f,E", {"j": ["E"]}, **both)
    assert not problems("S>a,b a>b", **both)
    assert not problems("S>r r?a,b", {"r": ["a"]}, **both)
    assert not problems("S>a,b", a={"writes": ["log"]}, b={"writes": ["log"]})
    assert not problems(
        "S>a,b", a={"writes": ["score"], "namespace": "found"}, b={"writes": ["score"], "namespace": "extra"}
    )


def scoring(scores, stall, **options):
    nodes = {"review": lambda state: {"score": scores[len(state["log"]) - 1]}}
    if options:
        nodes["give_up"] = logs("give_up")
    graph = build(
        "S>write write>review review?write,E",
        {"review": ["write"]},
        schema=State,
        nodes=nodes,
        options={"write": {"stall": stall, **options}},
    )
    return graph.compile()


@pytest.mark.parametrize(
    ("scores", "score", "laps"),
    [([1, 1, 1], "score", 3), ([1, 0, 2, 2, 1], "score", 5), ([3, 2, 2, 5], lambda state: -state["score"], 4)],
)
async def test_a_loop_leaves_by_its_error_edge_when_its_score_has_stalled(scores, score, laps):
    run = await scoring(scores, Stall(score, laps=2), on_error={Stalled: "give_up"}).run({"score": 99})
    assert run.state["log"] == ["write"] * laps + ["give_up"]


async def test_a_stall_that_nothing_routes_fails_the_run():
    assert "has not improved for 1 laps" in str(await failure(scoring([1, 1], Stall("score", laps=1)), Stalled))
    assert "in no loop" in problems("S>a", a={"stall": Stall("score")})
