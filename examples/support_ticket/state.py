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

    reply: str
    receipt: str
    outcome: Literal["replied", "refunded", "handed_over"]
