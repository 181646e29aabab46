"""The command line over PostgreSQL."""

import json
import subprocess

import pytest

from kit.runs import python

pytestmark = pytest.mark.services

FLOW = """
from fanin import END, START, StateGraph

graph = StateGraph(dict, name="flow").add_node("ask", lambda state, ctx: {"answer": ctx.ask("Go on?")})
graph.add_edge(START, "ask").add_edge("ask", END)
"""


@pytest.fixture
def fanin(tmp_path, postgres):
    (tmp_path / "flow.py").write_text(FLOW)

    def call(*args, status=0):
        command = python("from fanin.cli.main import app; app(prog_name='fanin')", *args)
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stderr
        assert postgres.password not in done.stdout + done.stderr and "Traceback" not in done.stderr
        return done.stderr if status else done.stdout

    return call


def test_a_run_that_paused_in_sqlite_is_copied_and_answered_in_postgresql(fanin, url):
    fanin("run", "flow.py:graph", "--run-id", "old")
    assert "Runs copied: 1." in fanin("copy", "fanin.db", url)
    assert "Go on?" in fanin("questions", "--db", url)
    record = json.loads(fanin("resume", "flow.py:graph", "old", "--answer", '"yes"', "--json", "--db", url))
    assert record["state"] == {"answer": "yes"}
    assert json.loads(fanin("copy", "fanin.db", url, "--json"))["present"] == 1
    assert "done" in fanin("show", "old", "--db", url)
    assert "Deleted 1 run" in fanin("prune", "--older-than", "0s", "--db", url)


def test_a_copy_that_leaves_a_run_out_fails(fanin, url):
    for db in ("fanin.db", url):
        fanin("run", "flow.py:graph", "--run-id", "same", "--db", db)
    assert "left out" in fanin("copy", "fanin.db", url, status=1)


def test_no_mistake_prints_the_password_or_makes_a_store(fanin, url, tmp_path):
    for args, message in [
        (("copy", "typo.db", url), "no store at 'typo.db'"),
        (("runs", "--db", url), "no store in the schema"),
        (("runs", "--db", url.replace("tester", "stranger")), "authentication failed"),
        (("run", "flow.py:graph", "--db", url.replace("://", ":/")), "URL looks like"),
        (("runs", "--db", url.partition("://")[2]), "URL looks like"),
        (("copy", url, "fanin.db"), "SQLite file first"),
        (("demo", "--db", url), "not a URL"),
    ]:
        assert message in fanin(*args, status=1)
    assert not list(tmp_path.glob("*.db"))
