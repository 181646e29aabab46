"""Under failing nodes, disconnects, cancels, kills and a full disk, the service loses, repeats and leaks nothing.

Three rounds of tickets here, and ten minutes of them by `make test-soak`. The seed fixes what each customer does,
though not how their requests interleave.
"""

import asyncio
import logging
import os
import sys
import time
from collections import Counter

import pytest

from fanin import SQLiteStore
from fanin.examples.service.lookups import serving_lookups
from kit.soak import FlakyDesk, Soak

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")

SECONDS = float(os.environ.get("SOAK_SECONDS", 0))
SEED = int(os.environ.get("SOAK_SEED", 1))
# The growth allowed to caches that are still filling. It is the same for any length, so a long soak finds a slow leak.
SLACK = {"tasks": 0, "threads": 0, "descriptors": 0, "blocks": 5000, "resident_kib": 16 * 1024}


async def rounds(soak, until, kill=False):
    await soak.round(kill=kill)
    while time.monotonic() < until:
        await soak.round(kill=kill)


async def at_rest(soak, store, like=None):
    """What the service holds once every run is over, given time to come down to about what it was `like`."""
    deadline = time.monotonic() + 20
    while True:
        unfinished, held = await store.runs(status="running"), soak.ask("/holdings")
        grown = [name for name in like or () if held[name] > like[name] + SLACK[name]]
        if not (unfinished or grown) or time.monotonic() > deadline:
            return held
        await asyncio.sleep(0.1)


async def soaked(soak, database):
    began = time.monotonic()
    soak.start()
    await rounds(soak, began + SECONDS * 0.4, kill=True)
    await rounds(soak, began + SECONDS * 0.5)  # A kill would hide a leak, so one process does the rest.
    async with SQLiteStore(database) as store:
        soak.warm, earlier = await at_rest(soak, store), soak.happened["tickets"]
        await rounds(soak, began + SECONDS)
        soak.held = await at_rest(soak, store, like=soak.warm)
        soak.unfinished = await store.runs(status="running")
        told_of = {*soak.results, *(ticket for ticket, _ in soak.steps)}
        soak.stored = {ticket: await store.get(ticket) for ticket in told_of}
    print(f"\nOver the last {soak.happened['tickets'] - earlier} tickets: from {soak.warm} to {soak.held}")


@pytest.fixture(scope="module")
def soak(tmp_path_factory):
    desk, database = FlakyDesk(SEED), tmp_path_factory.mktemp("soak") / "runs.db"
    with pytest.MonkeyPatch.context() as patch, serving_lookups(desk) as url, Soak(database, url, SEED) as soak:
        patch.setattr(logging.getLogger("uvicorn.error"), "disabled", True)  # The lookups' own failures.
        asyncio.run(soaked(soak, database))
    soak.sent = desk.sent
    ended = Counter(status for status, _ in soak.results.values())
    print(f"{dict(soak.happened)}, {desk.failures} failed calls, {len(desk.sent)} outside writes")
    print(f"Acknowledged: {dict(ended)}, {len(soak.steps)} steps")
    assert min(desk.failures, soak.happened["disconnects"], ended["done"], ended["cancelled"], len(soak.steps)) > 0
    return soak


# A step that began after its acknowledgement was lost, and has been run again.


def test_no_acknowledged_run_is_lost(soak):
    for ticket, (status, told) in soak.results.items():
        run = soak.stored[ticket]
        assert (run.status, [step.id for step in run.steps if step.started > told]) == (status, []), ticket


def test_no_acknowledged_step_is_lost(soak):
    for (ticket, step_id), told in soak.steps.items():
        kept = [step.id for step in soak.stored[ticket].steps if step.status == "done" and step.started < told]
        assert step_id in kept, ticket


def test_every_run_that_was_cut_off_is_picked_up(soak):
    assert soak.unfinished == []


def test_no_outside_write_is_made_twice(soak):
    assert [target for target, count in Counter(sent.target for sent in soak.sent).items() if count > 1] == []


@pytest.mark.parametrize("what", SLACK)
def test_the_service_does_not_grow(soak, what):
    assert soak.held[what] <= soak.warm[what] + SLACK[what]
