"""A desk over the bundled, invented data. Its searches are real; its latency, faults and sending are simulated."""

import hashlib
from collections.abc import Mapping
from typing import Literal, NamedTuple

import anyio
import msgspec

from fanin.nodes import Rejected

from .desk import Article, Device, Notice, Order
from .phrases import Phrases, count_words, load, normalise
from .reading import Language

Call = Literal["faq", "outages", "device", "order", "refund", "submit", "receipt"]
Fault = Literal["fails once", "always fails", "hangs", "refuses once", "loses its answer"]

TYPICAL_LATENCY: Mapping[Call, float] = {
    "faq": 0.12,
    "outages": 0.25,
    "device": 0.3,
    "order": 0.2,
    "refund": 0.1,
    "submit": 0.05,
    "receipt": 0.05,
}


class Sent(NamedTuple):
    """A write that the desk has made. `target` is the order or the customer, and `content` the amount or the text."""

    operation: Literal["refund", "reply"]
    key: str
    target: str
    content: str


class _Article(msgspec.Struct):
    subject: Phrases
    symptom: Phrases
    related: Phrases
    answer: dict[Language, str]


class _Faq(msgspec.Struct):
    filler: Phrases
    articles: dict[str, _Article]


class _Notice(msgspec.Struct):
    article_id: str
    platform: str
    message: dict[Language, str]


class _Platform(msgspec.Struct):
    names: Phrases
    latest: str


class _Device(msgspec.Struct):
    id: str
    platform: str
    version: str


class _Records(msgspec.Struct):
    orders: list[Order]
    devices: dict[str, list[_Device]]
    platforms: dict[str, _Platform]
    notices: dict[str, _Notice]


_FAQ = load("faq.toml", _Faq)
_RECORDS = load("records.toml", _Records)
# What naming an article's subject and symptom is worth, against one for each word left unexplained.
_MATCH_WEIGHT = 4


def _score(article: _Article, text: str) -> float:
    """Score a match by what it leaves unexplained: a ticket that shares two words with an article is not about it."""
    if not (article.subject.found_in(text) and article.symptom.found_in(text)):
        return 0.0
    platforms = [platform.names for platform in _RECORDS.platforms.values()]
    vocabulary = (article.subject, article.symptom, article.related, *platforms, _FAQ.filler)
    explained = {index for phrases in vocabulary for index in phrases.positions_in(text)}
    rest = "".join(" " if index in explained else character for index, character in enumerate(text))
    return round(_MATCH_WEIGHT / (_MATCH_WEIGHT + count_words(rest)), 2)


class LocalDesk:
    """A `Desk` that needs no network. By default it has no latency and no faults.

    `latency` gives the seconds that a call takes, and `faults` how it goes wrong.
    "once" means the first such call to this desk. A write that "loses its answer" is made, and then raises.

    `sent` lists the writes that were made. The desk does not ignore a repeated key, so a duplicate would show there.
    """

    def __init__(
        self, *, latency: Mapping[Call, float] | None = None, faults: Mapping[Call, Fault] | None = None
    ) -> None:
        self._latency = dict(latency or {})
        self._faults = dict(faults or {})
        self._receipts: dict[str, str] = {}
        self._refunded: set[str] = set()
        self.sent: list[Sent] = []

    async def search_faq(self, text: str, language: Language) -> list[Article]:
        """Score every article against the text."""
        await self._simulate("faq")
        text = normalise(text)
        found: list[Article] = [
            {"id": article_id, "score": score, "answer": article.answer[language]}
            for article_id, article in _FAQ.articles.items()
            if (score := _score(article, text))
        ]
        return sorted(found, key=lambda article: -article["score"])

    async def find_notices(self, text: str, language: Language) -> list[Notice]:
        """Return the notices whose subject the text mentions."""
        await self._simulate("outages")
        text = normalise(text)
        return [
            {"id": notice_id, "article_id": n.article_id, "platform": n.platform, "message": n.message[language]}
            for notice_id, n in _RECORDS.notices.items()
            if _FAQ.articles[n.article_id].subject.found_in(text)
        ]

    async def find_device(self, customer_id: str, text: str) -> Device | None:
        """Pick among the customer's devices, and see whether its app is out of date."""
        await self._simulate("device")
        text = normalise(text)
        named = [name for name, platform in _RECORDS.platforms.items() if platform.names.found_in(text)]
        for device in _RECORDS.devices.get(customer_id, []):
            if device.platform in named or not named:
                latest = _RECORDS.platforms[device.platform].latest
                update = None if device.version == latest else latest
                return {"id": device.id, "platform": device.platform, "version": device.version, "update": update}
        return None

    async def find_order(self, order_id: str) -> Order | None:
        """Return the order, as refunded if this desk has refunded it."""
        await self._simulate("order")
        for order in _RECORDS.orders:
            if order["id"] == order_id:
                return {**order, "status": "refunded"} if order_id in self._refunded else order.copy()
        return None

    async def pay_refund(self, key: str, order_id: str, cents: int) -> str:
        """Note the refund, in memory. Nothing is paid."""
        return await self._write("refund", Sent("refund", key, order_id, f"${cents / 100:.2f}"))

    async def send_reply(self, key: str, customer_id: str, reply: str) -> str:
        """Note the reply, in memory. Nothing is sent anywhere."""
        return await self._write("submit", Sent("reply", key, customer_id, reply))

    async def find_receipt(self, key: str) -> str | None:
        """Look among the writes of this desk."""
        await self._simulate("receipt")
        return self._receipts.get(key)

    async def _write(self, call: Call, sent: Sent) -> str:
        lost = self._faults.get(call) == "loses its answer"
        if not lost:
            await self._simulate(call)
        self.sent.append(sent)
        if sent.operation == "refund":
            self._refunded.add(sent.target)
        receipt = self._receipts[sent.key] = f"R-{hashlib.sha256(sent.key.encode()).hexdigest()[:8]}"
        if lost:
            await self._simulate(call)
        return receipt

    async def _simulate(self, call: Call) -> None:
        if delay := self._latency.get(call):
            await anyio.sleep(delay)
        fault = self._faults.get(call)
        if fault in ("fails once", "refuses once"):
            del self._faults[call]
        match fault:
            case "hangs":
                await anyio.sleep_forever()
            case "refuses once":
                raise Rejected(f"the {call} service refuses (simulated)")
            case "loses its answer":
                raise ConnectionError(f"the answer of the {call} service was lost (simulated)")
            case "fails once" | "always fails":
                raise ConnectionError(f"the {call} service is unreachable (simulated)")
