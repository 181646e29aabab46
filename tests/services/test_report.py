"""The report, as a real Chromium shows it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.browser import chromium
from kit.seeing import HOSTILE, big_map, chain, fanin, nested, stored, with_orders

pytestmark = [pytest.mark.services, pytest.mark.timeout(600)]  # The first test may have to install Chromium.


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    db = with_orders(tmp_path_factory.mktemp("report") / "runs.db")
    stored(db, big_map(broken=700), {"numbers": list(range(1000))}, "map")
    stored(db, nested(), {"numbers": [1, 2, 3], "laps": 0}, "nested")
    odd = chain("<b>graph</b>", **{"<i>a/b</i>": lambda state: {"<u>": 2**63 + 1, "long": "x" * 30_000 + "end"}})
    stored(db, odd, {}, "<s>odd</s>")
    return db


@pytest.fixture(scope="module")
def browser(db):
    with chromium() as browser:
        yield browser


@pytest.fixture
def report(browser, db, tmp_path):
    """Opens a run's report. It must ask for nothing but itself, and log no error."""
    file, requests, complaints = tmp_path / "report.html", [], []
    with browser.new_context(offline=True, viewport={"width": 1400, "height": 800}) as context:
        page = context.new_page()
        page.set_default_timeout(10_000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda message: complaints.append(message.text))

        def open_report(run_id):
            # On a thread, since Playwright has an event loop running on this one.
            with ThreadPoolExecutor() as pool:
                assert pool.submit(fanin, "report", run_id, "--output", file, db=db).result().exit_code == 0
            page.goto(file.as_uri())
            return page

        yield open_report
    assert (requests, complaints) == ([file.as_uri()], [])


def data(page, selector, *names):
    found = page.locator(selector).evaluate_all("elements => elements.map(element => ({...element.dataset}))")
    return [">".join(each[name] for name in names) for each in found]


def rows(page, which=""):
    return data(page, f".row{which}", "step")


def details(page):
    return page.inner_text("#details")


def test_the_path_taken_and_the_critical_path_are_marked(report):
    page = report("done")
    assert set(data(page, ".current .node:not(.taken)", "node")) == {"approve"}
    assert set(data(page, ".current .edge:not(.taken)", "source", "target")) == {"check>approve", "approve>pay"}
    assert rows(page, ".critical") == ["price#1", "check#1", "pay#1"]
    price, check = (page.locator(f"[data-step='{step}'] .bar").bounding_box() for step in ("price#1", "check#1"))
    assert price["x"] < check["x"]


def test_a_click_on_a_step_or_a_node_shows_its_writes_errors_and_route(report):
    page = report("done")
    page.click("[data-step='price#1']")
    for shown in ("price\n7", "ConnectionError: no answer for [secret]", "look_up", "cost 0.25", "2 attempts"):
        assert shown in details(page)
    page.click(".node[data-node=check]")
    assert "risky = false" in details(page)
    assert rows(page, ".selected") == ["check#1"]


def test_a_failed_run_opens_at_its_error_and_its_text_stays_text(report):
    page = report("failed")
    assert rows(page, ".selected.failed") == ["pay#1"]
    assert data(page, ".node.failed", "node") == ["pay"]
    assert HOSTILE.replace("\x1b", "\\u{1b}").replace("\u202e", "\\u{202e}") in details(page)
    assert (page.title(), page.locator("img").count()) == ("orders: failed", 0)


def test_odd_names_large_numbers_and_long_values_are_shown_exactly(report):
    page = report("<s>odd</s>")
    page.click(".node.done")
    assert page.inner_text("h1") == "<b>graph</b>: <s>odd</s>"
    assert f"<u>\n{2**63 + 1}" in details(page)
    assert "xend" not in details(page)
    page.click("text=show all")
    assert "xend" in details(page)
    assert page.locator("b, i, u, s").count() == 0


def test_a_paused_run_opens_at_its_question(report):
    page = report("paused")
    assert rows(page, ".selected.paused") == ["approve#1"]
    assert '"amount": 500' in details(page)
    assert set(data(page, ".node:not(.taken)", "node")) == {"pay", "__end__"}


def test_a_large_map_is_folded_and_any_item_can_be_found(report):
    page = report("map")
    assert "square#1[700]" in rows(page)
    assert (before := len(rows(page))) < 20
    page.click("#rows .more")
    assert len(rows(page)) > before + 190
    page.check("#only-problems")
    assert rows(page) == ["square#1[700]"]
    page.uncheck("#only-problems")
    page.fill("#search", str(987**2))
    page.click("[data-step='square#1[987]']")
    assert f"[{987**2}]" in details(page)


def test_a_failure_in_a_subgraph_is_drawn_in_that_subgraph_and_a_loop_lists_its_laps(report):
    page = report("nested")
    assert rows(page, ".selected") == ["work#1[1]/square#1"]
    assert data(page, ".current .node.failed", "node") == ["square"]
    page.click("text=whole run")
    assert data(page, ".current .node.failed", "node") == ["work"]
    assert "count>count" in data(page, ".current .edge.taken", "source", "target")
    page.click(".current .node[data-node=count]")
    assert rows(page) == ["count#1", "count#2", "count#3"]
    page.click("#only-node")
    assert "work#1" in rows(page)
