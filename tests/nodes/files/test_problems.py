import copy
import json
import os
import types
from dataclasses import make_dataclass
from pathlib import Path
from typing import Literal

import jsonschema
import pytest
import yaml

from fanin.nodes import GraphFileError, MCPServer, inference, load
from fanin.nodes.files.format import GRAPH, json_schema
from fanin.nodes.files.problems import Source
from kit.files import nothing
from kit.manual import blocks

ROOT = Path(__file__).parents[3]
EVERY_KEY = yaml.safe_load((Path(__file__).parent / "every_key.yaml").read_text())


def test_every_problem_comes_at_once_with_its_line_and_the_nearest_name(folder):
    text = """
        state: {text: strng, amount: number}
        start: clasify
        nodes:
          classify:
            type: task
            promt: Classify it.
            output_fields: {urgency: [low, high]}
            retry: {max_attempts: many}
          risk:
            type: decison
            condition: amout > 1 or urgency == 'hihg' or amount == '5'
            true_next: aprove
            false_next: END
          approve:
            type: function
            function: nothin
            reads: [txt]
            on_error: {TimeoutEror: END}
          orphan: {type: human, next: END}
        end: [approve]
    """
    folder.expect(
        text,
        (1, "state.text: There is no type 'strng'. Did you mean 'string'?"),
        (2, "Did you mean 'classify'?"),
        (6, "nodes.classify.promt: There is no key 'promt' here. Did you mean 'prompt'?"),
        (8, "must be a whole number from 1"),
        (10, "Did you mean 'decision'?"),
        (11, "Did you mean 'amount'?"),
        (11, "'urgency' is never 'hihg'. Did you mean 'high'?"),
        (11, "'amount' is a number, but is used here as text"),
        (12, "Did you mean 'approve'?"),
        (16, "Did you mean 'nothing'?"),
        (17, "Did you mean 'text'?"),
        (18, "Did you mean 'TimeoutError'?"),
        (19, "'orphan' is unreachable"),
    )


def test_a_node_never_falls_through_into_the_other_branch(folder):
    text = """
        start: risk
        nodes:
          risk: {type: decision, condition: amount > 1, true_next: refuse, false_next: pay}
          refuse: {type: function, function: nothing}
          pay: {type: function, function: nothing}
    """
    folder.expect(text, (4, "another edge, on line 3, leads to 'pay'"), (5, "it is the last node"))


def test_edges_that_contradict_each_other_are_refused(folder):
    text = """
        start: a
        nodes:
          a: {type: decision, condition: x, true_next: b, false_next: b, next: b}
          b: {type: function, function: nothing, next: END}
        end: [b]
    """
    folder.expect(text, (3, "and no next"), (5, "is in end, but also has next"))


def test_the_engines_problems_get_a_place_and_a_files_words(folder):
    text = """
        state:
          count: {type: integer, reducer: append}
        start: a
        nodes:
          a: {type: function, function: nothing, next: b}
          b:
            type: function
            function: nothing
            fallback: {count: many}
            next: a
    """
    folder.expect(text, (2, "state.count: append is for a list"), (5, "with a decision"), (9, "nodes.b.fallback"))


def test_conditions_that_disagree_on_an_outputs_type_are_refused(folder):
    text = """
        start: a
        nodes:
          a: {type: task, prompt: Read it., output_fields: [amount]}
          b: {type: decision, condition: amount > 5, true_next: c, false_next: END}
          c: {type: decision, condition: amount == '5', true_next: END, false_next: END}
    """
    folder.expect(text, (5, "'amount' is a number, but is used here as text"))


def test_a_file_reaches_only_what_it_was_handed(folder):
    module = types.ModuleType("mine")
    exec("from os import getcwd\ndef own(state): pass\ndef _private(state): pass", vars(module))
    file = folder.write("""
        models: {m: {base_url: "http://127.0.0.1:1"}}
        start: a
        nodes:
          a: {type: function, function: own}
          b: {type: tool, function: getcwd}
          c: {type: tool, function: _private}
          d: {type: tool, function: "os:getcwd"}
          e: {type: tool, server: "python server.py", tool: t}
        end: [e]
    """)
    with pytest.raises(GraphFileError) as caught:
        load(file, functions=module)
    assert [problem.line for problem in caught.value.places] == [1, 5, 6, 7, 8]


def holding(*files):
    nodes = {f"n{place}": {"type": "graph", "file": file} for place, file in enumerate(files)}
    return json.dumps({"start": "n0", "nodes": nodes, "end": list(nodes)[-1:]})


def test_a_cycle_of_files_is_named_also_through_a_link(folder):
    folder.write(holding("../link.yaml"), "inner/b.yaml")
    os.symlink("g.yaml", folder.path / "link.yaml")
    [problem] = folder.problems(holding("inner/b.yaml"))
    assert problem.file.endswith("b.yaml")
    assert "g.yaml -> b.yaml -> link.yaml" in problem.message


def test_problems_of_subgraphs_come_with_those_of_their_parent(folder):
    folder.write("start: a\nnodes: {a: {type: humane}}\nend: [a]", "inner.yaml")
    folder.write("A=1", "settings.env")
    text = holding("inner.yaml", "iner.yaml", "inner.yaml", "settings.env")
    folder.expect(text, (1, "Did you mean 'inner.yaml'?"), (1, "name ends in"), (2, "inner.yaml:2: nodes.a.type"))


def test_a_file_that_many_name_is_read_once(folder):
    """Read for each node, the innermost would be read 5 ** 20 times."""
    folder.write("start: a\nnodes: {a: {type: human}}\nend: [a]", "0.yaml")
    for level in range(1, 20):
        folder.write(holding(*[f"{level - 1}.yaml"] * 5), f"{level}.yaml")
    assert folder.load(holding(*["19.yaml"] * 5)).compile().name == "g"


def test_files_may_be_nested_50_deep(folder):
    folder.write("start: END\nnodes: {}", "1.yaml")
    for level in range(2, 51):
        folder.write(holding(f"{level - 1}.yaml"), f"{level}.yaml")
    folder.load(holding("49.yaml"))
    folder.expect(holding("50.yaml"), (1, "nested 50 deep"))


def test_a_file_is_not_built_again_without_bound(folder):
    def parents(count):
        for number in range(count):
            folder.write(json.dumps(json.loads(holding("big.yaml")) | {"models": {"m": {}}}), f"{number}.yaml")
        return holding(*(f"{number}.yaml" for number in range(count)))

    folder.write(f"start: END\nnodes: {{}}\ndescription: {'x' * 100_000}", "big.yaml")
    folder.load(parents(3))
    folder.expect(parents(4), (None, "too many sets of models and limits"))


@pytest.mark.parametrize(
    ("most", "key", "part", "words"),
    [
        (100, "models", {}, "100 models"),
        (100, "limits", {"concurrency": 1, "per": {"value": "x".ljust(2000)}}, "200,000 characters"),
        (9, "nodes", {"type": "task", "prompt": "p", "output_fields": ["x"]}, "5,000,000 characters"),
    ],
)
def test_models_expressions_and_prompts_have_a_limit_in_all(folder, most, key, part, words):
    def text(count):
        graph = {"state": {"x": ["x" * 500_000]}, "start": "END", "nodes": {}, key: dict.fromkeys(range(count), part)}
        return json.dumps(graph | ({"start": 0, "end": count - 1} if key == "nodes" else {}))

    folder.load(text(most), "g.json")
    folder.expect(text(most + 1), (None, words), name="g.json")


def test_a_type_is_studied_once_however_many_conditions_read_it(folder, monkeypatch):
    studied, study = [], inference._study
    monkeypatch.setattr(inference, "_study", lambda hint: studied.append(hint) or study(hint))
    verify = {"type": "check", "format": {number: f"x == {number}" for number in range(50)}}
    folder.load(json.dumps({"state": {"x": list(range(50))}, "start": "a", "nodes": {"a": verify}, "end": "a"}))
    assert len(studied) == 1


def test_a_check_may_not_replace_a_verdict_that_nothing_has_read(folder):
    text = """
        start: a
        nodes:
          a: {type: check, risk: {large: amount > 100}, %s}
          b: {type: check, format: {positive: amount > 0}}
        end: [b]
    """
    folder.expect(text % "", (4, "'b' would replace the verdict of 'a'"))
    state = folder.load(text % "namespace: first").compile().run_sync({"amount": 500}).state
    assert (state["first"]["verified"], state["verified"]) == (False, True)


def test_a_condition_is_checked_through_an_alias(folder):
    type Tier = Literal["gold", "basic"]
    text = (
        "state: S\nstart: a\nnodes: {a: {type: decision, condition: tier == 'glod', true_next: END, false_next: END}}"
    )
    folder.expect(text, (3, "Did you mean 'gold'?"), functions={"S": make_dataclass("S", [("tier", Tier)])})


def test_a_filter_takes_no_namespace(folder):
    folder.expect("start: a\nnodes: {a: {type: filter, fields: [text], namespace: n}}\nend: [a]", (2, "no namespace"))


def test_a_field_that_a_node_writes_and_its_class_lacks_is_one_problem(folder):
    text = (
        "state: Plain\nstart: a\nnodes:\n  a: {type: human}\n  b: {type: function, function: nothing, writes: [txet]}"
    )
    expected = [(4, "no field 'a'"), (5, "nodes.b.writes: The state has no field 'txet'. Did you mean 'text'?")]
    folder.expect(text + "\nend: [b]", *expected, functions={"Plain": make_dataclass("Plain", [("text", str)])})


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "nodes/files/graph.schema.json").read_text())
    assert published == json_schema(), "Run: python -m fanin.nodes.files > nodes/files/graph.schema.json"
    jsonschema.Draft7Validator.check_schema(published)


def places(value, where=()):
    for key, part in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield *where, key
        yield from places(part, (*where, key))


def spoiled():
    """EVERY_KEY, with each value in turn replaced or taken out. A slip in a node is tried on that node alone."""
    for *outer, last in places(EVERY_KEY):
        for other in (None, -1, "x", ["x"], {"x": [{}]}, ...):
            graph = holder = copy.deepcopy(EVERY_KEY)
            for key in outer:
                holder = holder[key]
            if other is ...:
                del holder[last]
            else:
                holder[last] = other
            if outer[1:] and outer[0] == "nodes":
                graph["nodes"] = {outer[1]: graph["nodes"][outer[1]]}
            yield graph


def anything(first=None, second=None):
    return None


def test_no_slip_crashes_the_loader_and_the_schema_agrees_with_it(folder):
    folder.write("start: a\nnodes: {a: {type: human}}\nend: [a]", "inner.yaml")
    handed = {"functions": {"f": anything, "nothing": nothing}, "servers": {"s": MCPServer(["unused"])}}
    validator = jsonschema.Draft7Validator(json_schema())
    validator.validate(EVERY_KEY)
    folder.load(json.dumps(EVERY_KEY), "g.json", **handed)
    for graph in spoiled():
        GRAPH.check(graph, (), source := Source(Path()))
        assert validator.is_valid(graph) == (not source.problems), (graph, source.problems)
        try:
            folder.load(json.dumps(graph), "g.json", **handed)
        except GraphFileError as error:
            assert {problem.message for problem in source.problems} <= {problem.message for problem in error.places}
        else:
            assert not source.problems


def test_the_manuals_files_load(folder):
    graph, state = blocks("files.md", "yaml")
    assert "manager" in folder.load(graph).compile().mermaid()
    app = folder.load(state + "start: END\nnodes: {}").compile()
    assert app.run_sync({"lines": [{"sku": "a", "count": 1}]}).state["evidence"] == []


def test_checking_stops_in_a_file_that_is_all_slips(folder):
    nodes = {f"node{number}": {"type": "human", "next": f"node{number}x"} for number in range(1000)}
    found = folder.problems(json.dumps({"start": "node0", "nodes": nodes}), "g.json")
    assert (len(found), found[-1].message) == (201, "Checking stopped after 200 problems.")
    assert found[150].message.endswith("Did you mean 'node150'?")


def test_a_slip_is_one_problem_with_the_name_that_was_meant(folder):
    text = """
        state: {text: string}
        models: {cheap: {name: small}}
        strat: a
        nodes:
          a: {type: filter, fields: [txet]}
          b: {type: task, prompt: p, output_fields: [r], model: chaep}
        end: [b]
    """
    expected = [(3, "Did you mean 'start'?"), (5, "Did you mean 'text'?"), (6, "Did you mean 'cheap'?")]
    folder.expect(text, *expected)
    folder.expect("strat: a\nnodes: {a: {type: human}}\nend: [a]", (1, "Did you mean 'start'?"))
