import subprocess
import sys
import threading

import pytest

from fanin.examples import map_reduce, review_loop, specialists


async def test_map_reduce_merges_every_document_in_order():
    documents = {"z": "Apples, apples and cherries.", "a": "", "m": "cherries; APPLES; bananas"}
    run = await map_reduce.build_graph().compile().run({"documents": documents})
    assert run.path == ["count", "rank"]
    assert list(run.state["lengths"].items()) == [("z", 4), ("a", 0), ("m", 3)]
    assert run.state["total"] == 7
    assert run.state["counts"] == {"apples": 3, "and": 1, "cherries": 2, "bananas": 1}
    assert run.state["commonest"] == ["apples", "cherries", "bananas"]


async def test_map_reduce_counts_four_documents_at_a_time(monkeypatch):
    four, inside, seen = threading.Barrier(4, timeout=30), set(), []

    def count(survey, title):
        inside.add(title)
        four.wait()
        seen.append(len(inside))
        four.wait()
        inside.remove(title)

    monkeypatch.setattr(map_reduce, "count", count)
    await map_reduce.build_graph().compile().run({"documents": dict.fromkeys("abcdefghijkl", "")})
    assert seen == [4] * 12


async def edit(max_length):
    return await review_loop.build_graph().compile().run({"text": review_loop.NOTICE, "max_length": max_length})


async def test_review_loop_stops_at_the_first_draft_that_fits():
    run = await edit(70)
    assert run.path == ["generate", "review"] * 3 + ["accept"]
    assert run.state["drafts"][-1] == "To sign in you must reset your password, because it has expired."


async def test_review_loop_gives_up_after_two_drafts_that_are_no_better():
    run = await edit(40)
    assert run.path[-1] == "give_up"
    assert [len(draft) for draft in run.state["drafts"]] == [86, 73, 64, 55, 55, 55]
    assert run.state["outcome"] == "gave up, 15 characters over"


async def test_specialists_keep_to_their_namespaces_and_their_usage_adds_up():
    code = "try: run(line, shell=True)\nexcept: pass"
    run = await specialists.build_graph().compile().run({"code": code})
    shell, bare = "line 1: shell=True lets its input run commands", "line 2: a bare except also catches Ctrl-C"
    assert run.state == {
        "code": code,
        "security": {"comments": [shell]},
        "bugs": {"comments": [bare]},
        "report": [f"[security] {shell}", f"[bugs] {bare}"],
    }
    assert (run.usage.input_tokens, run.usage.output_tokens) == (10, 16)
    assert run.usage.cost == pytest.approx(26 * specialists.PRICE_PER_TOKEN)


async def test_specialists_find_nothing_in_sound_code():
    run = await specialists.build_graph().compile().run({"code": "def double(x=1): return 2 * x"})
    assert run.state["report"] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("map_reduce", ["words in 10 documents"]),
        ("review_loop", ["3 drafts: accepted", "6 drafts: gave up"]),
        ("specialists", ["[security] line 3: eval()", "[bugs] line 1: a mutable default", "(made up)"]),
    ],
)
def test_each_example_runs_as_a_module(name, expected, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", f"fanin.examples.{name}"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert all(text in done.stdout for text in expected), done.stdout
