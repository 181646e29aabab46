"""Where a test or a grader can step into a run."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Literal

lazy from .context import Context

Proceed = Callable[[], Awaitable[Any]]


class Hooks:
    """Override some of these, and pass the object to `App.using`. As they are, they change nothing."""

    async def attempt(self, ctx: Context, proceed: Proceed) -> Any:
        """Around each attempt of a node or a subgraph, under its timeout. Gives the node's result."""
        return await proceed()

    def recall(self, ctx: Context, name: str, key: str) -> tuple[Any] | None:
        """Before a `ctx.call` is made: its result in a tuple, to stand in for it; or None, to let it be made.

        `key` is the same for equal calls of a step in any run, as in `Run.results`.
        """
        return None

    async def outside(
        self,
        ctx: Context,
        action: Literal["submit", "lookup"],
        operation: str,
        key: str,
        arguments: Any,
        proceed: Proceed,
    ) -> Any:
        """Around each request of a write node. Gives what its `submit` or `lookup` would."""
        return await proceed()

    async def back_off(self, delay: float) -> None:
        """The wait before a retry."""
        await asyncio.sleep(delay)
