"""Stands where the services of a graph's write nodes would be, and notes what reaches them."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from fanin import Context

from ..tracing.records import jsonable


class Write(NamedTuple):
    """An outside write that was made, or would have been."""

    operation: str
    key: str
    arguments: Any
    """In JSON's types."""
    run_id: str
    step_id: str

    def record(self) -> dict[str, Any]:
        return {"operation": self.operation, "key": self.key, "arguments": self.arguments}


class Outbox:
    """With `send`, requests go through to the real service."""

    def __init__(self, send: bool) -> None:
        self.send = send
        self.writes: list[Write] = []
        self._receipts: dict[str, Any] = {}

    async def submit(
        self,
        ctx: Context,
        operation: str,
        key: str,
        arguments: Any,
        proceed: Callable[[], Awaitable[Any]],
        ignores_repeats: bool,
    ) -> Any:
        write = Write(operation, key, jsonable(arguments), ctx.run_id, ctx.step_id)
        receipt = await proceed() if self.send else "unsent-" + hashlib.sha256(ascii(key).encode()).hexdigest()[:8]
        if not (ignores_repeats and key in self._receipts):
            self.writes.append(write)
        self._receipts[key] = receipt
        return receipt

    async def lookup(self, key: str, proceed: Callable[[], Awaitable[Any]]) -> Any:
        return await proceed() if self.send else self._receipts.get(key)
