import collections
import copy
import dataclasses
import heapq
import json
import operator
import pickle
import random
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, NotRequired, TypedDict, TypeVar, get_origin

import pydantic
import pytest

from fanin import (
    END,
    BadInput,
    BadWrite,
    ChangedInPlace,
    Conflict,
    GraphError,
    MergeError,
    Overwrite,
    Retry,
    append,
    fitting,
    last,
    merge,
    once,
)
from fanin.frozen import freeze
from kit.graphs import build, logs
from kit.runs import failure, returns, statuses, turns


class AsTypedDict(TypedDict, total=False):
    log: Annotated[list[str], append]
    flag: bool
    kind: Literal["a", "b"]
    notes: dict[str, list[int]]


@dataclasses.dataclass
class AsDataclass:
    log: Annotated[list[str], append]
    flag: bool = False
    kind: Literal["a", "b"] = "a"
    notes: dict[str, list[int]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(slots=True, frozen=True)
class AsSlots:
    log: Annotated[list[str], append]
    flag: bool = False
    kind: Literal["a", "b"] = "a"
    notes: dict[str, list[int]] = dataclasses.field(default_factory=dict)


class AsModel(pydantic.BaseModel):
    log: Annotated[list[str], append]
    flag: bool = False
    kind: Literal["a", "b"] = "a"
    notes: dict[str, list[int]] = {}


CLASSES = [AsDataclass, AsSlots, AsModel]
typed = pytest.mark.parametrize("schema", [AsTypedDict, *CLASSES])
every_schema = pytest.mark.parametrize("schema", [AsTypedDict, *CLASSES, dict])


def read(state, name):
    return state[name] if isinstance(state, dict) else getattr(state, name)


def one_field(hint):
    return TypedDict("State", {"x": hint}, total=False)


def writers(hint, text, **writes):
    nodes = {name: returns({"x": write}) for name, write in writes.items()}
    return build(text, schema=one_field(hint), nodes=nodes).compile()


@typed
async def test_a_branch_sees_only_the_steps_that_led_to_it(schema, store):
    async def late(state):
        await turns()
        return {"log": [f"b saw {read(state, 'log')}"], "flag": True}

    app = build("S>a,b a>j b>j", schema=schema, nodes={"b": late}).compile(store=store)
    run = await app.run({"log": ["in"]})
    assert read(run.state, "log") == ["in", "a", "b saw ['in']", "j"]
    assert type(run.state) is (dict if schema is AsTypedDict else schema)
    assert (await app.get(run.id)).state == run.state == await app.state_at(run.id, "j#1")


@typed
@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ({"flga": True}, "Did you mean 'flag'?"),
        ({"flag": "yes"}, "'flag'"),
        ({"flag": 1}, "'flag'"),
        ({"kind": "c"}, "'kind'"),
        ({"log": "text"}, "'log'"),
        ({"log": [1]}, "'log'"),
        ({"notes": {"a": ["1"]}}, "'notes'"),
        (["log"], "returned a list"),
    ],
)
async def test_a_bad_write_fails_the_step_and_nothing_hides_it(schema, writes, expected):
    options = {"a": {"fallback": {}, "on_error": "b", "retry": Retry(on=Exception)}}
    error = await failure(
        build("S>a a>b", schema=schema, nodes={"a": returns(writes)}, options=options).compile(), BadWrite
    )
    assert str(error.__cause__).startswith("'a' ")
    assert expected in str(error)
    assert [(step.id, step.attempts, step.writes) for step in error.run.steps] == [("a#1", 1, {})]


@typed
@pytest.mark.parametrize("given", [{"flga": True}, {"kind": "c"}, {"log": "text"}, "text", None])
async def test_a_bad_input_is_refused(schema, given):
    with pytest.raises(BadInput, match="The input"):
        await build("S>a", schema=schema).compile().run(given)


class Tree(TypedDict):
    name: str
    children: NotRequired[list["Tree"]]  # noqa: UP037 (users still write this)


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (int, 3, True),
        (float, 3, "3"),
        (str | None, None, 3),
        (Literal[1], 1, True),
        (tuple[int, str], (1, "a"), (1, 2)),
        (tuple[int, ...], (1, 2), [1, 2]),
        (set[int], {1}, {"1"}),
        (Sequence[str], ("a",), "a"),
        (dict[str, Any], {"a": object}, {1: 1}),
        (Tree, {"name": "a", "children": [{"name": "b"}]}, {"name": "a", "children": [{}]}),
        (list[AsSlots], [AsSlots([])], [{"log": []}]),
    ],
)
async def test_a_write_must_fit_its_annotation(hint, good, bad):
    assert (await writers(hint, "S>a", a=good).run({})).state == {"x": good}
    await failure(writers(hint, "S>a", a=bad), BadWrite)


@every_schema
@pytest.mark.parametrize(
    "change",
    [
        lambda state: read(state, "notes")["a"].append(2),
        lambda state: read(state, "notes").update(b=[]),
        lambda state: operator.iadd(read(state, "notes")["a"], [2]),
        lambda state: state.__setitem__("notes", {}) if isinstance(state, dict) else setattr(state, "notes", {}),
    ],
)
@pytest.mark.parametrize("where", ["node", "router"])
async def test_state_cannot_be_changed_in_place(schema, change, where, store):
    given = {"notes": {"a": [1]}}
    nodes = {"a": change if where == "node" else returns(None)}
    app = build("S>a a?E", {"a": change}, schema=schema, nodes=nodes, options={"a": {"fallback": {}}}).compile(
        store=store
    )
    error = await failure(app, ChangedInPlace, given, run_id="r")
    assert "'a' tried to change" in str(error)
    assert "as a write" in str(error)
    assert given["notes"] == read(error.run.state, "notes") == read((await app.get("r")).state, "notes") == {"a": [1]}


@every_schema
async def test_frozen_values_act_as_ordinary_ones_and_thaw_when_copied(schema):
    def node(state):
        notes = read(state, "notes")
        assert isinstance(state, dict if schema is AsTypedDict else schema)
        assert isinstance(notes["a"], list)
        assert json.dumps(notes) == '{"a": [1]}'
        assert repr(notes) == "{'a': [1]}"
        for shallow in (notes.copy(), copy.copy(notes), dict(notes), notes | {}):
            shallow["b"] = [2]
        for deep in (copy.deepcopy(state), pickle.loads(pickle.dumps(state))):
            assert deep == state
            read(deep, "notes")["a"].append(2)
        return {"notes": {"a": [*notes["a"], 3]}}

    run = await build("S>a", schema=schema, nodes={"a": node}).compile().run({"notes": {"a": [1]}})
    read(run.state, "notes")["a"].append(4)
    assert read(run.state, "notes") == {"a": [1, 3, 4]}
    assert run.steps[0].writes == {"notes": {"a": [1, 3]}}


async def test_a_value_that_its_writer_changes_later_stays_as_written():
    kept = [1]
    nodes = {"a": returns({"x": kept}), "b": lambda state: kept.append(2)}
    assert (await build("S>a a>b", schema=dict, nodes=nodes).compile().run({})).state == {"x": [1]}


@dataclasses.dataclass
class Message:
    calls: list[str]

    @cached_property
    def size(self):
        return len(self.calls)


async def test_a_change_to_an_object_in_the_state_fails_the_run_naming_the_field():
    def app(node):
        return build("S>a", schema=dict, nodes={"a": node}).compile()

    error = await failure(
        app(lambda state: state["chat"][0].calls.append("x")), ChangedInPlace, {"chat": [Message([])]}
    )
    assert "Message of 'chat'" in str(error)
    assert (await app(lambda state: {"n": state["chat"][0].size}).run({"chat": [Message([])]})).state["n"] == 0


async def test_a_value_that_contains_itself_is_refused():
    value = []
    value.append(value)
    assert "contains itself" in str(await failure(writers(Any, "S>a", a=value), BadWrite))


@pytest.mark.parametrize("text", ["S>a,b a>j b>j", "S>a,p p>p2 p2>b a>j b>j", "S>a,b"])
async def test_parallel_steps_that_set_one_field_conflict(text, store):
    nodes = {"a": returns({"title": "x"}), "b": returns({"title": "x"})}
    app = build(text, nodes=nodes).compile(store=store)
    error = await failure(app, Conflict, run_id="r")
    assert "'a#1' and 'b#1' ran in parallel and both set 'title'. Give 'title' a reducer" in str(error)
    stored = await app.get("r")
    assert stored.status == "failed"
    assert statuses(stored)["a#1"] == statuses(stored)["b#1"] == "done"


async def test_a_failed_merge_passes_by_fallbacks_and_error_edges():
    nodes = {"a": returns({"title": "x"}), "b": returns({"title": "y"}), "h": logs("h")}
    await failure(
        build("S>a,b a>j b>j", nodes=nodes, options={"j": {"fallback": {}, "on_error": "h"}}).compile(), Conflict
    )


async def test_steps_in_sequence_do_not_conflict_at_a_later_join():
    nodes = {"a": returns({"title": "first"}), "c": returns({"title": "second"})}
    run = await build("S>a,x a>b,c b>j c>j x>j", nodes=nodes).compile().run({"title": "input"})
    assert run.state["title"] == "second"


@pytest.mark.parametrize(
    ("hint", "a", "b", "expected"),
    [
        (Annotated[list[int], append], [1], [2], [1, 2]),
        (Annotated[list[int] | None, operator.add], [1], None, [1]),
        (Annotated[list[int], operator.add] | None, [1], [2], [1, 2]),
        (NotRequired[Annotated[int, operator.add]], 1, 2, 3),
        (Annotated[str, operator.add], "a", "b", "ab"),
        (Annotated[tuple[int, ...], operator.add], (1,), (2,), (1, 2)),
        (Annotated[dict[str, int], merge], {"a": 1, "b": 1}, {"b": 2}, {"a": 1, "b": 2}),
        (Annotated[dict[str, int], operator.or_], {"a": 1}, {"b": 2}, {"a": 1, "b": 2}),
        (Annotated[set[int], operator.or_], {1}, {2}, {1, 2}),
        (Annotated[bool, operator.or_], True, False, True),
        (Annotated[int, last], 2, 1, 1),
        (Annotated[int, min], 5, 3, 3),
        (Annotated[int, max], -5, -3, -3),
        (Annotated[list[int], lambda old, new: old.append(new) or old], 1, 2, [1, 2]),
        (Annotated[int, lambda old, new: old + len(new)], "ab", "c", 3),
        (Annotated[list[int], append], Overwrite([1]), [2], [1, 2]),
    ],
)
async def test_reducers_merge_parallel_writes_in_node_order(hint, a, b, expected):
    state = (await writers(hint, "S>a,b", a=a, b=b).run({})).state
    assert state == {"x": expected}
    assert type(state["x"]) is type(expected)


async def test_what_accumulates_starts_empty():
    class State(TypedDict):
        a: Annotated[list[int], append]
        b: Annotated[dict[str, int], merge]
        c: Annotated[set[int], operator.or_]
        d: Annotated[int, operator.add]
        e: Annotated[int, last]

    run = await build("S>a", schema=State, nodes={"a": returns(None)}).compile().run({})
    assert run.state == {"a": [], "b": {}, "c": set(), "d": 0}


async def test_overwrite_bypasses_the_reducer_but_never_discards_a_parallel_write():
    hint = Annotated[list[int], append]
    assert (await writers(hint, "S>a a>b", a=[1], b=Overwrite([2])).run({})).state == {"x": [2]}
    await failure(writers(hint, "S>a,b", a=[1], b=Overwrite([2])), Conflict)


async def test_once_is_set_once_in_a_run():
    hint = Annotated[str, once]
    assert (await writers(hint, "S>a", a="x").run({})).state == {"x": "x"}
    assert "the input already has" in str(await failure(writers(hint, "S>a", a="y"), BadWrite, {"x": "x"}))
    assert "'a#1' already has" in str(await failure(writers(hint, "S>a a>b", a="x", b="y"), BadWrite))
    await failure(writers(hint, "S>a,b", a="x", b="y"), Conflict)


@pytest.mark.parametrize("text", ["S>a a>b", "S>a,b"])
async def test_a_reducer_that_raises_fails_the_run_and_leaves_it_readable(text):
    error = await failure(writers(Annotated[float, lambda old, new: old + 1 / new], text, a=2, b=0), MergeError)
    assert "The reducer of 'x' raised ZeroDivisionError" in str(error)
    assert "'b#1'" in str(error)
    assert error.run.state == {"x": 0.5}


async def test_merging_n_items_copies_the_list_once_and_stays_on_the_loops_thread():
    lists, threads = set(), set()

    def extend(old, new):
        lists.add(id(old))
        threads.add(threading.get_ident())
        old.extend(new)
        return old

    nodes, options = {"m": lambda state, item: {"x": [item]}}, {"m": {"each": lambda state: range(500)}}
    app = build("S>m", schema=one_field(Annotated[list[int], extend]), nodes=nodes, options=options).compile()
    assert (await app.run({})).state == {"x": list(range(500))}
    assert len(lists) == 1
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize("schema", CLASSES)
async def test_an_instance_can_be_the_input(schema):
    run = await build("S>a", schema=schema).compile().run(schema(log=["in"], flag=True))
    assert run.state == schema(log=["in", "a"], flag=True)


async def test_a_pydantic_schema_validates_input_and_writes_but_not_views():
    calls = []

    class State(pydantic.BaseModel):
        name: str = pydantic.Field(alias="userName")
        low: int = 0
        high: int = pydantic.Field(0, le=10)
        total: Annotated[int, operator.add, pydantic.Field(ge=0)] = 0

        @pydantic.field_validator("name")
        @classmethod
        def tidy(cls, name):
            calls.append(name)
            return name.strip()

        @pydantic.model_validator(mode="after")
        def ordered(self):
            assert self.low <= self.high
            return self

    def app(writes):
        return build("S>a a>b", schema=State, nodes={"a": returns(writes), "b": returns(None)}).compile()

    given = {"userName": " x ", "total": 2}
    run = await app({"name": " y ", "low": 3, "high": 4, "total": -1}).run(given)
    assert (run.state.name, run.state.low, run.state.total, calls) == ("y", 3, 1, [" x ", " y "])
    for writes in ({"high": 11}, {"low": 1}, {"total": -3}):
        await failure(app(writes), BadWrite, given)
    with pytest.raises(BadInput, match="lacks 'name'"):
        await app({}).run({})


@pytest.mark.parametrize("as_dict", [False, True])
async def test_a_model_validates_the_items_that_a_write_adds_and_not_those_that_it_keeps(as_dict):
    item = Annotated[str, pydantic.AfterValidator(lambda text: f"{text}!")]
    schema = pydantic.create_model("State", x=dict[int, item] if as_dict else list[item])

    def app(new):
        nodes = {"a": lambda state: {"x": {**state.x, 1: new} if as_dict else [*state.x, new]}}
        return build("S>a", schema=schema, nodes=nodes).compile()

    given = {"x": {0: "a"} if as_dict else ["a"]}
    assert (await app("b").run(given)).state.x == ({0: "a!", 1: "b!"} if as_dict else ["a!", "b!"])
    assert "wrong value to 'x'" in str(await failure(app(1), BadWrite, given))


async def test_a_models_rule_for_a_whole_list_sees_the_items_that_a_write_keeps():
    schema = pydantic.create_model("State", x=(list[int], pydantic.Field(max_length=2)))
    app = build("S>a", schema=schema, nodes={"a": lambda state: {"x": [*state.x, 3]}}).compile()
    await failure(app, BadWrite, {"x": [1, 2]})


async def test_a_validator_sees_the_new_value_of_a_list_that_the_same_step_edits():
    class State(pydantic.BaseModel):
        x: list[pydantic.OnErrorOmit[int]]
        total: Annotated[int, pydantic.AfterValidator(lambda total, info: sum(info.data["x"]))] = 0

    for added in ([5], ["no number", 5]):
        nodes = {"a": lambda state, added=added: {"x": [*state.x, *added], "total": 0}}
        state = (await build("S>a", schema=State, nodes=nodes).compile().run({"x": [1]})).state
        assert (state.x, state.total) == ([1, 5], 6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("whole", [False, True])
async def test_a_validator_in_the_old_style_sees_the_whole_list(whole):
    class State(pydantic.BaseModel):
        x: list[int]

        @(pydantic.root_validator(skip_on_failure=True) if whole else pydantic.validator("x"))
        def short(cls, value):
            assert len(value["x"] if whole else value) <= 2
            return value

    app = build("S>a", schema=State, nodes={"a": lambda state: {"x": [*state.x, 3]}}).compile()
    await failure(app, BadWrite, {"x": [1, 2]})


async def test_a_list_may_replace_a_value_that_has_no_truth():
    class Array:
        def __bool__(self):
            raise ValueError

    assert (await writers(Any, "S>a", a=[1]).run({"x": Array()})).state == {"x": [1]}


async def test_a_key_that_only_equals_an_old_one_is_checked():
    await failure(writers(dict[int, None], "S>a", a={True: None}), BadWrite, {"x": {1: None}})


async def test_a_post_init_that_tidies_its_fields_changes_no_write():
    @dataclasses.dataclass
    class State:
        x: list[list[int]]

        def __post_init__(self):
            self.x.reverse()
            self.x[0].sort()

    app = build("S>a", schema=State, nodes={"a": returns({"x": [[4, 3], [2, 1]]})}).compile()
    assert (await app.run({"x": [[]]})).state.x == [[4, 3], [2, 1]]


async def test_a_dataclass_validates_and_derives_in_post_init():
    @dataclasses.dataclass
    class State:
        n: int
        double: int = dataclasses.field(init=False)

        def __post_init__(self):
            if self.n < 0:
                raise ValueError("negative")
            self.double = self.n * 2

    def app(writes):
        return build("S>a", schema=State, nodes={"a": returns(writes)}).compile()

    assert (await app(None).run({"n": 2})).state.double == 4
    assert "negative" in str(await failure(app({"n": -1}), BadWrite, {"n": 2}))


async def test_c_code_that_changes_an_empty_list_affects_no_other_run():
    app = build(
        "S>a", nodes={"a": lambda state: heapq.heappush(state["log"], "x") if state["title"] else None}
    ).compile()
    await failure(app, ChangedInPlace, {"title": "push"})
    assert (await app.run({"title": ""})).state["log"] == []


@pytest.mark.parametrize(
    "schema",
    [
        dict,
        one_field(list[int]),
        one_field(Annotated[list[int], append]),
        one_field(Annotated[list[int], lambda old, new: old + new]),
        pydantic.create_model("State", x=list[int]),
    ],
)
@pytest.mark.parametrize("change", [heapq.heappop, heapq.heapify, lambda heap: heapq.heapreplace(heap, 9)])
async def test_a_list_that_heapq_changes_fails_the_run_naming_the_field(schema, change):
    nodes = {"a": lambda state: change(read(state, "x")) and None, "b": returns({"x": [4]})}
    app = build("S>a a>b", schema=schema, nodes=nodes).compile()
    assert "changed a list of 'x'" in str(await failure(app, ChangedInPlace, {"x": [3, 1, 2]}))


async def test_a_value_that_each_lap_wraps_again_ends_in_an_error_about_nesting():
    nodes = {"a": lambda state: {"x": [state["x"]], "laps": state["laps"] + 1}}
    routes = {"a": lambda state: "a" if state["laps"] < 2000 else END}
    app = build("S>a a?a,E", routes, schema=dict, nodes=nodes, options={"a": {"max_visits": 2000}}).compile()
    run = await app.run({"x": [], "laps": 0})
    with pytest.raises(BadWrite, match="nested over 100 deep"):
        run.state  # noqa: B018


async def test_a_frozendict_keeps_its_type_and_what_is_in_it_is_frozen(store):
    schema = one_field(Annotated[frozendict[str, list[int]], operator.or_])
    app = build("S>a", schema=schema, nodes={"a": returns({"x": frozendict(b=[2])})}).compile(store=store)
    run = await app.run({"x": frozendict(a=[1])})
    for value in run.state["x"], (await app.get(run.id)).state["x"]:
        value["a"].append(0)
        assert (type(value), value) == (frozendict, {"a": [1, 0], "b": [2]})

    app = build("S>a", schema=dict, nodes={"a": lambda state: state["x"]["a"].append(2)}).compile()
    assert "'x' in place" in str(await failure(app, ChangedInPlace, {"x": frozendict(a=[1])}))
    app = build("S>a", schema=dict, nodes={"a": lambda state: state["x"].calls["a"].append(2)}).compile()
    await failure(app, ChangedInPlace, {"x": Message(frozendict(a=[1]))})


async def test_an_object_built_from_the_state_is_ordinary():
    nodes = {"a": lambda state: {"message": Message(state["calls"])}}
    run = await build("S>a", schema=dict, nodes=nodes).compile().run({"calls": ["x"]})
    run.state["message"].calls.append("y")
    assert run.state == {"calls": ["x"], "message": Message(["x", "y"])}


async def test_the_parameters_of_a_generic_schema_are_checked():
    item = TypeVar("item")

    class State(TypedDict, Generic[item]):
        x: list[item]

    await failure(build("S>a", schema=State[int], nodes={"a": returns({"x": ["no"]})}).compile(), BadWrite)


class Capped(pydantic.BaseModel):
    log: Annotated[list[str], append, pydantic.Field(max_length=1)]
    name: Annotated[str, once] = ""
    _ready: bool = False

    def model_post_init(self, context):
        self._ready = True


async def test_a_models_rules_hold_for_what_parallel_steps_write_together():
    await failure(build("S>a,b", schema=Capped).compile(), MergeError)
    nodes, options = {"m": lambda state, item: {"log": [item]}}, {"m": {"each": lambda state: ["a", "b"]}}
    await failure(build("S>m", schema=Capped, nodes=nodes, options=options).compile(), BadWrite)


async def test_a_models_private_attributes_work_and_a_default_does_not_use_up_once():
    nodes = {"a": lambda state: {"name": str(state._ready)}}
    assert (await build("S>a", schema=Capped, nodes=nodes).compile().run(Capped(log=[]))).state.name == "True"


async def test_the_items_of_a_step_are_validated_together_once():
    calls = []

    @dataclasses.dataclass
    class State:
        log: Annotated[list[int], append]

        def __post_init__(self):
            calls.append(len(self.log))

    nodes, options = {"m": lambda state, item: {"log": [item]}}, {"m": {"each": lambda state: range(50)}}
    await build("S>m", schema=State, nodes=nodes, options=options).compile().run({})
    assert calls == [0, 50]


async def test_a_validator_that_would_change_a_reduced_field_is_not_ignored():
    class State(pydantic.BaseModel):
        log: Annotated[list[str], append, pydantic.AfterValidator(lambda log: [line.upper() for line in log])]

    assert "a validator would change it" in str(await failure(build("S>a", schema=State).compile(), BadWrite))


@pytest.mark.parametrize(
    ("hint", "given", "extend"),
    [
        (list[list[int]], [[1]], lambda old, part: [*old, part]),
        (dict[str, list[int]], {"a": [1]}, lambda old, part: {**old, "b": part}),
        (Annotated[list[list[int]], lambda old, new: old + new], [[1]], lambda old, part: [part]),
    ],
)
async def test_what_is_added_to_an_old_value_is_checked_and_frozen(hint, given, extend):
    def app(part):
        nodes = {"a": lambda state: {"x": extend(state["x"], part)}, "b": lambda state: part_of(state["x"]).append(3)}
        return build("S>a a>b", schema=one_field(hint), nodes=nodes).compile()

    def part_of(value):
        return value["b" if isinstance(value, dict) else 1]

    await failure(app([2]), ChangedInPlace, {"x": given})
    if get_origin(hint) is not Annotated:
        assert (await failure(app(["2"]), BadWrite, {"x": given})).node == "a"


class Row(TypedDict):
    cells: list[int]
    note: NotRequired[str | None]


class Sheet(TypedDict):
    rows: list[Row] | None
    totals: dict[str, list[int] | list[str]]


def edited(value, rng):
    """A copy with one part replaced, added or removed. It shares all the others."""
    if not isinstance(value, list | dict) or rng.random() < 0.1:
        return rng.choice([1, True, "a", None, [], [1], ["a"], {}, {"cells": [2]}])
    new = value.copy()
    places = list(value if isinstance(value, dict) else range(len(value)))
    if not places or rng.random() < 0.2:
        part = edited(None, rng)
        return [*value, part] if isinstance(value, list) else {**value, rng.choice(["note", "rows", 1]): part}
    place = rng.choice(places)
    if rng.random() < 0.1:
        del new[place]
    else:
        new[place] = edited(value[place], rng)
    return new


def test_an_edit_fits_just_when_the_whole_value_does():
    fits, rng, verdicts = fitting.test_for(Sheet), random.Random(0), collections.Counter()
    sheet = {"rows": [{"cells": [1, 2], "note": None}] * 10, "totals": {"a": [1, 2], "b": ["x", "y"]}}
    for _ in range(300):
        old = freeze(sheet, "sheet", {})
        for _ in range(20):
            new = edited(old, rng)
            verdicts[fits(new)] += 1
            assert fits(new, old) == fits(new), (old, new)
            old = freeze(new, "sheet", {}) if fits(new) else old
    assert min(verdicts[True], verdicts[False]) > 1000


async def test_an_edit_deep_in_a_value_checks_only_what_is_new():
    checks = []

    class Counted(type):
        def __instancecheck__(cls, value):
            checks.append(value)
            return True

    class Cell(metaclass=Counted):
        pass

    class Book(TypedDict):
        sheets: dict[str, list[list[Cell]]] | None

    def add_row(state):
        checks.clear()
        sheets = state["x"]["sheets"]
        return {"x": {"sheets": {**sheets, "a": [*sheets["a"], ["new"]]}}}

    given = {"x": {"sheets": {name: [[row] for row in range(50)] for name in "ab"}}}
    await build("S>a", schema=one_field(Book), nodes={"a": add_row}).compile().run(given)
    assert checks == ["new"]


@dataclasses.dataclass(slots=True)
class Box:
    content: Any


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: Box(Message([])), lambda box: box.content.calls.append("x")),
        (lambda: Box({"a": ([],)}), lambda box: box.content["a"][0].append(1)),
        (lambda: AsModel(log=[]), lambda model: setattr(model, "flag", True)),
        (lambda: collections.defaultdict(list, a=[]), lambda lists: lists["a"].append(1)),
        (lambda: collections.deque([1]), lambda queue: queue.pop()),
        (lambda: bytearray(b"a"), lambda data: data.append(1)),
    ],
)
async def test_a_change_is_caught_in_any_kind_of_object(make, change):
    def app(node):
        return build("S>a", schema=dict, nodes={"a": node}).compile()

    await failure(app(lambda state: change(state["x"]) and None), ChangedInPlace, {"x": make()})
    assert (await app(returns(None)).run({"x": make()})).state == {"x": make()}


def test_an_old_pydantic_is_refused_by_its_version(monkeypatch):
    monkeypatch.setattr("pydantic.VERSION", "2.9.2")
    with pytest.raises(GraphError, match=r"needs pydantic 2\.11 or later, and this is 2\.9\.2"):
        build("S>a", schema=AsModel).compile()
