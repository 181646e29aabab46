"""`fanin check` and `fanin run`, each in a process of its own, since they import the user's code."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from kit.files import Folder

CODE = """
    import atexit, contextlib, os, sys
    from fanin import END, START, MemoryStore, StateGraph

    print("importing")
    atexit.register(print, "leaving")

    def noisy(state, ctx):
        print("printed")
        os.write(1, b"written")
        return {"deps": ctx.deps}

    def pay(arguments, key):
        return "P-1"

    def fail(state):
        raise ValueError(state["text"])

    @contextlib.asynccontextmanager
    async def client():
        yield "open"
        print("closed", file=sys.stderr)

    def build():
        return StateGraph(dict).add_node("noisy", noisy).add_edge(START, "noisy").add_edge("noisy", END)

    def down():
        raise ConnectionError

    graph = build()
    app = build().compile(store=MemoryStore())
    broken = StateGraph(dict).add_node("a", noisy)
"""
GRAPH = """
    start: noisy
    nodes:
      noisy:
        type: function
        function: noisy
        next: {value: way, cases: {pay: pay, ask: ask, fail: fail, degrade: degrade}}
      pay: {type: write, submit: pay, lookup: null, key: way, otherwise: END}
      ask: {type: human, question: {value: text}, assignee: "[bold]"}
      fail: {type: function, function: fail}
      degrade: {type: function, function: fail, fallback: {}}
    end: [pay, ask, fail, degrade]
"""
HOSTILE = "[bold]x[/nope] \x1b[2J\x9b\u202e \ud800"


@pytest.fixture
def fanin(tmp_path):
    folder = Folder(tmp_path)
    folder.write(CODE, "mine.py")
    folder.write(GRAPH)

    def command(line, *more, stdin=""):
        words = [sys.executable, "-P", "-c", "from fanin.cli.main import app; app()", *line.split(), *more]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, input=stdin, timeout=60)
        assert "Traceback" not in done.stderr
        return done

    command.write = folder.write
    return command


def going(way):
    return "--input", json.dumps({"way": way, "text": HOSTILE})


@pytest.mark.parametrize(("way", "status", "code"), [("pay", "done", 0), ("ask", "paused", 0), ("fail", "failed", 1)])
def test_json_is_the_record_and_nothing_else(fanin, way, status, code):
    done = fanin("run g.yaml --functions mine --run-id R --json", *going(way))
    record = json.loads(done.stdout)
    assert (done.returncode, record["run_id"], record["status"], record["path"][0]) == (code, "R", status, "noisy")
    assert record["state_diffs"][0] == {"node": "noisy", "diff": {"deps": None}}
    assert record["final_state"]["way"] == way
    assert all(word in done.stderr for word in ("importing", "printed", "written", "leaving"))
    assert ("mine.py:16" in done.stderr) == (way == "fail")


def test_the_same_run_id_gives_the_stored_result(fanin, tmp_path):
    fanin.write('{"way": "pay"}'.encode("utf-8-sig"), "input.json")
    first = fanin("run g.yaml --functions mine.py --run-id R --json --input @input.json")
    again = fanin("run g.yaml --functions mine.py --run-id R --json --input @-", stdin='{"way": "pay"}')
    [call] = json.loads(again.stdout)["tool_calls"]
    assert [call[key] for key in ("node", "tool", "idempotency_key", "status")] == ["pay", "pay", "pay", "confirmed"]
    assert ("printed" in first.stderr, "printed" in again.stderr) == (True, False)
    assert (tmp_path / "fanin.db").exists()


@pytest.mark.parametrize("way", ["ask", "fail", "degrade"])
def test_text_stays_text(fanin, way):
    done = fanin("run g.yaml --functions mine", *going(way))
    shown = done.stdout + done.stderr
    assert "[bold]x[/nope]" in shown
    assert not set(shown) & set("\x1b\x9b\u202e")


@pytest.mark.parametrize("graph", ["mine:graph", "mine:app", "mine.py:build"])
def test_a_python_graph_runs_on_the_commands_store_with_its_deps(fanin, tmp_path, graph):
    done = fanin(f"run {graph} --db other.db --deps mine:client --json")
    assert json.loads(done.stdout)["final_state"] == {"deps": "open"}
    assert "closed" in done.stderr
    assert b"noisy" in (tmp_path / "other.db").read_bytes()


def test_an_mcp_command_comes_from_the_command_line_and_check_does_not_start_it(fanin, tmp_path):
    fanin.write("start: a\nnodes: {a: {type: tool, server: s, tool: add, output: sum}}\nend: [a]")
    server = "s=" + shlex.join([sys.executable, str(Path(__file__).parents[1] / "kit/mcp_server.py"), str(tmp_path)])
    assert fanin("check g.yaml --mcp", server).stdout == "g.yaml has no problems.\n"
    assert not (tmp_path / "pids").exists()
    assert json.loads(fanin('run g.yaml --json --input {"a":2} --mcp', server).stdout)["final_state"]["sum"] == 3


def test_check_lists_each_problem_on_a_line_or_as_json(fanin):
    fanin.write('start: a\nnodes:\n  a: {type: human, "[red]\\e": 1}\nend: [a, b]')
    done = fanin("check g.yaml")
    assert (done.returncode, done.stdout) == (1, "")
    assert [line.split()[:2] for line in done.stderr.splitlines()[:2]] == [
        ["g.yaml:3:", "nodes.a.[red]\\x1b:"],
        ["g.yaml:4:", "end[1]:"],
    ]
    done = fanin("check g.yaml --json")
    assert (done.returncode, [problem["line"] for problem in json.loads(done.stdout)["problems"]]) == (1, [3, 4])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("absent.yaml", "cannot be read"),
        ("g.yaml", "--functions"),
        ("mine.py", "mine.py:graph"),
        ("mine:grap", "Did you mean 'graph'?"),
        ("mine:END", "not a graph"),
        ("mine:broken", "Nothing leaves START"),
        ("absent:graph", "No module named 'absent'"),
        ("raising:graph", "raising.py:1"),
        ("mine:graph --db mine.py", "mine.py"),
        ("mine:graph --deps mine", "module:attribute"),
        ("mine:graph --deps mine:down", "mine.py:"),
        ("g.yaml --mcp nameless", "NAME=COMMAND"),
    ],
)
def test_a_mistake_is_explained_and_prints_no_record(fanin, line, words):
    fanin.write("1 / 0", "raising.py")
    done = fanin(f"run {line} --json")
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr
