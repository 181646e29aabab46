"""Things that tests of runs say again and again."""

import asyncio
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from fanin import RunFailed


async def failure(app, cause, given=None, **options):
    """The `RunFailed` of a run that must fail with `cause`."""
    with pytest.raises(RunFailed) as caught:
        await app.run({} if given is None else given, **options)
    assert isinstance(caught.value.__cause__, cause), repr(caught.value.__cause__)
    assert caught.value.run.status == "failed"
    return caught.value


def returns(result):
    async def node(state):
        return result

    return node


def raises(error):
    async def node(state):
        raise error

    return node


async def forever(state):
    await asyncio.Event().wait()


async def turns(count=20):
    for _ in range(count):
        await asyncio.sleep(0)


def statuses(run):
    return {step.id: step.status for step in run.steps}


def python(code, *args):
    """The command that runs `code` in a new interpreter, where it can import `kit`."""
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, args)]


def output_of(code, *args):
    done = subprocess.run(python(code, *args), capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
