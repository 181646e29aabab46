import io
from types import SimpleNamespace

import pytest
from rich.console import Console

from fanin.cli.timeline import print_timeline


def step(step_id, started=0.0, duration=0.0, **fields):
    defaults = {"status": "done", "attempts": 1}
    return SimpleNamespace(id=step_id, started=started, duration=duration, **defaults | fields)


def printed(printer, steps, width=80):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    printer(console, steps)
    return console.file.getvalue().splitlines()


def bar(line):
    return range(line.index("█"), line.rindex("█") + 1)


@pytest.mark.parametrize("width", [60, 80, 120])
def test_parallel_steps_overlap_and_their_successor_follows(width):
    steps = [step("a#1", 100, 1), step("b#1", 100, 2), step("c#1", 102, 1)]
    *rows, summary = printed(print_timeline, steps, width)
    a, b, c = map(bar, rows)
    assert a.start == b.start < a.stop < b.stop == c.start
    assert summary == "Wall time 3,000 ms; the steps add up to 4,000 ms."


def test_instant_step_is_still_drawn():
    assert len(bar(printed(print_timeline, [step("a#1")])[0])) == 1


def test_skipped_step_has_no_bar_and_no_share_of_the_time():
    _, skipped, summary = printed(print_timeline, [step("a#1", 100, 1), step("b#1", status="skipped")])
    assert skipped.split() == ["b#1", "skipped"]
    assert summary.startswith("Wall time 1,000 ms")


def test_paused_step_has_its_bar_and_a_running_one_does_not_move_the_axis():
    steps = [step("a#1", 100, 1), step("b#1", 101, 1, status="paused"), step("c#1", status="running")]
    a, paused, running, summary = printed(print_timeline, steps)
    assert (bar(a).stop, paused.split()[-1]) == (bar(paused).start, "paused")
    assert running.split() == ["c#1", "running"]
    assert summary.startswith("Wall time 2,000 ms")


def test_run_whose_only_step_is_running_still_shows_it():
    assert [line.split() for line in printed(print_timeline, [step("a#1", status="running")])] == [["a#1", "running"]]
