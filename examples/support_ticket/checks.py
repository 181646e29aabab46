"""What must hold before a reply goes out. Each check yields its concerns; any one sends the ticket to a person."""

from collections.abc import Iterator

from . import reading
from .state import Ticket

REFUND_DAYS = 30
REFUND_LIMIT_CENTS = 100_00
LARGE_REFUND = f"risk: a refund of more than ${REFUND_LIMIT_CENTS // 100}"
# Strict, since one unexplained word can change the problem: "I cannot log in with Google".
MIN_ARTICLE_SCORE = 0.85


def rules(ticket: Ticket) -> Iterator[str]:
    """The refund policy."""
    order = ticket.get("order")
    if order is None:
        return
    if order["customer_id"] != ticket["customer_id"]:
        yield f"rule: {order['id']} is another customer's order"
    if order["status"] == "refunded":
        yield f"rule: {order['id']} has been refunded already"
    if order["status"] == "shipping":
        yield f"rule: {order['id']} has not been delivered yet"
    if order["age_days"] > REFUND_DAYS:
        yield f"rule: {order['id']} is more than {REFUND_DAYS} days old"


def evidence(ticket: Ticket) -> Iterator[str]:
    """Whether what was found is enough to act on."""
    if ticket["category"] == "refund":
        if ticket["order"] is None:
            yield "evidence: the ticket does not name exactly one known order"
        if not reading.asks_for_full_refund(ticket["text"]):
            yield "evidence: the ticket does not plainly ask for a full refund"
        return
    articles = ticket["articles"]
    if not articles:
        yield "evidence: no FAQ article covers this problem"
    elif len(articles) > 1:
        yield "evidence: the ticket fits several FAQ articles"
    elif articles[0]["score"] < MIN_ARTICLE_SCORE:
        yield f"evidence: {articles[0]['id']} accounts for too little of the ticket"
    elif reading.is_past_first_advice(ticket["text"]):
        yield "evidence: the customer seems to be past the standard advice"


def risk(ticket: Ticket) -> Iterator[str]:
    """What a person should see, however good the evidence is."""
    for name in reading.risks(ticket["text"]):
        yield f"risk: {name}"
    order = ticket.get("order")
    if order and order["cents"] > REFUND_LIMIT_CENTS:
        yield LARGE_REFUND
