"""What a new process pays before its first run."""

import asyncio
import os
import sys
from subprocess import DEVNULL

from benchmarks.cases import Builder, Case, Run, Setup
from benchmarks.nodes import Writes


def python(code: str) -> Builder:
    """Times a new interpreter that runs `code`. The warm-up leaves it the bytecode that an installed package has."""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    async def build(case: Case, setup: Setup) -> Run:
        async def run(number: int) -> Writes:
            process = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdout=DEVNULL, env=env)
            return {"status": await process.wait()}

        return run

    return build
