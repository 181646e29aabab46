"""The outside world as the graph sees it. Records are plain JSON, so a desk can as well sit behind HTTP."""

from typing import Literal, Protocol, TypedDict

from .reading import Language


class Article(TypedDict):
    """An FAQ answer. `score`, from 0 to 1, is how much of the ticket it accounts for."""

    id: str
    score: float
    answer: str


class Notice(TypedDict):
    """A current outage, and the article whose problem it causes."""

    id: str
    article_id: str
    platform: str
    message: str


class Device(TypedDict):
    """A customer's device. `update` is the newer version of the app, if there is one."""

    id: str
    platform: str
    version: str
    update: str | None


class Order(TypedDict):
    """A purchase."""

    id: str
    customer_id: str
    cents: int
    age_days: int
    status: Literal["shipping", "delivered", "refunded"]


class Desk(Protocol):
    """Every call that leaves the graph. A run gets one as `deps`, and many runs may share it."""

    async def search_faq(self, text: str, language: Language) -> list[Article]:
        """Return the articles about a problem that the text describes, best first."""

    async def find_notices(self, text: str, language: Language) -> list[Notice]:
        """Return the current outages of the features that the text mentions."""

    async def find_device(self, customer_id: str, text: str) -> Device | None:
        """Return the customer's device on the platform that the text names, or else the one last used."""

    async def find_order(self, order_id: str) -> Order | None:
        """Return the order, whoever placed it."""

    async def pay_refund(self, key: str, order_id: str, cents: int) -> str:
        """Pay, and return a receipt. Like `send_reply`, it raises `fanin.nodes.Rejected` if it certainly did not."""

    async def send_reply(self, key: str, customer_id: str, reply: str) -> str:
        """Send the reply, and return a receipt."""

    async def find_receipt(self, key: str) -> str | None:
        """Return the receipt of the refund or reply that was made under `key`."""
