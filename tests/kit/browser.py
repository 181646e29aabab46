"""A real Chromium, which is kept off the network."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from .services import ServiceError

# Playwright adds --headless and a new profile.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium() -> str:
    """FANIN_TEST_CHROMIUM, or the one on PATH. Failing those, root installs it with apt."""
    named = os.environ.get("FANIN_TEST_CHROMIUM")
    if found := named or shutil.which("chromium") or shutil.which("chromium-browser"):
        return found
    apt = shutil.which("apt-get")
    if apt is None or os.geteuid() != 0:
        raise ServiceError(
            "The report's tests need Chromium, and can install it only as root, with apt-get. "
            "Install it, or set FANIN_TEST_CHROMIUM to the path of a Chromium or Chrome."
        )
    for words in (["update"], ["install", "--yes", "--no-install-recommends", "chromium", "fonts-dejavu-core"]):
        variables = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        done = subprocess.run([apt, *words], env=variables, capture_output=True, text=True, timeout=500)
        if done.returncode:
            raise ServiceError(f"apt-get {words[0]} could not get Chromium:\n{done.stdout}{done.stderr}")
    if (found := shutil.which("chromium")) is None:
        raise ServiceError("apt-get installed chromium, but it is not on PATH.")
    return found


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = find_chromium()
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as browser:
        yield browser
