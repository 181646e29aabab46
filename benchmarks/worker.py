"""One library on one case, alone in a process: a line in asks for a sample, and a line out gives it."""

import asyncio
import json
import os
import sys
import traceback
from contextlib import aclosing
from pathlib import Path
from typing import Any, TextIO

from benchmarks.cases import Case
from benchmarks.libraries import builders
from benchmarks.meters import METERS


async def serve(job: dict[str, Any], answers: TextIO) -> None:
    case = Case(**job["case"])
    builder = builders(job["module"], case.kind)[job["variant"]]
    async with aclosing(METERS[job["meter"]](builder, case, Path(job["folder"]))) as samples:
        # This read blocks the loop on purpose: nothing here may run during another library's turn.
        while sys.stdin.readline():
            print(json.dumps(await anext(samples)), file=answers, flush=True)


if __name__ == "__main__":
    # Whatever a library prints goes to stderr, clear of the answers.
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        try:
            asyncio.run(serve(json.loads(sys.argv[1]), answers))
        except Exception as error:
            # The traceback first: once it has an answer, the harness may end this process.
            traceback.print_exc()
            print(f"{type(error).__name__}: {error}".splitlines()[0], file=answers, flush=True)
