"""What the steps of one run share."""

from typing import Annotated, Literal, TypedDict

from fanin import append, once

from .desk import Article, Device, Notice, Order
from .reading import Category, Language


class Ticket(TypedDict, total=False):
    """A ticket and all that is learnt about it. Each step returns only the fields that it sets."""

    # The input. `once` stops any step from rewriting what the customer said, or who they are.
    text: Annotated[str, once]
    customer_id: Annotated[str, once]
    ticket_id: Annotated[str, once]  # Optional. Without one, the same text from the same customer is the same ticket.

    language: Language
    category: Category
    confidence: float

    # Each lookup has a field of its own. They all write `checked`, in parallel, so it needs a reducer.
    order: Order | None
    articles: list[Article]
    notices: list[Notice]
    device: Device | None
    checked: Annotated[list[str], append]

    evidence: list[str]  # The ids of the records that the reply rests on.
    verified: bool
    concerns: Annotated[list[str], append]  # Why a person is needed.
    decision: Literal["refund", "reply", "close"]  # The person's last answer.

    reply: str
    reply_by: Literal["graph", "person"]
    refund_id: str

    # Of the last outside write.
    idempotency_key: str
    write_status: Literal["confirmed", "unknown", "failed"]
    external_operation_id: str | None

    outcome: Literal["replied", "refunded", "handed_over", "closed"]  # "handed_over" while a person has it.
