"""The SDK's clients: one for each event loop and endpoint, open for as long as someone holds it.

Connections belong to the loop that opened them, and nothing says when a loop is about to close. So the last holder
closes the client, and none is left for the collector.
"""

import asyncio
import contextlib
import functools
import os
import re
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import anyio
lazy import httpx2
lazy import openai

if TYPE_CHECKING:  # Not `lazy`: a dataclass reads its annotations, which would import at once.
    from openai import AsyncOpenAI

NO_KEY = "none"
"""The SDK insists on a key, though a local server needs none."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    base_url: str
    api_key: str = field(repr=False)
    foreign: bool
    """Whether it is another address than the one that the OPENAI_ variables are meant for."""

    def without_key(self, value: Any) -> Any:
        """Text or JSON from the server, which may echo the key."""
        if isinstance(value, dict):
            return {name: self.without_key(part) for name, part in value.items()}
        if isinstance(value, list):
            return [self.without_key(part) for part in value]
        if not isinstance(value, str) or (key := self.api_key.strip()) in ("", NO_KEY):
            return value
        spellings = "|".join(map(re.escape, (key, repr(key)[1:-1])))
        # A stand-in such as "x" is also a part of ordinary words.
        return re.sub(spellings if len(key) >= 8 else rf"(?<!\w)(?:{spellings})(?!\w)", "[key]", value)

    def scrub(self, error: BaseException | None) -> None:
        """Take the key out of an error and its causes. In place, since retries and `on_error` go by its class."""
        done = set()
        while error is not None and id(error) not in done:
            done.add(id(error))
            error.args = tuple(map(self.without_key, error.args))
            for name in vars(error).keys() & {"message", "body"}:
                setattr(error, name, self.without_key(getattr(error, name)))
            error = error.__cause__ or error.__context__


@dataclass(slots=True)
class _Held:
    client: AsyncOpenAI
    holders: int = 0


class Clients:
    def __init__(self) -> None:
        # Each key is touched by one loop's thread alone.
        self._held: dict[tuple[asyncio.AbstractEventLoop, Endpoint], _Held] = {}

    def take(self, endpoint: Endpoint) -> AsyncOpenAI:
        key = asyncio.get_running_loop(), endpoint
        if key not in self._held:
            self._held[key] = _Held(_open(endpoint))
        self._held[key].holders += 1
        return self._held[key].client

    async def release(self, endpoint: Endpoint) -> None:
        key = asyncio.get_running_loop(), endpoint
        self._held[key].holders -= 1
        if not self._held[key].holders:
            with anyio.CancelScope(shield=True):
                await self._held.pop(key).client.close()

    @contextlib.asynccontextmanager
    async def hold(self, endpoint: Endpoint) -> AsyncIterator[AsyncOpenAI]:
        client = self.take(endpoint)
        try:
            yield client
        finally:
            await self.release(endpoint)


def _open(endpoint: Endpoint) -> AsyncOpenAI:
    headers: dict[str, Any] = {}
    if endpoint.foreign:  # The SDK sends what the environment has to any address.
        custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        headers = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom], openai.omit)
        headers["Authorization"] = f"Bearer {endpoint.api_key}"
    # Retries and timeouts are the node's. The SDK's own would multiply the first and cap the second, unseen.
    return openai.AsyncOpenAI(
        base_url=endpoint.base_url,
        api_key=endpoint.api_key,
        default_headers=headers,
        max_retries=0,
        timeout=None,
        http_client=openai.DefaultAsyncHttpxClient(verify=_trust()),
    )


@functools.cache
def _trust() -> ssl.SSLContext:
    """Reading the certificates costs far more than the rest of a client."""
    return httpx2.create_ssl_context()


clients = Clients()
