"""`fanin run`, `resume`, `fork` and `graph`, on graphs whose code is safe to import here."""

import json
import sys
from xml.etree import ElementTree

import pytest

from kit.seeing import EMAIL, PIN, as_json, chain, fanin, stored, with_orders

GRAPH = "kit.seeing:orders"


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return with_orders(tmp_path / "fanin.db")


@pytest.mark.parametrize("option", [["--answer", "false"], ["--answers", '{"approve#1:1": false}']])
def test_resume_answers_a_question_and_what_nodes_print_stays_out_of_the_json(option):
    record = as_json("resume", GRAPH, "paused", *option)
    assert (record["status"], record["state"]["approved"]) == ("done", False)
    assert record == as_json("show", "paused")


def test_resume_with_no_answer_shows_the_question_again():
    result = fanin("resume", GRAPH, "paused")
    assert result.exit_code == 0
    assert "question approve#1:1, for billing" in result.stdout


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_run_that_fails_again_is_shown_masked_and_fails_the_command(form):
    result = fanin("resume", GRAPH, "failed", *form)
    assert result.exit_code == 1
    assert "refused [secret] [email]" in result.stdout
    assert "refused [secret] [email]" in result.stderr
    assert "seeing.py:" in result.stderr
    assert not [leak for leak in (PIN, EMAIL, "\x1b") if leak in result.output]


def test_resume_hands_deps_to_the_nodes():
    assert as_json("resume", GRAPH, "failed", "--deps", "kit.seeing:lenient")["status"] == "done"


def test_resume_follows_a_renamed_node(db):
    stored(db, chain("asking", old=lambda state, ctx: {"said": ctx.ask("?")}), {}, "asking")
    db.with_name("renamed.py").write_text(
        "from kit.seeing import chain\ngraph = chain('asking', new=lambda state, ctx: {'said': ctx.ask('?')})"
    )
    record = as_json("resume", "renamed.py:graph", "asking", "--answer", '"yes"', "--rename", "old=new")
    assert (record["path"], record["state"]) == (["new"], {"said": "yes"})


def test_a_fork_takes_another_route_and_leaves_the_original():
    record = as_json("fork", GRAPH, "done", "--at", "check#1", "--update", '{"risky": true}', "--new-id", "other")
    assert (record["run_id"], record["status"], record["questions"][0]["node"]) == ("other", "paused", "approve")
    assert as_json("show", "done")["status"] == "done"


def test_a_fork_does_not_count_the_time_and_cost_of_the_steps_that_it_kept():
    fork = as_json("fork", GRAPH, "done", "--at", "check#1", "--new-id", "other")
    assert [step["id"] for step in fork["steps"] if not step["kept"]] == ["pay#1"]
    assert fork["duration"] == pytest.approx(fork["steps"][-1]["duration"], abs=1e-5)
    assert (fork["usage"]["cost"], as_json("show", "done")["usage"]["cost"]) == (0, 0.25)
    nodes = {node["node"]: node for node in as_json("stats")["graphs"][0]["nodes"]}
    assert (nodes["price"]["steps"], nodes["price"]["cost"], nodes["pay"]["steps"]) == (3, 0.75, 3)


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize("amount", [5, 500, -1], ids=["done", "paused", "failed"])
def test_run_prints_no_secret_and_its_json_keeps_all_other_data(amount, form):
    result = fanin("run", GRAPH, "--input", json.dumps({"amount": amount, "pin": PIN, "note": EMAIL}), *form)
    assert "[secret]" in result.stdout
    assert PIN not in result.output
    assert (EMAIL in result.stdout) == bool(form)


def test_a_command_that_has_the_graph_shows_what_a_custom_reducer_made(db):
    db.with_name("highest.py").write_text(
        "from typing import Annotated, TypedDict\nfrom kit.seeing import chain\n"
        "graph = chain('highest', TypedDict('S', {'n': Annotated[int, max]}), a=lambda state: {'n': 3})"
    )
    assert fanin("run", "highest.py:graph", "--input", '{"n": 7}', "--run-id", "r").stdout.endswith("n = 7\n")
    assert as_json("fork", "highest.py:graph", "r", "--at", "a#1")["state"] == {"n": 7}


def test_a_refused_update_does_not_show_its_secret():
    result = fanin("fork", GRAPH, "done", "--at", "check#1", "--update", json.dumps({"amount": PIN}))
    assert result.exit_code == 1
    assert "amount" in result.stderr
    assert PIN not in result.stderr


def test_graph_gives_mermaid_svg_or_json(db):
    assert fanin("graph", GRAPH).stdout.startswith("flowchart TD\n")
    assert fanin("graph", GRAPH, "--output", "orders.svg").exit_code == 0
    assert ElementTree.parse("orders.svg").find(".//*[@data-node='approve']") is not None
    assert fanin("graph", GRAPH, "--format", "svg").stdout == db.with_name("orders.svg").read_text()
    [graph] = as_json("graph", GRAPH)["graphs"]
    assert {"source": "check", "target": "pay", "kind": "choice", "label": None} in graph["edges"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (f"resume {GRAPH} nope", 1, "no run 'nope'"),
        (f"resume {GRAPH} paused --db other.db", 1, "no store"),
        (f"resume {GRAPH} paused --answer 3", 1, "takes bool"),
        (f"resume {GRAPH} paused --answer yes", 2, "not valid JSON"),
        (f"resume {GRAPH} paused --answers 3", 2, "JSON object"),
        (f"resume {GRAPH} paused --answer 3 --answers 3", 2, "not both"),
        (f"resume {GRAPH} paused --rename old", 2, "OLD=NEW"),
        ("resume kit.seeing:nested paused", 1, "belongs to the graph 'orders'"),
        (f"fork {GRAPH} done --at check#1 --update @absent", 2, "cannot be read"),
        (f"run {GRAPH} --input {{", 2, "not valid JSON"),
        (f"run {GRAPH} --input []", 2, "must be a JSON object"),
        (f'run {GRAPH} --input {{"a":1,"a":2}}', 2, "comes twice"),
        (f"fork {GRAPH} done --at check", 1, "Did you mean 'check#1'?"),
        (f"fork {GRAPH} done --at check#1 --new-id paused", 1, "already has a run"),
        ("graph kit.seeing:nope", 1, "has no 'nope'"),
        (f"graph {GRAPH} --format svg --json", 2, "not both"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_nothing(db, words, status, message):
    before = as_json("runs")
    result = fanin(*words.split())
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert as_json("runs") == before
    assert not db.with_name("other.db").exists()
