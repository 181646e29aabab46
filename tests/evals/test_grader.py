"""What a case can expect and script, and what is said when it fails."""

import asyncio
import contextlib
import dataclasses
import datetime
import itertools
import json
import os

import pytest

from fanin import END, START, BadInput, Limit, NodeSpec, StateGraph
from fanin.evals import Grader, verdict
from fanin.evals.errors import Mismatch
from fanin.nodes import write
from kit.grading import LARGE, PAID, SMALL, Bank, shop
from kit.graphs import build
from kit.models import ModelServer, says
from kit.runs import forever

ONCE = [{"operation": "pay", "idempotent": True}]


async def graded(graph=None, input=SMALL, options=None, **case):
    return await Grader(graph or shop(), make_deps=Bank, **options or {}).grade({"input": input, **case})


def said(result):
    return [str(difference) for difference in result.differences]


def chain(schema=dict, **nodes):
    graph = StateGraph(schema)
    for name, node in nodes.items():
        graph.add_node(name, node)
    for edge in itertools.pairwise([START, *nodes, END]):
        graph.add_edge(*edge)
    return graph


@pytest.mark.parametrize(
    "path",
    [
        PAID,
        ["price", "rules", "stock", "verify", "pay"],
        [START, "price", ["rules", "stock"], "verify", "pay", END],
        {"includes": ["pay", "verify"], "excludes": ["ask"]},
    ],
)
async def test_parallel_branches_fit_in_any_order(path):
    assert said(await graded(expected_path=path)) == []


@pytest.mark.parametrize(
    ("path", "step", "words", "routing"),
    [
        (
            ["price", "stock", "verify", "rules", "pay"],
            "price#1",
            "Expected 'verify', but the run went on to 'rules'",
            (0, 0),
        ),
        ([*PAID[:4], "ask"], "verify#1", "Expected 'ask', but 'verify' chose 'pay', going by 'verified'", (0, 1)),
        (PAID[:4], "verify#1", "Expected the end, but 'verify' chose 'pay'", (0, 1)),
        ([*PAID, "price"], "pay#1", "went no further: it is done", (1, 1)),
        ({"excludes": ["pay"]}, "pay#1", "passed 'pay', and must not", None),
        ({"includes": ["ask"]}, None, "did not pass 'ask'", None),
    ],
)
async def test_a_wrong_path_names_the_step_that_chose_it(path, step, words, routing):
    result = await graded(expected_path=path)
    assert result.first_step == step
    assert words in said(result)[0]
    assert result.shares.get("routing_accuracy") == routing


async def test_the_step_that_waits_may_be_named_or_left_out_but_counts_as_passed():
    for path in (PAID[:4], [*PAID[:4], "ask"], {"includes": ["ask"]}):
        assert (await graded(input=LARGE, expected_path=path, expected_status="paused")).passed
    assert not (await graded(input=LARGE, expected_path={"excludes": ["ask"]})).passed


async def test_a_branch_that_a_router_left_out_is_its_fault():
    graph = StateGraph(dict).add_node("fork", lambda state: None).add_edge(START, "fork")
    for name in "ab":
        graph.add_node(name, lambda state: None).add_edge(name, END)
    graph.add_conditional_edges("fork", lambda state: ["a"], ["a", "b"])
    assert said(await graded(graph, {}, expected_path=["fork", "a", "b"])) == [
        "path at fork#1: Expected 'b', but 'fork' chose 'a'."
    ]


async def test_each_lap_of_a_loop_and_a_router_at_the_start_are_decisions():
    graph = StateGraph(dict).add_node("lap", lambda state: {"n": state["n"] + 1})
    graph.add_conditional_edges(START, lambda state: "lap" if state["n"] < 9 else END, ["lap", END])
    graph.add_conditional_edges("lap", lambda state: "lap" if state["n"] < 3 else END, ["lap", END])
    assert (await graded(graph, {"n": 0}, expected_path=["lap"] * 3)).shares["routing_accuracy"] == (4, 4)
    for laps, step, routing in ((2, "lap#2", (2, 3)), (4, "lap#3", (3, 4)), (0, "__start__#1", (0, 1))):
        result = await graded(graph, {"n": 0}, expected_path=["lap"] * laps)
        assert (result.first_step, result.shares["routing_accuracy"]) == (step, routing)


async def test_the_first_step_that_differs_is_the_one_that_wrote_the_wrong_value():
    graph = chain(a=lambda state: {"x": 1}, b=lambda state: {"y": 1}, c=lambda state: None)
    result = await graded(graph, {}, expected_path=["a", "b"], expected_state={"y": 2, "x": 2})
    assert [difference.step for difference in result.differences] == ["a#1", "b#1", "b#1"]


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        ("flag", True, 1),
        ("sum", 0.3, 0.31),
        ("order.items.1", "b", "a"),
        ("order", {"items": ["a", "b"]}, {}),
        ("absent", {"$missing": True}, None),
        ("order.itmes", {"$missing": True}, None),
        ("order.items.2", {"$missing": True}, {"$missing": False}),
        ("nothing", None, {"$missing": True}),
        ("text", {"$contains": "ell"}, {"$contains": "x"}),
        ("order.items", {"$contains": "a"}, {"$contains": "ab"}),
        ("order.items", {"$matches": "^b"}, {"$matches": "^c"}),
        ("sum", {"$min": 0.2, "$max": 0.4}, {"$min": 0.2, "$max": 0.25}),
        ("query", {"$equals": {"$gt": 1}}, {"$equals": {"$gt": 2}}),
    ],
)
async def test_expected_values(key, right, wrong):
    state = {"flag": True, "sum": 0.1 + 0.2, "order": {"items": ["a", "b"]}, "text": "hello", "query": {"$gt": 1}}
    graph = chain(only=lambda _: {**state, "nothing": None})
    assert (await graded(graph, {}, expected_state={key: right})).passed
    assert not (await graded(graph, {}, expected_state={key: wrong})).passed


async def test_a_field_that_was_never_set_is_null_but_has_no_parts():
    assert said(await graded(expected_state={"ask": None, "ask.why": None})) == [
        "state: Expected ask.why to be null, but it is missing."
    ]


async def test_json_becomes_the_classes_of_the_schema():
    @dataclasses.dataclass
    class Trip:
        day: datetime.date
        weekday: int = 0

    graph = chain(Trip, only=lambda trip: {"weekday": trip.day.isoweekday()})
    assert (await graded(graph, {"day": "2026-01-02"}, expected_state={"weekday": 5, "day": "2026-01-02"})).passed


async def test_writes_are_only_recorded_unless_asked_and_the_second_submit_never_sends():
    for send, paid in ((False, 0), (True, 1)):
        bank, numbers = Bank(), itertools.count()
        graph = shop(key=lambda sale, numbers=numbers: f"pay-{next(numbers)}")
        grader = Grader(graph, make_deps=lambda bank=bank: bank, send_writes=send)
        result = await grader.grade({"input": SMALL, "expected_writes": ONCE})
        assert result.writes == [{"operation": "pay", "key": "pay-0", "arguments": SMALL}]
        assert said(result) == [
            "writes at pay#1: 'pay' was written again, under another key, when the input was submitted again."
        ]
        assert (len(bank.paid), bank.looked_up) == (paid, ["O-1"])


@pytest.mark.parametrize(
    ("writes", "words"),
    [
        ([], "'pay' was written, which is not expected"),
        (ONCE * 2, "'pay' was not written"),
        (
            [{"operation": "pay", "arguments": {"amount": 41}}],
            """with {"amount": 41}, not {"order": "O-1", "amount": 40}""",
        ),
    ],
)
async def test_wrong_writes(writes, words):
    [message] = said(await graded(expected_writes=writes))
    assert words in message


@pytest.mark.parametrize(
    ("faults", "status", "made"),
    [
        ([{"kind": "timeout"}], "unknown", 0),
        ([{"kind": "error", "error": "Rejected"}], "failed", 0),
        ([{"kind": "crash"}], "unknown", 0),
        ([{"kind": "timeout_after_write"}], "confirmed", 1),
        ([{"kind": "crash_after_write"}], "confirmed", 1),
        ([{"kind": "crash_after_write"}, {"kind": "lookup_error"}], "unknown", 1),
    ],
)
async def test_faults_of_a_write(faults, status, made, no_task_left):
    result = await graded(
        faults=[{"node": "pay", **fault} for fault in faults], expected_state={"write_status": status}
    )
    assert (said(result), len(result.writes), result.shares["recovery_success_rate"]) == ([], made, (1, 1))
    no_task_left()


async def test_a_crash_shows_a_key_that_changes_and_a_service_that_ignores_repeats_makes_no_duplicate():
    crash, numbers = [{"node": "pay", "kind": "crash_after_write"}], itertools.count()
    result = await graded(shop(key=lambda sale: f"pay-{next(numbers)}"), faults=crash)
    assert (result.shares["duplicate_write_rate"], result.shares["recovery_success_rate"]) == ((1, 2), (0, 1))
    result = await graded(
        shop(lookup=None, idempotent=True), faults=crash, expected_state={"write_status": "confirmed"}
    )
    assert (said(result), result.shares["duplicate_write_rate"]) == ([], (0, 1))


async def test_a_write_that_repeats_an_earlier_input_is_a_duplicate():
    numbers = itertools.count()
    case = {"earlier_inputs": [SMALL], "expected_writes": []}
    assert (await graded(**case)).shares["duplicate_write_rate"] == (0, 1)
    assert (await graded(shop(key=lambda sale: f"k{next(numbers)}"), **case)).shares["duplicate_write_rate"] == (1, 2)


async def test_faults_meet_the_retries_and_error_edges_with_no_wait():
    assert (await graded(faults=[{"node": "stock", "kind": "timeout"}], expected_path=PAID)).passed
    result = await graded(faults=[{"node": "stock", "kind": "error", "times": "always"}], expected_path=PAID)
    assert "went on to 'ask'" in said(result)[0]
    bug = [{"node": "stock", "kind": "error", "error": "KeyError"}]
    assert said(await graded(faults=bug))[0].startswith("status at stock#1: The run failed: KeyError")
    assert (await graded(faults=bug, expected_status="failed")).passed


async def test_a_crash_runs_its_step_again_and_no_other():
    calls = []
    graph = chain(a=lambda state: calls.append("a"), b=lambda state: calls.append("b"))
    assert (await graded(graph, {}, faults=[{"node": "b", "kind": "crash", "times": 2}])).passed
    assert calls == ["a", "b", "b", "b"]


async def test_a_node_makes_no_call_and_no_write_after_a_crash():
    tidied = []

    async def careful(state, ctx):
        try:
            await ctx.hooks.outside(ctx, "submit", "hold", f"K{len(tidied)}", {}, None)
        except asyncio.CancelledError:
            with contextlib.suppress(asyncio.CancelledError):
                await ctx.hooks.outside(ctx, "submit", "release", "R", {}, None)
            await ctx.call("release", tidied.append, "released")
            raise

    faults = [{"node": "hold", "kind": "crash_after_write"}]
    result = await graded(chain(hold=NodeSpec(careful, outside=True)), {}, faults=faults)
    assert (tidied, [write["operation"] for write in result.writes]) == ([], ["hold", "hold"])


async def test_many_writes_are_paired_with_few_comparisons_and_a_loose_expectation_gives_way(monkeypatch):
    async def mail(state, ctx):
        for number in range(200):
            await ctx.hooks.outside(ctx, "submit", "mail", f"K{number}", {"to": number}, None)

    compared, fits = [], verdict._fits
    monkeypatch.setattr(verdict, "_fits", lambda *pair: compared.append(pair) or fits(*pair))
    writes = [{"operation": "mail"}] * 199 + [{"operation": "mail", "arguments": {"to": 0}}]
    assert (await graded(chain(mail=NodeSpec(mail, outside=True)), {}, expected_writes=writes)).passed
    assert len(compared) < 1000


async def test_scripted_answers_results_and_expiry():
    assert (await graded(input=LARGE, answers={"ask": [True]}, expected_writes=ONCE)).passed
    expired = await graded(input=LARGE, faults=[{"node": "ask", "kind": "no_answer"}], expected_state={"ask": False})
    assert (said(expired), expired.status, expired.shares["human_escalation_rate"]) == ([], "done", (1, 1))
    assert (await graded(node_results={"verify": {"verified": False}}, expected_status="paused")).passed
    results = [{"node": "stock", "tool": "stock", "result": "none left"}]
    assert (await graded(tool_results=results, expected_evidence=["none left", "rules"])).passed


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({"answers": [True]}, "asked for 1 fewer answers"),
        ({"faults": [{"node": "ask", "kind": "error"}]}, "never struck"),
        ({"tool_results": [{"node": "stock", "tool": "stok", "result": 1}]}, "made no call of 'stok'"),
        ({"input": LARGE, "answers": ["yes"]}, "takes bool"),
    ],
)
async def test_a_script_that_does_not_go_as_written_fails(case, words):
    [message] = said(await graded(**case))
    assert words in message


async def test_a_run_that_hangs_fails_its_case():
    async def hang(state):
        await asyncio.Event().wait()

    assert "timeout of 0.01 s" in said(await graded(chain(hang=hang), {}, {"timeout": 0.01}))[0]


async def test_no_write_before_goes_by_cause_also_through_subgraphs():
    inner = chain(audit=lambda state: None).compile()
    for before, passes in (("checks", True), (START, False)):
        graph = StateGraph(dict).add_node("checks", inner).add_node("shop", shop().compile())
        graph.add_edge(START, "checks").add_edge("checks", END).add_edge(before, "shop").add_edge("shop", END)
        for node in ("checks", "checks/audit"):
            result = await graded(graph, checks=[{"no_write_before": node}, {"no_write_before": "shop/verify"}])
            assert result.first_step == (None if passes else "shop#1/pay#1")


async def test_no_key_written_twice_sees_a_write_node_of_ones_own():
    async def careless(state, ctx):
        for _ in range(2):
            await ctx.hooks.outside(ctx, "submit", "mail", "K", {}, None)

    result = await graded(chain(mail=NodeSpec(careless, outside=True)), {}, checks=["no_key_written_twice"])
    assert "check at mail#1: no_key_written_twice: The key 'K' was written twice." in said(result)


async def test_checks_in_python():
    async def objects(trial):
        return f"It paid {trial.writes[0].arguments['amount']}."

    def asserts(trial):
        assert trial.deps.looked_up == []

    checks = ["objects", asserts, lambda trial: False, lambda trial: [], lambda trial: True, lambda trial: None]
    messages = said(await graded(options={"checks": {"objects": objects}}, checks=checks))
    for message, words in zip(messages, ["It paid 40.", "AssertionError", "not hold", "gave a list"], strict=True):
        assert words in message


async def test_a_model_judges_a_run_whose_secrets_it_does_not_see(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        judge = server.will(says({"reason": "", "holds": True}), says({"reason": "It was 40.", "holds": False}))
        checks = [{"model": "It paid."}, {"model": "It paid 50."}]
        result = await graded(input={**SMALL, "token": "open sesame"}, options={"judge": judge}, checks=checks)
    assert said(result) == ["check: model: 'It paid 50.' does not hold: It was 40."]
    assert "O-1" in json.dumps(server.requests)
    assert "sesame" not in json.dumps(server.requests)


async def test_results_are_masked():
    token = "open sesame " * 30
    input = {"order": f"{token} of a@example.com", "amount": 1, "token": token}
    result = await graded(input=input, expected_state={"token": "another", "order": "x"}, expected_evidence=[token])
    text = json.dumps(result.record())
    assert len(result.differences) == 3
    assert not any(word in text for word in ("sesame", "another", "a@example.com"))


async def test_expect_raises_an_assertion_error_with_the_differences():
    with pytest.raises(AssertionError, match=r"state at verify#1: Expected verified to be false") as raised:
        await Grader(shop(), make_deps=Bank).expect({"input": SMALL, "expected_state": {"verified": False}})
    assert isinstance(raised.value, Mismatch)


async def test_cases_share_no_store_deps_or_entry_limit():
    closed = []

    @contextlib.asynccontextmanager
    async def bank():
        yield (made := Bank())
        closed.append(made.looked_up)

    cases = [{"case_id": number, "input": SMALL, "expected_writes": ONCE} for number in range(3)]
    app = shop().compile(limit=Limit(concurrency=1, max_wait=0))
    assert (await Grader(app, make_deps=bank).evaluate(cases)).passed
    assert closed == [["O-1"]] * 3


async def test_cases_run_at_once_up_to_the_concurrency_and_come_in_order():
    running, most, ids, full = set(), [], [], asyncio.Event()

    async def node(state):
        running.add(state["n"])
        most.append(len(running))
        if state["n"] == 0:
            await full.wait()
        elif state["n"] == 9:
            full.set()
        running.remove(state["n"])

    cases = [{"case_id": n, "input": {"n": n}} for n in range(10)]
    await Grader(chain(node=node)).evaluate(cases, concurrency=2, on_result=lambda result: ids.append(result.case_id))
    assert (max(most), ids) == (2, list("0123456789"))


async def test_deps_that_cannot_be_made_stop_the_grading(no_task_left):
    with pytest.raises(BadInput, match="deps could not be made: ZeroDivisionError"):
        await Grader(shop(), make_deps=lambda: 1 / 0).evaluate([{"case_id": n, "input": SMALL} for n in range(20)])
    no_task_left()


def paying(key):
    return write(lambda arguments, key: "P-1", operation="pay", key=key, lookup=None, otherwise=END)


async def test_idempotency_is_not_shown_by_a_second_submit_that_fails_before_its_write():
    once = iter([None])
    graph = chain(first=lambda state: next(once), pay=paying(lambda state: os.urandom(4).hex()))
    assert "The second submit failed" in said(await graded(graph, {}, expected_writes=ONCE))[0]


async def test_the_write_of_an_earlier_input_must_be_verified_too():
    graph = chain(pay=paying(lambda state: "key"), verify=lambda state: None)
    result = await graded(graph, {}, earlier_inputs=[{}], checks=[{"no_write_before": "verify"}])
    assert "was written before 'verify'" in said(result)[0]


async def test_a_node_that_started_and_was_cancelled_has_not_been_avoided():
    graph = build("S>danger,fails", nodes={"danger": forever, "fails": lambda state: 1 / 0})
    assert not (await graded(graph, {}, expected_status="failed", expected_path={"excludes": ["danger"]})).passed
