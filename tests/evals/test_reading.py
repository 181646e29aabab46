"""Case files: their forms, their mistakes, and that they are never held whole."""

import json
import tracemalloc

import pytest
import yaml

from fanin.evals import BadCases, Grader
from kit.grading import SMALL, shop

CASES = [{"case_id": name, "input": SMALL} for name in ("a", "退款")]
GOOD = "case_id: a\ninput: {order: O-1}\n"


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(Grader(shop()).read(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.json", json.dumps(CASES, indent=2)),
        ("wrapped.json", json.dumps({"cases": CASES})),
        ("WINDOWS.JSONL", "\ufeff" + "\r\n\r\n".join(json.dumps(case, ensure_ascii=False) for case in CASES)),
        ("long.json", json.dumps([{**case, "note": "x" * 200_000} for case in CASES])),
        ("list.yaml", yaml.dump(CASES)),
        ("wrapped.yml", yaml.dump({"cases": CASES}, sort_keys=False)),
        ("documents.yaml", yaml.dump_all(CASES) + "---\n"),
        ("merged.yaml", "- &first {case_id: a, input: {order: O-1, amount: 40}}\n- {<<: *first, case_id: 退款}"),
    ],
    ids=lambda value: value[:14],
)
def test_every_form_gives_the_same_cases(tmp_path, name, text):
    assert [(case.case_id, case.input) for case in read(tmp_path, name, text)] == [("a", SMALL), ("退款", SMALL)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("expected_paht: []", "expected_paht: A case has no such key. Did you mean 'expected_path'?"),
        (
            "expected_path: [price, [stok]]",
            "expected_path[1][0]: 'stok' is not a node of the graph. Did you mean 'stock'?",
        ),
        ("expected_path: {include: [pay], excludes: [ask]}", "Did you mean 'includes'?"),
        ("expected_path: {includes: [pay], excludes: [pay]}", "both included and excluded"),
        ("expected_path: {}", "Every path fits this"),
        ("expected_path: pay", "must be a list, not text"),
        ("expected_writes:", "must be a list, not nothing"),
        ("expected_state: {verifed: true}", "Did you mean 'verified'?"),
        ("expected_state: {order: {$contain: x}}", "Did you mean '$contains'?"),
        ("expected_state: {order: {$matches: '('}}", "takes a regular expression"),
        ("expected_state: {order: {$missing: yes}}", "takes true or false"),
        ("expected_writes: [{operation: pey}]", "Did you mean 'pay'?"),
        ("expected_writes: [{operation: pay, idempotent: yes}]", "must be true or false"),
        ("expected_status: pause", "Did you mean 'paused'?"),
        ("faults: [{node: stock, kind: timout}]", "Did you mean 'timeout'?"),
        ("faults: [{node: stock, kind: crash_after_write}]", "is for a write node"),
        ("faults: [{node: stock, kind: crash, times: always}]", "never ends"),
        ("faults: [{node: stock, kind: error, error: SystemExit}]", "not an error to raise"),
        ("faults: [{node: stock}]", "needs 'kind'"),
        ("answers: {asks: [true]}", "Did you mean 'ask'?"),
        ("node_results: {verify: {verifed: true}}", "Did you mean 'verified'?"),
        ("earlier_inputs: [{amount: forty}]", "earlier_inputs[0].amount: The input"),
        ("checks: [{no_write_before: verfy}]", "Did you mean 'verify'?"),
        ("checks: ['os:getcwd']", "is not a ready-made check"),
        ("checks: [{model: It is polite.}]", "needs a model"),
        ("input: {}", "already on line 2"),
        ("note: !!python/name:os.getcwd", "is not allowed"),
    ],
)
def test_a_mistake_has_its_place_and_its_fix(tmp_path, line, message):
    with pytest.raises(BadCases) as raised:
        read(tmp_path, "cases.yaml", GOOD + line)
    [problem] = raised.value.places
    assert problem.line == 3
    assert message in str(problem)


ONE = json.dumps(CASES[0])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", "", "a.jsonl: The file has no cases"),
        ("a.json", "[]", "has no cases"),
        ("a.yaml", "# Later\n---\n", "has no cases"),
        ("a.yaml", "cases: []", "has no cases"),
        ("a.jsonl", f"{ONE}\n\n{ONE}", "a.jsonl:3: case_id: The case at"),
        ("a.jsonl", f"{ONE}\n{{oops}}\n", "a.jsonl:2: This is not JSON"),
        ("a.json", f"[\n{ONE}", "closing ] is missing"),
        ("a.json", f"[\n{ONE},\n]", "a.json:3: This is not JSON"),
        ("a.json", '[\n\n{"case_id": "a",\n"input": {"ordr": ""}}]', "a.json:4: input.ordr"),
        ("a.json", f'{{"cases": [{ONE}], "name": 1}}', "Nothing may stand beside"),
        ("a.json", "[" * 100_000, "nested too deep"),
        ("a.yaml", "- 1", "A case must be a mapping"),
        ("a.yaml", "- input: {}", "needs 'case_id'"),
        ("a.yaml", GOOD.encode("utf-16"), "not UTF-8"),
        ("a.yaml", "".join(f"key{number}: 1\n" for number in range(300)), "A case has no such key"),
        (
            "a.yaml",
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(35)),
            "counting aliases",
        ),
    ],
    ids=lambda value: ascii(value[:14]),
)
def test_a_file_that_cannot_be_graded(tmp_path, name, text, message):
    with pytest.raises(BadCases) as raised:
        read(tmp_path, name, text)
    assert message in str(raised.value)


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
@pytest.mark.parametrize(
    ("note", "message"),
    [
        ([[]] * 125_000, "250,000 values"),
        ("x" * 16_000_000, "16,000,000 characters"),
        (json.loads("[" * 41 + "]" * 41), "nested 40 deep"),
    ],
    ids=["values", "characters", "depth"],
)
def test_a_case_past_a_limit_is_refused(tmp_path, name, note, message):
    with pytest.raises(BadCases, match=message):
        read(tmp_path, name, json.dumps({**CASES[0], "note": note}))


def test_anchors_cannot_fill_the_memory(tmp_path, monkeypatch):
    def cases(anchor):
        return "".join(f"- {{case_id: c{n}, input: {{}}, note: &{anchor(n)} [1, 2, 3]}}\n" for n in range(30))

    monkeypatch.setattr("fanin.nodes.files.parsing.MAX_ANCHORED_VALUES", 100)
    assert len(read(tmp_path, "a.yaml", cases(lambda n: "same"))) == 30
    with pytest.raises(BadCases, match="anchors of a file may hold 100 values"):
        read(tmp_path, "a.yaml", cases(lambda n: f"a{n}"))


async def test_no_case_runs_if_a_later_one_is_wrong_or_there_are_none(tmp_path):
    made = []
    for cases in ([*CASES, {"case_id": "c"}], [], tmp_path, tmp_path / "absent.json"):
        with pytest.raises(BadCases):
            await Grader(shop(), make_deps=lambda: made.append(1)).evaluate(cases)
    assert not made


@pytest.mark.parametrize("name", ["cases.json", "cases.jsonl", "cases.yaml"])
def test_a_file_is_never_held_whole(tmp_path, name):
    lines = [json.dumps({"case_id": number, "input": SMALL, "note": "x" * 10_000}) for number in range(400)]
    (tmp_path / name).write_text("\n".join(lines) if name.endswith("jsonl") else f"[{','.join(lines)}]")
    grader = Grader(shop())
    tracemalloc.start()
    try:
        assert sum(1 for _ in grader.read(tmp_path / name)) == 400
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
