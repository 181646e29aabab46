"""`fanin eval`, `fanin shadow` and `fanin export`."""

import json
import sys
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from fanin import SQLiteStore
from fanin.cli.main import app
from kit.grading import LARGE, PAID, SMALL, Bank, shop

SHOP = ["kit.grading:shop", "--deps", "kit.grading:Bank"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    cases = [{"case_id": "small", "input": SMALL}, {"case_id": "large\x1b[2J", "input": LARGE, "expected_path": PAID}]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    (tmp_path / "empty.yaml").touch()
    (tmp_path / "stricter.py").write_text("from kit.grading import shop\nprint('loading')\ngraph = shop(limit=10)")
    return tmp_path


@pytest.fixture
def stored():
    with SQLiteStore("fanin.db") as store:
        app = shop().compile(store=store)
        app.run_sync(SMALL, run_id="paid", deps=Bank())
        for run_id, order in (
            ("number", "1e3"),
            ("chinese", "退款"),
            ("odd", "\x1b[2J\u2028: no"),
            ("mail", "a@example.com"),
        ):
            app.run_sync({**LARGE, "order": order}, run_id=run_id, deps=Bank())


def fanin(*words, **options):
    return CliRunner().invoke(app, words, catch_exceptions=False, **options)


def test_a_failure_is_shown_with_its_first_step_and_exits_with_1():
    done = fanin("eval", *SHOP, "cases.json", "--junit", "out/report.xml")
    assert done.exit_code == 1
    assert "large\\x1b[2J (cases.json:1)  first differs at verify#1" in done.stdout
    assert ["validation_recall", "n/a"] in [line.split() for line in done.stdout.splitlines()]
    assert "Write nodes send nothing. All other node code, tools and models run for real." in done.stderr
    assert ElementTree.parse("out/report.xml").getroot().get("failures") == "1"


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("--only small", 0),
        ("--only small --max cost=0.1", 1),
        ("--only small --check no_write_before=ask", 1),
        ("--min pass_rate=50%", 0),
        ("--min pass_rate=0.5 --min path_accuracy=0.1", 1),
    ],
)
def test_thresholds_and_checks_decide_the_exit_status(options, status):
    assert fanin("eval", *SHOP, "cases.json", *options.split()).exit_code == status


def test_a_terminal_gets_a_progress_bar():
    done = fanin("eval", *SHOP, "cases.json", env={"FORCE_COLOR": "1", "TTY_COMPATIBLE": "1", "TERM": "xterm"})
    assert "2/2" in done.stderr


def test_json_is_all_that_is_printed_whatever_the_graph_prints():
    done = fanin("eval", "stricter.py:graph", *SHOP[1:], "cases.json", "--json")
    report = json.loads(done.stdout)
    assert (report["passed"], report["total"], report["metrics"]["validation_recall"]) == (False, 2, None)
    assert [case["first_step"] for case in report["cases"]] == [None, "verify#1"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("eval empty.yaml --json", "empty.yaml: The file has no cases"),
        ("eval absent.yaml", "cannot be read"),
        ("eval cases.json --only smal", "Did you mean 'small'?"),
        ("eval cases.json --min pass_rate", "takes METRIC=NUMBER"),
        ("eval cases.json --min pass_rate=nan", "from 0 to 1"),
        ("eval cases.json --check no_write_before=verfy", "Did you mean 'verify'?"),
        ("eval cases.json --verdict-field verifed", "Did you mean 'verified'?"),
        ("eval cases.json --deps kit.grading:Bnak", "Did you mean 'Bank'?"),
        ("eval cases.json --timeout 0", "above 0"),
        ("eval cases.json --junit cases.json", "would write XML over"),
        ("eval cases.json --junit cases.json/report.xml", "cannot be written"),
        ("shadow --db absent.db", "There is no store"),
        ("shadow absent", "has no run 'absent'"),
        ("shadow --ignore amont", "Did you mean 'amount'?"),
    ],
)
def test_a_mistake_exits_with_2_and_one_message(stored, words, message):
    command, *rest = words.split()
    done = fanin(command, *SHOP, *rest)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


def test_shadow_lists_what_changed(stored):
    same = fanin("shadow", *SHOP)
    assert (same.exit_code, same.stdout) == (0, "5 the same, 0 changed.\n")
    assert "All other code runs for real." in same.stderr
    assert "paid  first differs at verify#1" in fanin("shadow", "stricter.py:graph", *SHOP[1:]).stdout
    changed = fanin("shadow", "stricter.py:graph", "paid", "number", *SHOP[1:], "--json")
    assert changed.exit_code == 1
    assert [bool(run["differences"]) for run in json.loads(changed.stdout)["runs"]] == [True, False]


@pytest.mark.parametrize("format", ["yaml", "jsonl", "json"])
def test_exported_runs_add_up_to_a_file_that_passes(stored, folder, format):
    text = "".join(fanin("export", run, "--format", format).stdout for run in ("paid", "number", "chinese", "odd"))
    assert "\x1b" not in text
    assert ("退款" in text) == (format == "yaml")
    (folder / f"exported.{format}").write_text(text, encoding="utf-8")
    assert fanin("eval", *SHOP, f"exported.{format}").stdout.endswith("4 passed, 0 failed.\n")


def test_deps_that_are_an_instance_are_entered_once_for_all_cases(folder):
    code = "import contextlib, kit.grading\n@contextlib.contextmanager\ndef opened(): yield kit.grading.Bank()\n"
    (folder / "shared_bank.py").write_text(code + "bank = opened()")
    assert "1 passed, 1 failed" in fanin("eval", SHOP[0], "cases.json", "--deps", "shared_bank.py:bank").stdout


@pytest.mark.parametrize("words", [["export", "id-open-sesame"], ["shadow", *SHOP, "--json"]])
def test_a_run_that_is_named_after_its_secret_is_masked(words):
    with SQLiteStore("fanin.db") as store:
        shop().compile(store=store).run_sync({**SMALL, "token": "open-sesame"}, run_id="id-open-sesame", deps=Bank())
    printed = fanin(*words).stdout
    assert "id-[secret]" in printed
    assert "sesame" not in printed


def test_export_says_what_it_masked(stored):
    done = fanin("export", "mail", "--json")
    assert json.loads(done.stdout)["input"]["order"] == "[email]"
    assert "Masking changed input" in done.stderr
    assert "a@example.com" in fanin("export", "mail", "--unmasked").stdout
    assert fanin("export", "absent").exit_code == 1
