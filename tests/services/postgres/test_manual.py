"""The deployment page's program and the benchmark's row, which both need a server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kit.manual import blocks
from kit.postgres import sql

pytestmark = pytest.mark.services

ROOT = Path(__file__).parents[3]


async def test_the_program_of_the_deployment_page_runs(url):
    (program,) = blocks("deployment.md", "python")
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"DATABASE_URL": url}, check=True, timeout=60)
    assert await sql(url, "SELECT status FROM runs") == [("done",)]


async def test_the_benchmark_row_needs_its_option_and_leaves_no_schema(postgres, tmp_path):
    def bench(*more):
        options = ["-w", "postgres", "-l", "fanin", "--width", "3", "--rounds", "1", "--no-chart", "--output", tmp_path]
        command = [sys.executable, "-m", "benchmarks", *options, *more]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=100)

    assert "No workload matches" in bench().stderr
    done = bench("--postgres", postgres.url())
    assert done.returncode == 0, done.stderr
    assert "ticket_x3_postgres" in (tmp_path / "results.json").read_text()
    assert not await sql(postgres.url(), "SELECT FROM pg_namespace WHERE nspname LIKE 'bench%'")
