"""The manual's programs run, its links lead somewhere, and it shows the public names as they are."""

import importlib
import inspect
import re
import subprocess
import sys

import pytest

import fanin
from kit.manual import ROOT, blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
# The programs of these pages need a server. test_manual.py, test_workers.py and test_otlp.py run them beside one.
PROGRAMS = {
    page.name: program
    for page in PAGES
    if page.name not in ("deployment.md", "temporal.md", "tracing.md")
    and (program := "\n".join(blocks(page, "python")))
}


@pytest.mark.parametrize("page", PROGRAMS)
def test_the_python_of_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(PROGRAMS[page], encoding="utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_architecture_names_each_module_of_the_engine():
    named = names_in_code((ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"))
    assert {module.stem for module in (ROOT / "engine").glob("[a-z]*.py")} - named == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def names_in_code(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


@pytest.mark.parametrize("package", ["events", "nodes", "evals", "tracing", "temporal", "langgraph"])
def test_each_public_name_of_a_package_is_shown(package):
    shown = {name for page in PAGES for name in names_in_code(page.read_text(encoding="utf-8"))}
    assert set(importlib.import_module(f"fanin.{package}").__all__) - shown == set()


def test_the_reference_has_each_public_name_and_node_option():
    assert {*fanin.__all__, *fanin.NodeOptions.__annotations__} - names_in_code(REFERENCE) == set()


def test_the_calls_in_the_reference_have_their_real_parameters():
    owners = {"": fanin, "graph": fanin.StateGraph, "app": fanin.App, "ctx": fanin.Context, "store": fanin.Store}
    calls = re.findall(r"`(?:await )?(?:(\w+)\.)?(\w+)\(([^`]+)\)`", REFERENCE)
    assert {owner for owner, _, _ in calls} == set(owners)
    for owner, name, shown in calls:
        real = [word for word in inspect.signature(getattr(owners[owner], name)).parameters if word != "self"]
        assert re.findall(r"\w+", shown) == real, name
