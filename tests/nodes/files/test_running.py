import asyncio
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from fanin import END, BadAnswer, BadInput, Command, MemoryStore, RunFailed, Send
from fanin.nodes import BudgetExceeded, ConditionError, MCPServer, Model, ModelError, check
from kit.models import calls, says
from kit.runs import failure

SMALLEST = {
    "start": "classify",
    "nodes": {
        "classify": {
            "type": "task",
            "prompt": "Classify the ticket.",
            "output_fields": ["amount", "urgency"],
            "retry": {"max_attempts": 2},
        },
        "risk": {
            "type": "decision",
            "condition": "amount > 10000 or urgency == 'high'",
            "true_next": "manager",
            "false_next": "reply",
        },
        "manager": {"type": "human", "assignee": "manager", "timeout_seconds": 3600, "next": "reply"},
        "reply": {"type": "task", "prompt": "Reply.", "output_fields": {"answer": "string"}},
    },
    "end": ["reply"],
}


@pytest.fixture(autouse=True)
def model_name(llm, monkeypatch):
    monkeypatch.setenv("FANIN_MODEL", "m")


def asked_for(request):
    return request["response_format"]["json_schema"]["schema"]["properties"]


async def test_the_smallest_form_runs_and_untyped_outputs_take_their_types_from_conditions(folder, llm):
    llm.will(says({"amount": "a lot", "urgency": "low"}), says({"amount": 20000, "urgency": "low"}))
    llm.will(says({"answer": "Done."}))
    app = folder.load(json.dumps(SMALLEST), "g.json").compile(store=MemoryStore())
    run = await app.run({"anything": "{{ amount }} ${amount} {amount}"})
    assert (run.status, run.questions[0].assignee) == ("paused", "manager")
    assert {name: field["type"] for name, field in asked_for(llm.requests[0]).items()} == {
        "amount": "number",
        "urgency": "string",
    }
    assert '"high"' in llm.requests[0]["messages"][0]["content"]

    run = await app.resume(run.id, answer="fine")
    assert (run.path, run.state["manager"]) == (["classify", "risk", "manager", "reply"], "fine")
    assert "{{ amount }} ${amount} {amount}" in llm.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("condition", "right", "wrong"),
    [
        ("not x", False, "no"),
        ("x in ['a', 'b']", "c", 1),
        ("1 < x - 1 < 5", 3, "a"),
        ("x == known", 1, "a"),
        ("x != null and x > 1", None, "a"),
        ("exists(x) and x > 1", None, "a"),
        ("'vip' in x", ["new"], [1]),
        ("x.amount > 1", {"amount": 2}, {"sum": 2}),
    ],
)
async def test_an_answer_that_a_condition_could_not_read_is_asked_for_again(folder, llm, condition, right, wrong):
    llm.will(says({"x": wrong}), says({"x": right}))
    graph = folder.load(f"""
        state: {{known: integer}}
        start: a
        nodes:
          a: {{type: task, prompt: Read it., output_fields: [x], retry: {{initial: 0}}}}
          b: {{type: decision, condition: "{condition}", true_next: END, false_next: END}}
    """)
    assert (await graph.compile().run({"known": 1})).state["x"] == right


async def test_an_output_under_a_namespace_gets_its_type_and_literals_too(folder, llm):
    llm.will(says({"x": "low"}))
    graph = folder.load("""
        start: a
        nodes:
          a: {type: task, prompt: Read it., output_fields: [x], namespace: n}
          b: {type: decision, condition: n.x == 'high', true_next: END, false_next: END}
    """)
    await graph.compile().run({})
    assert asked_for(llm.requests[0])["x"]["type"] == "string"
    assert 'compare "x" with "high"' in llm.requests[0]["messages"][0]["content"]


async def test_a_parents_condition_types_a_subgraphs_output(folder, llm):
    folder.write("start: a\nnodes: {a: {type: task, prompt: Read it., output_fields: [x]}}\nend: [a]", "sub/inner.yml")
    llm.will(says({"x": 2}))
    graph = folder.load("""
        start: a
        nodes:
          a: {type: graph, file: sub/inner.yml, next: {condition: x > 1, true_next: END, false_next: END}}
    """)
    await graph.compile().run({})
    assert asked_for(llm.requests[0])["x"]["type"] == "number"


async def test_a_typed_state_gets_the_fields_that_ready_made_nodes_write(folder):
    functions = {
        "send": lambda arguments, key: f"{key} {arguments['n']}",
        "size": lambda text: len(text),
        "ready": check(format={"always": lambda state: True}),
    }
    graph = folder.load(
        """
        state: {text: string}
        start: mask
        nodes:
          mask: {type: filter, fields: [text], phrases: [lawyer]}
          measure: {type: tool, function: size, output: size}
          again: {type: function, function: ready, namespace: first}
          verify: {type: check, format: {short: size < 100}, risk: {legal: filter_flags}}
          approve: {type: human, next: {condition: approve and needs_human, true_next: pay, false_next: END}}
          pay:
            type: write
            submit: send
            lookup: null
            key: {value: "'k' + text(size)"}
            arguments: {n: size}
            otherwise: END
        end: [pay]
        """,
        functions=functions,
    )
    app = graph.compile(store=MemoryStore())
    with pytest.raises(BadInput):
        await app.run({"txt": ""})
    run = await app.run({"text": "lawyer"})
    with pytest.raises(BadAnswer):
        await app.resume(run.id, answer="yes")
    state = (await app.resume(run.id, answer=True)).state
    assert (state["risk_flags"], state["external_operation_id"], state["first"]["verified"]) == (
        ["legal"],
        "k6 6",
        True,
    )


async def test_branches_join_and_items_merge_through_reducers(folder):
    folder.write(
        """
        state: {n: integer, log: {type: list, reducer: append}}
        start: a
        nodes: {a: {type: tool, function: note, arguments: {what: {value: n * 10}}}}
        end: [a]
        """,
        "inner.yaml",
    )
    graph = folder.load(
        """
        state:
          numbers: list[integer]
          log: {type: "list[integer | string]", reducer: append}
          best: {type: integer, reducer: larger}
        start: [plain, nested, scores]
        nodes:
          plain: {type: tool, function: note, each: numbers, arguments: {what: {value: item + 1}}}
          nested: {type: graph, file: inner.yaml, each: numbers, as: n}
          scores: {type: function, function: score, each: {value: "[5, 9, 7]"}, next: both}
          both: {type: tool, function: note, arguments: {what: {value: "'joined'"}}, needs: [plain, nested, scores]}
        end: [both]
        """,
        functions={"note": lambda what: {"log": [what]}, "score": lambda state, n: {"best": n}, "larger": max},
    )
    run = await graph.compile().run({"numbers": [1, 2]})
    assert run.state == {"numbers": [1, 2], "log": [2, 3, 10, 20, "joined"], "best": 9}


async def test_routes_choose_by_value_by_function_and_by_command(folder):
    graph = folder.load(
        """
        state: {kind: any, seen: {type: list, reducer: add}}
        start: {value: kind, cases: {many: spread, one: [jump]}}
        nodes:
          spread: {type: function, function: nothing, next: {function: sends, targets: [see]}}
          jump: {type: function, function: jump, destinations: {out: END}}
          see: {type: function, function: see}
        end: [see]
        """,
        functions={
            "sends": lambda state: [Send("see", 1), Send("see", 2)],
            "see": lambda n: {"seen": [n]},
            "jump": lambda state: Command(goto="out"),
        },
    )
    app = graph.compile()
    assert (await app.run({"kind": "many"})).state["seen"] == [1, 2]
    assert (await app.run({"kind": "one"})).steps[0].next == [END]
    for kind, why in (("other", "Add a default"), (1, "its cases are text")):
        with pytest.raises(RunFailed, match=why):
            await app.run({"kind": kind})


async def test_failures_follow_the_files_options(folder):
    class Broken(Exception):
        pass

    async def fail(state):
        raise Broken

    async def hang(state):
        await asyncio.Event().wait()

    graph = folder.load(
        """
        retry: {max_attempts: 2, initial: 0, on: Broken}
        start: a
        nodes:
          a: {type: function, function: fail, fallback: {a: 1}}
          b: {type: function, function: fail, retry: {max_attempts: 4, on: [Broken], max_wait: 0},
              fallback: {function: why}}
          c: {type: function, function: fail, retry: null, on_error: {Broken: d}, next: END}
          d: {type: function, function: hang, timeout: 0.01, on_error: {TimeoutError: e}, next: END}
          e: {type: decision, condition: absent, true_next: END, false_next: END, on_error: {ConditionError: f}}
          f: {type: function, function: nothing, max_visits: 2.0, next: f, on_error: g}
          g: {type: function, function: nothing, stall: {score: a, laps: 2}, next: g, on_error: {Stalled: END}}
        """,
        functions={"fail": fail, "hang": hang, "Broken": Broken, "why": lambda state, error: {"b": repr(error)}},
    )
    run = await graph.compile().run({})
    assert (run.state, "".join(run.path)) == ({"a": 1, "b": "Broken()"}, "abcdefffgggg")
    assert [step.attempts for step in run.steps[:3]] == [2, 4, 1]


async def test_a_named_limit_is_shared_and_a_join_may_wait_for_the_first(folder):
    running = []

    async def work(state):
        running.append(1)
        await asyncio.sleep(0)
        assert running.pop() and not running

    async def hang(state):
        await asyncio.Event().wait()

    graph = folder.load(
        """
        limits: {api: {concurrency: 1}}
        start: [a, b]
        nodes:
          a: {type: function, function: work, limit: api, next: fork}
          b: {type: function, function: work, limit: api, next: fork}
          fork: {type: function, function: nothing, next: [slow, quick]}
          slow: {type: function, function: hang, next: first}
          quick: {type: function, function: nothing, next: first}
          first: {type: function, function: nothing, wait: {first: 1}}
        end: [first]
        """,
        functions={"work": work, "hang": hang},
    )
    assert (await graph.compile().run({})).path == ["a", "b", "fork", "quick", "first"]


@dataclass
class Counter:
    count: int = 0


LOOP = """
    start: lap
    nodes:
      lap: {type: function, function: count}
      more: {type: decision, condition: count < 3, true_next: lap, false_next: END}
"""


async def test_a_class_may_be_the_state(folder):
    functions = {"Counter": Counter, "count": lambda state: {"count": state.count + 1}}
    run = await folder.load(LOOP + "    state: Counter", functions=functions).compile().run({})
    assert (run.state, run.path) == (Counter(3), ["lap", "more"] * 3)


async def test_a_decision_that_has_no_answer_fails_the_run_at_its_node(folder):
    with pytest.raises(RunFailed) as caught:
        await folder.load(LOOP, functions={"count": lambda state: {"count": "1"}}).compile().run({})
    assert (caught.value.node, type(caught.value.__cause__)) == ("more", ConditionError)


async def test_an_agent_a_review_and_a_tool_use_the_servers_and_models_that_were_handed_over(folder, llm):
    def double(n: int) -> int:
        return 2 * n

    llm.will(calls(("twice", {"n": 2}), ("add", {"a": 5})), says({"a": 10}), says({"objections": ["Too high."]}))
    text = """
        models: {cheap: {name: small, options: {temperature: 0}}, careful: {name: overruled}}
        start: act
        nodes:
          act: {type: agent, prompt: Add., model: cheap, tools: [twice, {server: s, tool: add}],
                output_fields: {a: int}}
          more: {type: tool, server: s, tool: add, output: sum}
          verify: {type: check, facts: {right: sum == 11}, review: {prompt: Object., model: careful}}
        end: [verify]
    """
    async with MCPServer([sys.executable, Path(__file__).parents[2] / "kit/mcp_server.py", folder.path]) as server:
        graph = folder.load(text, functions={"twice": double}, servers={"s": server}, models={"careful": Model("big")})
        run = await graph.compile().run({})
    assert (llm.shown(1), run.state["verification_errors"]) == (["4", "6"], ["review: Too high."])
    assert [(sent["model"], sent.get("temperature")) for sent in llm.requests[1:]] == [("small", 0), ("big", None)]


async def test_integers_stay_integers(folder, llm):
    big = 12345678901234567
    answer = {"x": big, "y": big, "deep": [{"n": big}, {"n": 2.0}], "total": big}
    llm.will(says(answer))
    app = folder.load(f"""
        state: {{total: {{type: number, reducer: add}}}}
        start: a
        nodes:
          a: {{type: task, prompt: p,
              output_fields: [x, {{name: y, type: number}}, {{deep: "list[dict[str, number]]"}}, total]}}
          b: {{type: decision, condition: x == {big}, true_next: c, false_next: END}}
          c: {{type: human, answer_type: number, next: END}}
    """).compile(store=MemoryStore())
    run = await app.resume((await app.run({})).id, answer=big)
    assert json.dumps(run.state, sort_keys=True) == json.dumps(answer | {"c": big}, sort_keys=True)


async def test_fields_may_be_called_name_and_type(folder, llm):
    llm.will(says({"name": "a", "type": "b"}))
    text = "start: a\nnodes: {a: {type: task, prompt: p, output_fields: [{name: string, type: string}]}}\nend: [a]"
    assert (await folder.load(text).compile().run({})).state == {"name": "a", "type": "b"}


async def test_a_task_whose_reads_are_all_absent_sends_nothing(folder, llm):
    graph = folder.load("start: a\nnodes: {a: {type: task, prompt: p, output_fields: [r], reads: [txt]}}\nend: [a]")
    await failure(graph.compile(), ModelError, {"text": "a"})
    assert not llm.requests


TWO_TASKS = """
start: a
nodes:
  a: &a {type: task, prompt: p, output_fields: [r], %s}
  b: *a
end: [b]
"""
HOLDER = "start: s\nnodes: {s: {type: graph, file: inner.yaml}}\nend: [s]\n"


@pytest.mark.parametrize(
    ("outer", "inner", "keys", "sent"),
    [
        ("{default: {name: big, token_budget: 5}}", "{}", "limit: api", "big"),
        ("{default: {name: big, token_budget: 5}}", "{default: {name: own}}", "", "big"),
        ("{default: {name: big}}", "{default: {token_budget: 5}}", "", "big"),
        ("{default: {token_budget: 5}}", "{}", "model: gpt-x", "gpt-x"),
        ("{default: {token_budget: 5}}", "{cheap: {name: small}}", "model: cheap", "small"),
    ],
)
async def test_a_files_budget_holds_in_its_subgraphs_and_for_any_model(folder, llm, outer, inner, keys, sent):
    llm.will(says({"r": 1}))
    folder.write(TWO_TASKS % keys + f"models: {inner}", "inner.yaml")
    graph = folder.load(HOLDER + f"models: {outer}\nlimits: {{api: {{concurrency: 1}}}}")
    await failure(graph.compile(), BudgetExceeded)
    assert [request["model"] for request in llm.requests] == [sent]


async def test_a_file_with_two_parents_has_the_models_of_each(folder, llm):
    llm.will(*[says({"r": 1})] * 4)
    folder.write(TWO_TASKS % "", "inner.yaml")
    for name in "xy":
        folder.write(HOLDER + f"models: {{default: {{name: {name}}}}}", f"{name}.yaml")
    graph = folder.load("start: x\nnodes: {x: {type: graph, file: x.yaml}, y: {type: graph, file: y.yaml}}\nend: [y]")
    await graph.compile().run({})
    assert [request["model"] for request in llm.requests] == list("xxyy")
