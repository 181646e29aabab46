"""The commands that need only a store."""

import asyncio
import contextlib
import sqlite3
from typing import Annotated, TypedDict

import pytest

from fanin import Secret, SQLiteStore
from fanin.cli import stats
from fanin.tracing.durations import Durations
from kit.seeing import EMAIL, PIN, as_json, big_map, chain, fanin, nested, orders, stored, with_orders

COMMANDS = [["runs"], ["show", "x"], ["questions"], ["stats"], ["report", "x"], ["prune", "--older-than", "1d"]]


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return with_orders(tmp_path / "fanin.db")


def ids(*options):
    return [run["run_id"] for run in as_json("runs", *options)["runs"]]


def test_runs_are_listed_newest_first_filtered_and_in_pages(db):
    stored(db, big_map(None), {"numbers": []}, "map", thread="T")
    assert ids() == ["map", "failed", "paused", "done"]
    assert ids("--status", "paused") == ["paused"]
    assert ids("--graph", "squares") == ids("--thread", "T") == ["map"]
    assert ids("--until", "1h") == ids("--since", "2999-01-01") == []
    assert ids("--cursor", as_json("runs", "--limit", 3)["next"], "--since", "1h") == ["done"]
    lines = fanin("runs", "--limit", 2).stdout.splitlines()
    assert [line.split()[:3] for line in lines[1:3]] == [["map", "squares", "done"], ["failed", "orders", "failed"]]
    assert "--cursor" in lines[3]


def test_show_gives_writes_attempts_route_calls_cost_and_errors(db):
    result = fanin("show", "failed")
    assert result.exit_code == 0
    for shown in (
        "Run failed of orders: failed",
        "* price#1",
        "  stock#1",
        "attempt 1 failed",
        "look_up(): done",
        "cost 0.25, 10 tokens in, 5 out",
        "price = 7",
        "-> pay, chosen on risky = false",
        "error: ValueError: refused",
    ):
        assert shown in result.stdout
    record = as_json("show", "failed")
    assert (record["failed_step"], record["critical_path"]) == ("pay#1", ["price#1", "check#1", "pay#1"])


def test_show_gives_one_step_or_the_state_after_it(db):
    assert as_json("show", "done", "--at", "stock#1").keys() == {"amount", "pin", "note", "stock"}
    assert "price = 7" in fanin("show", "done", "--at", "check#1").stdout
    assert as_json("show", "paused", "--step", "check#1")["chosen_values"] == {"risky": True}
    assert "stock" not in fanin("show", "done", "--step", "price#1").stdout


def test_each_lap_shows_the_values_that_it_chose_on_and_a_failure_is_traced_into_a_subgraph(db):
    stored(db, nested(), {"numbers": [1, 2], "laps": 0}, "nested")
    record = as_json("show", "nested")
    assert [step["chosen_values"] for step in record["steps"][:3]] == [{"laps": 1}, {"laps": 2}, {"laps": 3}]
    assert record["failed_step"] == "work#1[1]/square#1"
    assert "work#1" in record["critical_path"]


def test_a_map_that_its_item_brought_down_has_failed(db):
    stored(db, chain("map", each=(lambda state, item: 1 / item and None, {"each": "items"})), {"items": [0]}, "map")
    whole = as_json("show", "map", "--step", "each#1")
    assert (whole["status"], whole["error"]) == ("failed", "ZeroDivisionError: division by zero")
    assert [node["failure_rate"] for node in as_json("stats", "--graph", "map")["graphs"][0]["nodes"]] == [1, 1]


def test_a_large_map_is_folded_but_for_its_troubled_items(db):
    stored(db, big_map(broken=70), {"numbers": list(range(100))}, "map")
    folded = fanin("show", "map").stdout
    assert "cannot square 70" in folded
    assert folded.count("squares = ") <= 5
    assert fanin("show", "map", "--full").stdout.count("squares = ") == 100


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize(
    "words", ["show done", "show failed", "show paused", "show done --at pay#1", "show done --step pay#1", "questions"]
)
def test_secrets_are_masked_and_text_cannot_steer_the_terminal(db, words, form):
    output = fanin(*words.split(), *form).stdout
    assert "[secret]" in output
    assert "[bold]x[/bold]" in output
    assert not [leak for leak in (PIN, EMAIL, "\x1b", "\u202e") if leak in output]


@pytest.mark.parametrize("run_id", ["done", "failed", "paused"])
def test_the_report_holds_no_secret_and_no_markup_of_the_run(db, run_id):
    assert as_json("report", run_id)["output"] == "report.html"
    page = db.with_name("report.html").read_text(encoding="utf-8")
    assert "[secret]" in page
    assert not [leak for leak in (PIN, EMAIL, "<img") if leak in page]


def test_a_thread_that_is_named_after_a_secret_is_masked(db):
    for thread in (PIN, EMAIL):
        stored(db, orders(), {"amount": 1, "pin": PIN}, None, thread=thread)
    assert [run["thread"] for run in as_json("runs", "--limit", 2)["runs"]] == ["[email]", "[secret]"]


def test_a_secret_field_does_not_hide_a_fact_of_the_same_name(db):
    class Odd(TypedDict):
        status: Annotated[str, Secret]

    stored(db, chain("odd", Odd, a=lambda state: {"status": "done"}), {}, "odd")
    record = as_json("show", "odd")
    assert record["status"] == record["steps"][0]["status"] == "done"
    assert record["state"] == {"status": "[secret]"}


def test_questions_are_listed_by_assignee(db):
    [question] = as_json("questions", "--assignee", "billing")["questions"]
    assert (question["run_id"], question["id"], question["expects"]) == ("paused", "approve#1:1", "bool")
    assert fanin("questions", "--assignee", "legal").stdout == "No open questions found.\n"


def test_stats_count_every_page_of_runs(db, monkeypatch):
    monkeypatch.setattr(stats, "PAGE", 2)
    stored(db, big_map(broken=0), {"numbers": [0, 1, 2, 3]}, "map")
    graph, squares = as_json("stats")["graphs"]
    nodes = {node["node"]: node for node in graph["nodes"] + squares["nodes"]}
    assert graph["runs"] == {"done": 1, "paused": 1, "failed": 1}
    assert (nodes["pay"]["steps"], nodes["pay"]["failure_rate"], nodes["pay"]["retry_rate"]) == (2, 0.5, 0)
    assert (nodes["price"]["retry_rate"], nodes["price"]["cost"]) == (1, 0.75)
    assert (nodes["square[]"]["steps"], nodes["square[]"]["fallback_rate"]) == (4, 0.25)
    assert nodes["approve"]["p50"] is None
    assert as_json("stats", "--last", 3)["graphs"][0]["runs"] == {"paused": 1, "failed": 1}
    assert ["pay", "2", "50.0%"] in [line.split()[:3] for line in fanin("stats").stdout.splitlines()]


def test_percentiles_are_within_one_percent_in_few_buckets():
    durations = Durations()
    for step in range(1, 50_001):
        durations.add(step / 1000)
    assert [durations.percentile(50), durations.percentile(95)] == pytest.approx([25, 47.5], rel=0.01)
    assert len(durations.buckets) < 800


def test_a_damaged_run_is_still_listed_and_spoils_no_other(db):
    with contextlib.closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("UPDATE log SET entry = x'c1' WHERE place = (SELECT min(place) FROM log)")
    assert len(ids()) == 3
    assert as_json("stats")["graphs"][0]["unreadable"] == 1
    assert "damaged" in fanin("show", "done").stderr


def test_prune_deletes_only_old_runs_that_are_over(db):
    assert as_json("prune", "--older-than", "1h") == {"pruned": 0}
    assert fanin("prune", "--older-than", "0s", "--status", "failed").stdout == "Deleted 1 run.\n"
    assert as_json("prune", "--older-than", "0s") == {"pruned": 1}
    assert ids() == ["paused"]


async def test_reading_does_not_disturb_a_live_run(tmp_path):
    db = tmp_path / "live.db"

    def elsewhere(*words):
        return asyncio.get_running_loop().run_in_executor(None, lambda: as_json(*words, db=db))

    async def look(state):
        for words in (["runs"], ["stats"], ["questions"], ["report", "live", "-o", tmp_path / "live.html"]):
            await elsewhere(*words)
        seen = await elsewhere("show", "live")
        return {"seen": [seen["status"], seen["crashed"], seen["path"]]}

    async with SQLiteStore(db) as store:
        run = await chain("live", first=lambda state: None, look=look).compile(store=store).run({}, run_id="live")
    assert run.state["seen"] == ["running", False, ["first"]]


def test_a_running_run_that_no_process_has_is_shown_as_crashed(db):
    with contextlib.closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("UPDATE runs SET status = 'running' WHERE id = 'done'")
    assert "crashed" in fanin("show", "done").stdout
    assert fanin("runs", "--status", "running").stdout.splitlines()[1].split()[:3] == ["done", "orders", "crashed"]
    assert [run["crashed"] for run in as_json("runs")["runs"]] == [False, False, True]


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
@pytest.mark.parametrize("content", [None, b"", b"not a store" * 1000], ids=["missing", "empty", "foreign"])
def test_no_command_makes_a_store(tmp_path, monkeypatch, words, content):
    monkeypatch.chdir(tmp_path)
    before = {} if content is None else {"fanin.db": content}
    for name in before:
        (tmp_path / name).write_bytes(content)
    result = fanin(*words)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "fanin.db" in result.stderr
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("show nope", 1, "no run 'nope'"),
        ("show \udcff", 1, "run_id"),
        ("show done --at pay", 1, "Did you mean 'pay#1'?"),
        ("show done --step pay", 1, "Did you mean 'pay#1'?"),
        ("show done --at a --step b", 2, "not both"),
        ("runs --status broken", 2, "broken"),
        ("runs --since yesterday", 2, "neither an age"),
        ("runs --cursor x", 1, "page"),
        ("runs --db .", 1, "is a folder"),
        ("runs --db fanin.db/x", 1, "cannot be used"),
        ("runs --db scheme://name", 1, "A PostgreSQL URL looks like"),
        ("prune --older-than 30", 2, "not an age"),
        ("prune --older-than 1d --status running", 2, "cannot be pruned"),
        ("report done -o missing/report.html", 1, "cannot be written"),
        ("report done -o fanin.db", 1, "Choose another --output"),
    ],
    ids=ascii,
)
def test_a_mistake_gets_a_message_and_an_exit_status(db, words, status, message):
    result = fanin(*words.split())
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr


@pytest.mark.parametrize("words", [[], ["runs"], ["show"], ["show", "x"]])
@pytest.mark.parametrize("url", ["postgresql://u:hunter2@h/d", "postgres://h/d?password=hunter2"])
def test_url_in_the_wrong_place_is_repeated_without_its_password(db, words, url):
    result = fanin(*words, url)
    assert result.exit_code
    assert "***" in result.output
    assert "hunter2" not in result.output
