"""The write node: a refund, a message or a reply that must never be sent twice.

Its intent is committed before anything is sent. So whoever finds an intent with no outcome, after a timeout, a cancel
or a crash, knows that the request may have gone out, and asks instead of sending.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from fanin import BadInput, Command, Context, FaninError, NodeSpec

from .views import seen

logger = logging.getLogger("fanin")

FIELDS = ("idempotency_key", "write_status", "external_operation_id")

Status = Literal["confirmed", "unknown", "failed"]


class Rejected(FaninError):
    """Raise this in `submit` when it is certain that the write was not made."""


def write(
    submit: Callable[..., Any],
    *,
    operation: str,
    key: str | Callable[[Any], str],
    lookup: Callable[..., Any] | None,
    otherwise: str,
    arguments: Sequence[str] | Callable[[Any], Any] | None = None,
    idempotent: bool = False,
) -> NodeSpec:
    """A node that calls `submit(arguments, key)` at most once for each key, in all the runs of a store.

    `submit` gives the service's id of the operation. `lookup(key)` gives that id if the service has made the write, and
    None if it knows of none. Either may be sync or async, and may take `ctx`.

    `key` is a field or `fn(state)`. `arguments` are a list of fields or `fn(state)`, and by default the state that the
    node sees. The same key with other arguments raises `KeyReused`. `idempotent` declares that the service ignores a
    repeated key, which allows a write whose fate is unknown to be sent again.

    The node writes `idempotency_key`, `write_status` and `external_operation_id`. Unless the status is "confirmed", it
    goes to `otherwise` instead of following its edges.
    """
    if not callable(submit) or not (lookup is None or callable(lookup)) or not (isinstance(key, str) or callable(key)):
        raise BadInput("write takes functions as submit and lookup, and a field or a function as key.")
    if isinstance(arguments, str):
        raise BadInput(f"write takes a list of fields or a function as arguments, not {arguments!r}.")
    node = _Write(submit, operation, key, lookup, otherwise, arguments, idempotent)
    return NodeSpec(node.run, outside=True, writes=FIELDS, destinations=[otherwise])


@dataclass(frozen=True, eq=False)
class _Write:
    submit: Callable[..., Any]
    operation: str
    key: str | Callable[[Any], str]
    lookup: Callable[..., Any] | None
    otherwise: str
    arguments: Sequence[str] | Callable[[Any], Any] | None
    idempotent: bool

    async def run(self, state: Any, ctx: Context) -> Command[str]:
        fields = seen(state)
        key = fields[self.key] if isinstance(self.key, str) else self.key(state)
        if self.arguments is None:
            arguments = state
            identity = {name: value for name, value in fields.items() if not _is_outcome(name, value)}
        elif callable(self.arguments):
            arguments = identity = self.arguments(state)
        else:
            arguments = identity = {name: fields[name] for name in self.arguments}

        intent = await ctx.intend(key, self.operation, identity)
        status: Status = "confirmed"
        external_id, error = intent.external_id, None
        if intent.status == "new":
            status, external_id, error = await self._send(ctx, arguments, key)
        elif intent.status == "unknown":
            status, external_id = await self._look_up(ctx, key)
        if status == "unknown" and self.idempotent:
            status, external_id, error = await self._send(ctx, arguments, key)
            if status == "failed":  # That says nothing of the request before it.
                status = "unknown"
        await ctx.settle(key, self.operation, status, external_id, error)

        if status != "confirmed":
            if error is not None and ctx.will_retry(error):
                raise error
            logger.warning("The %s of step %s of run %r is %s", self.operation, ctx.step_id, ctx.run_id, status)
        update = dict(zip(FIELDS, (key, status, external_id), strict=True))
        return Command(update=update, goto=None if status == "confirmed" else self.otherwise)

    async def _send(self, ctx: Context, arguments: Any, key: str) -> tuple[Status, str | None, Exception | None]:
        try:
            send = partial(ctx.invoke, self.submit, arguments, key, timeout=ctx.timeout)
            result = await ctx.hooks.outside(ctx, "submit", self.operation, key, arguments, send)
        except Exception as error:
            if _certainly_not_made(error):
                return "failed", None, error
            return *await self._look_up(ctx, key), error
        if _says_no(result):
            return *await self._look_up(ctx, key), None
        return "confirmed", None if result is None else str(result), None

    async def _look_up(self, ctx: Context, key: str) -> tuple[Status, str | None]:
        if self.lookup is None:
            return "unknown", None
        try:
            ask = partial(ctx.invoke, self.lookup, key, timeout=ctx.timeout)
            found = await ctx.hooks.outside(ctx, "lookup", self.operation, key, None, ask)
        except Exception as error:
            logger.warning(
                "The lookup of step %s of run %r raised %s", ctx.step_id, ctx.run_id, ctx.masked(repr(error))
            )
            return "unknown", None
        # "Not found" proves nothing: the request may still be on its way.
        return ("confirmed", str(found)) if (found or type(found) is int) and not _says_no(found) else ("unknown", None)


def _is_outcome(name: str, value: Any) -> bool:
    """What a write node has put in the state, also under a namespace, is no argument. Nor is a field that is None."""
    return name in FIELDS or value is None or (isinstance(value, Mapping) and "write_status" in value)


def _certainly_not_made(error: Exception) -> bool:
    """`Rejected`, or an HTTP status by which a service says that it did nothing. 408 and 409 don't say so."""
    status = _http_status(error) or _http_status(getattr(error, "response", None))
    return isinstance(error, Rejected) or status in (400, 401, 402, 403, 404, 405, 422, 429)


def _says_no(result: Any) -> bool:
    """False, or an HTTP error that was returned and not raised, is no id of a write."""
    return result is False or _http_status(result) >= 300


def _http_status(holder: Any) -> int:
    statuses = (getattr(holder, name, None) for name in ("status_code", "status"))
    return next((status for status in statuses if isinstance(status, int)), 0)
