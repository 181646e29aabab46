"""Where a person comes in: `escalate` gathers the reasons, and `decide` pauses the run until it has an answer."""

from typing import Annotated

import msgspec

from fanin import Context, KeyReused

from . import checks, replies
from .state import Ticket

ANSWERED_BEFORE = "repeat: this has been answered before, and differently"
_FATES = {"unknown": "may or may not have been made", "failed": "was refused, and was not made"}


class _Answer(msgspec.Struct, tag_field="action", tag=str.lower, forbid_unknown_fields=True):
    """An answer with a field too many is refused: a refund with an `amount` must not pay the whole order."""


class Refund(_Answer):
    """`{"action": "refund"}` refunds the order in full, and tells the customer."""


class Reply(_Answer):
    """`{"action": "reply", "text": ...}` sends the text."""

    text: Annotated[str, msgspec.Meta(pattern=r"\S")]


class Close(_Answer):
    """`{"action": "close"}` sends nothing more."""


async def escalate(ticket: Ticket, ctx: Context) -> Ticket:
    """Say why a person is needed. Routers, error edges and writes that are not confirmed all lead here."""
    concerns = []
    if isinstance(ctx.error, KeyReused):
        concerns = [ANSWERED_BEFORE]
    elif ctx.errors:
        concerns = [f"{step} failed: {str(error) or type(error).__name__}" for step, error in ctx.errors.items()]
    elif fate := _FATES.get(ticket.get("write_status", "")):
        concerns = [f"{ticket['write_status']} write: {ticket['idempotency_key']} {fate}"]
    elif "verified" not in ticket:
        concerns = ["low confidence: not clearly a refund request or a technical problem", *checks.risk(ticket)]
    return {"outcome": "handed_over", "concerns": concerns}


async def decide(ticket: Ticket, ctx: Context) -> Ticket:
    """Ask what to do. This sends nothing itself: the decision goes through the same write nodes as any other."""
    refundable = _is_refundable(ticket)
    question = {
        "text": ticket["text"],
        "customer_id": ticket["customer_id"],
        "order": ticket.get("order"),
        "concerns": list(dict.fromkeys(ticket["concerns"])),
        "actions": ["refund", "reply", "close"] if refundable else ["reply", "close"],
    }
    answer = ctx.ask(
        question,
        type=Refund | Reply | Close if refundable else Reply | Close,
        assignee="billing" if ticket["category"] == "refund" else "support",
        suggestion=msgspec.to_builtins(_suggest(ticket)),
    )
    match answer:
        case Refund():
            return {"decision": "refund"}
        case Reply(text) if text == ticket.get("reply"):
            return {"decision": "reply"}  # The same words keep their key, and so cannot go out twice.
        case Reply(text):
            return {"decision": "reply", "reply": text, "reply_by": "person"}
    return {"decision": "close", "outcome": "closed"}


def _is_refundable(ticket: Ticket) -> bool:
    """A person may overrule the policy, but not pay for another customer's order, or pay again."""
    order = ticket.get("order")
    if order is None or "refund_id" in ticket:
        return False
    return order["customer_id"] == ticket["customer_id"] and order["status"] != "refunded"


def _suggest(ticket: Ticket) -> _Answer:
    if ticket["concerns"][-1] == ANSWERED_BEFORE:
        return Close()
    # Repeating a write is safe: one that failed is sent again, and one that is unknown is only looked up again.
    if _last_write_is_open(ticket, "reply"):
        return Reply(ticket["reply"])
    if _last_write_is_open(ticket, "refund") or ticket["concerns"] == [checks.LARGE_REFUND]:
        return Refund()
    return Reply(replies.draft_for_person(ticket))


def _last_write_is_open(ticket: Ticket, operation: str) -> bool:
    return ticket.get("write_status") in _FATES and ticket["idempotency_key"].startswith(operation)
