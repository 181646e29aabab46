"""What the report works out. The page itself is tested in a browser, with the services."""

import tomllib
from pathlib import Path

import pytest

from fanin import Step
from fanin.tracing.report.timing import node_path, timing, whole_of
from kit.browser import find_chromium
from kit.services import ServiceError


def step(id, start, end, after="", status="done"):
    return Step(id, id.partition("#")[0], status, 1, [], {}, after.split(), [], 1000 + start, end - start, None)


def test_the_critical_path_follows_the_last_arrival_not_the_longest_step():
    steps = [step("a#1", 0, 5), step("b#1", 0, 3), step("c#1", 3, 6, "b#1"), step("j#1", 6, 7, "a#1 c#1")]
    assert timing(steps).critical == ["b#1", "c#1", "j#1"]


def test_the_critical_path_goes_into_the_last_item_and_its_subgraph():
    steps = [
        step("a#1", 0, 1),
        *(step("m#1[0]/x#1", 1, 2), step("m#1[0]/y#1", 2, 5, "m#1[0]/x#1"), step("m#1[0]", 1, 5, "a#1")),
        *(step("m#1[1]/x#1", 1, 4), step("m#1[1]", 1, 4, "a#1")),
        step("m#1", 1, 5, "a#1"),
    ]
    assert timing(steps).critical == ["a#1", "m#1", "m#1[0]", "m#1[0]/x#1", "m#1[0]/y#1"]


def test_the_critical_path_passes_a_skipped_step_and_leaves_out_a_cancelled_one():
    skipped = step("s#1", -1000, -1000, "a#1", "skipped")
    steps = [step("a#1", 0, 4), skipped, step("b#1", 0, 2), step("j#1", 4, 5, "s#1 b#1")]
    found = timing([*steps, step("loser#1", 0, 6, status="cancelled")])
    assert (found.critical, found.wall) == (["a#1", "j#1"], 6)


def test_the_critical_path_goes_on_past_a_step_whose_clock_was_ahead():
    assert timing([step("a#1", 0, 3), step("b#1", 1, 2, "a#1")]).critical == ["a#1", "b#1"]


def test_a_day_of_pause_inside_a_subgraph_does_not_hide_the_steps():
    day = 86400
    steps = [step("s#1/a#1", 0, 1), step("s#1/b#1", day, day + 1, "s#1/a#1"), step("s#1", day, day + 1)]
    found = timing(steps)
    assert (found.wall, [gap.seconds for gap in found.gaps]) == (day + 1, [day - 1])
    assert found.places["s#1/b#1"] == pytest.approx((1.08, 2.08))
    assert found.places["s#1"] == pytest.approx((0, found.length))


def test_a_run_with_no_timed_step_has_no_axis():
    assert timing([step("a#1", -1000, -1000, status="running")]).places == {}


@pytest.mark.parametrize(
    ("step_id", "whole", "path"),
    [("a/b#2", "", "a/b"), ("m#1[30]", "m#1", "m[]"), ("m#1[3]/x[0]/y#12", "m#1[3]", "m[]/x[0]/y")],
)
def test_an_id_gives_its_whole_and_its_node(step_id, whole, path):
    assert (whole_of(step_id), node_path(step_id)) == (whole, path)


def test_a_chromium_that_cannot_be_installed_is_an_error_that_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("FANIN_TEST_CHROMIUM", raising=False)
    with pytest.raises(ServiceError, match="set FANIN_TEST_CHROMIUM"):
        find_chromium()


def test_every_file_of_the_page_is_declared_for_the_wheel():
    root = Path(__file__).parents[2]
    declared = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]
    folder = root / "tracing" / "report"
    shipped = {file for pattern in ["*.py", *declared["fanin.tracing.report"]] for file in folder.glob(pattern)}
    assert shipped == {file for file in folder.iterdir() if file.is_file()}
