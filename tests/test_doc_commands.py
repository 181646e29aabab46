"""The manual's commands run as they are typed there. Those of the service are in examples/test_service.py."""

import json

import pytest

from kit.manual import ROOT, blocks, shell
from kit.models import ModelServer, says

FLOWS = """
from fanin import END, START, StateGraph

def flow(asker):
    graph = StateGraph(dict, name="shop").add_node("classify", lambda state: {"category": "other"})
    graph.add_node(asker, lambda state, ctx: {"answer": ctx.ask(f"Is this {state['category']}?")})
    return graph.add_edge(START, "classify").add_edge("classify", asker).add_edge(asker, END)

graph, earlier, clients = flow("approve"), flow("review"), {}
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


def test_the_tutorial_finds_the_run_that_it_has_made(folder):
    (folder / "page.py").write_text("\n".join(blocks("tutorial.md", "python")), encoding="utf-8")
    shell("python page.py", folder)
    assert "fraud#1" in shell(*blocks("tutorial.md", "sh"), folder)
    assert list(folder.glob("*.html"))


def test_grading_prints_what_the_page_shows(folder):
    assert blocks("grading.md", "text")[0] in shell(*blocks("grading.md", "sh"), folder)


def test_the_fork_of_the_slow_run_names_the_outage_and_pauses(folder):
    demos, fork = blocks("debugging.md", "sh")
    slow = json.loads(shell(f"({demos}) > demos.txt; fanin runs --limit 1 --json", folder))["runs"][0]["run_id"]
    printed = shell(fork.replace("RUN", slow), folder)
    assert "paused" in printed
    assert "Sync is delayed" in printed


def test_the_commands_that_list_and_prune_spare_a_new_run(folder):
    listing, pruning, _ = blocks("cli.md", "sh")
    printed = shell(f"fanin demo --db fanin.db\n{listing}{pruning}fanin runs --json > left.json", folder)
    assert len(json.loads((folder / "left.json").read_text())["runs"]) == 1, printed


@pytest.mark.parametrize(
    ("line", "before", "shown"),
    [(0, "graph", "answer = true"), (1, "earlier", 'answer = "yes"'), (2, "graph", "Is this refund?")],
)
def test_the_commands_that_resume_and_fork(folder, line, before, shown):
    (folder / "shop").mkdir()
    (folder / "shop" / "flows.py").write_text(FLOWS)
    command = blocks("cli.md", "sh")[2].splitlines()[line]
    shell(f"fanin run shop.flows:{before} --db fanin.db --run-id R-1", folder)
    assert shown in shell(command, folder)


def test_the_commands_that_draw(folder):
    (folder / "shop").mkdir()
    (folder / "shop" / "flows.py").write_text(FLOWS)
    (folder / "procedure.yaml").symlink_to(ROOT / "examples" / "files" / "ticket_triage.yaml")
    assert "approve" in shell("\n".join(blocks("cli.md", "sh")[2].splitlines()[3:]), folder)
    assert "escalate" in (folder / "procedure.svg").read_text(encoding="utf-8")


def test_the_graph_files_run_on_a_model_server(folder):
    triage, refund = {"category": "billing", "urgency": "low", "amount": 0}, {"intent": "refund", "order_id": "O-1"}
    with ModelServer() as server:
        server.will(says(triage), says({"answer": "Sorry."}), says(refund), says({"answer": "Refunded."}))
        printed = shell(blocks("files.md", "sh")[0].replace("http://127.0.0.1:8080/v1", server.url), folder)
    assert "Sorry." in printed
    assert "Refunded." in printed
