"""A model behind an OpenAI-compatible endpoint: where it is, what it costs and how much may be spent on it."""

import contextlib
import copy
import math
import os
import threading
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from fanin import BadInput, Context, FaninError, Limit, Usage

from .clients import NO_KEY, Endpoint, clients
from .extras import require

_OWN_OPTIONS = ("model", "messages", "stream", "tools", "tool_choice", "n")


class ModelError(FaninError):
    """A model gave no answer that could be used. Raised as it is, it had no name, no endpoint or no data."""


class BudgetExceeded(ModelError):
    """The run has spent its `token_budget`, so the request was not sent."""


@dataclass(slots=True)
class _Debt:
    """Tokens that were used beyond their estimate, which the next request takes from the rate."""

    tokens: int = 0


class Model:
    """What the nodes that are given this object share.

    `name`, `base_url` and `api_key` default to FANIN_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY, read at each request.
    That key goes to no other `base_url`. Prices are for a million tokens. Requests wait their turn under
    `tokens_per_minute`, and none is sent once the run has spent `token_budget`. `options`, such as `temperature`, go
    into each request; None takes a key out of it.

    Requests that overlap share connections. Inside `async with model`, those are also kept between requests.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        input_price: float = 0.0,
        output_price: float = 0.0,
        tokens_per_minute: int | None = None,
        token_budget: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        for key, text in (("name", name), ("base_url", base_url), ("api_key", api_key)):
            if text is not None and not (isinstance(text, str) and text):
                raise BadInput(f"A Model takes text as {key}.")
        for key, price in (("input_price", input_price), ("output_price", output_price)):
            if type(price) not in (int, float) or not 0 <= price < math.inf:
                raise BadInput(f"A Model takes a number from 0 as {key}, not {price!r}.")
        for key, count in (("tokens_per_minute", tokens_per_minute), ("token_budget", token_budget)):
            if count is not None and (type(count) is not int or count < 1):
                raise BadInput(f"A Model takes a whole number from 1 as {key}, not {count!r}.")
        if options is not None and (not isinstance(options, Mapping) or any(key in options for key in _OWN_OPTIONS)):
            raise BadInput(f"A Model takes a dict as options, with none of {', '.join(_OWN_OPTIONS)}.")
        self.name = name
        self.base_url = base_url
        self.input_price = input_price
        self.output_price = output_price
        self.tokens_per_minute = tokens_per_minute
        self.token_budget = token_budget
        self.options = dict(options or {})
        self._api_key = api_key
        self._rate = Limit(per_second=tokens_per_minute / 60, burst=tokens_per_minute) if tokens_per_minute else None
        self._lock = threading.Lock()
        self._debt = _Debt()
        self._under_way: Counter[str] = Counter()
        """By run, the estimates of the requests that have not ended."""
        self._kept: list[Endpoint] = []

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    async def __aenter__(self) -> Self:
        require("openai", "llm", "A Model")
        endpoint = self.endpoint()
        clients.take(endpoint)
        self._kept.append(endpoint)
        return self

    async def __aexit__(self, *error: object) -> None:
        await clients.release(self._kept.pop())

    # The rest is for the nodes.

    def renamed(self, name: str) -> Model:
        """Another model at this endpoint, which shares this one's budget, rate and options. Its prices are unknown."""
        if name == self.name:
            return self
        other = copy.copy(self)
        other.name, other.input_price, other.output_price = name, 0.0, 0.0
        return other

    def capped(self, token_budget: int | None) -> Model:
        """This model, with the lower of its own budget and `token_budget`."""
        if token_budget is None or (self.token_budget is not None and self.token_budget <= token_budget):
            return self
        other = copy.copy(self)
        other.token_budget = token_budget
        return other

    def chosen_name(self) -> str:
        if name := self.name or os.environ.get("FANIN_MODEL"):
            return name
        raise ModelError("The node names no model. Give it one, or set FANIN_MODEL.")

    def endpoint(self) -> Endpoint:
        # There is no default address: state goes only where someone has said that it may.
        usual = os.environ.get("OPENAI_BASE_URL")
        base_url = self.base_url or usual
        if not base_url:
            raise ModelError("The model has no endpoint. Give it a base_url, or set OPENAI_BASE_URL.")
        if not base_url.lower().startswith(("http://", "https://")):
            raise ModelError("The model's base_url, or OPENAI_BASE_URL, must begin with http:// or https://.")
        foreign = base_url.rstrip("/") != (usual or "https://api.openai.com/v1").rstrip("/")
        key = self._api_key or (None if foreign else os.environ.get("OPENAI_API_KEY"))
        return Endpoint(base_url, key or NO_KEY, foreign)

    @contextlib.asynccontextmanager
    async def admitted(self, ctx: Context, estimate: int) -> AsyncIterator[None]:
        """Hold `estimate` tokens of the run's budget, and wait until the rate allows them."""
        with self._lock:
            spent = ctx.usage.input_tokens + ctx.usage.output_tokens + self._under_way[ctx.run_id]
            if self.token_budget is not None and spent >= self.token_budget:
                raise BudgetExceeded(
                    f"{ctx.node!r} sent no request: the run has used {spent} tokens, with those under way,"
                    f" and its token_budget is {self.token_budget}."
                )
            self._under_way[ctx.run_id] += estimate
            owed, self._debt.tokens = self._debt.tokens, 0
        try:
            if self._rate is not None:
                with ctx.untimed():
                    async with self._rate.hold(cost=estimate + owed):
                        pass
            owed = 0
            yield
        finally:
            with self._lock:
                self._debt.tokens += owed
                self._under_way[ctx.run_id] -= estimate
                if not self._under_way[ctx.run_id]:
                    del self._under_way[ctx.run_id]

    def charge(self, ctx: Context, estimate: int, input_tokens: int, output_tokens: int) -> Usage:
        """Report what a request that was admitted with `estimate` has really used."""
        cost = (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6
        ctx.report(input_tokens=input_tokens, output_tokens=output_tokens, cost=cost)
        with self._lock:
            self._debt.tokens += max(0, input_tokens + output_tokens - estimate)
        return Usage(input_tokens, output_tokens, cost)


def model_of(model: str | Model | None, user: str) -> Model:
    require("openai.resources.chat", "llm", user)
    if model is not None and not isinstance(model, str | Model):
        raise BadInput(f"{user} takes a name or a Model as model, not {model!r}.")
    return model if isinstance(model, Model) else Model(model)
