"""The two outside writes. Each is made at most once for its key, so the keys say what counts as "the same"."""

import hashlib
import json
from typing import Any

from fanin import Context
from fanin.nodes import write

from .desk import Desk
from .state import Ticket


def refund_key(ticket: Ticket) -> str:
    """One refund for an order, whichever ticket asks and whoever approves."""
    return f"refund-{refund_arguments(ticket)['order_id']}"


def refund_arguments(ticket: Ticket) -> dict[str, Any]:
    """Nothing of the ticket itself, since a key must always come with the same arguments."""
    order = ticket["order"]
    assert order is not None
    return {"order_id": order["id"], "cents": order["cents"]}


def reply_key(ticket: Ticket) -> str:
    """One automatic reply for a ticket, and one for each text that a person writes."""
    identity = [ticket["customer_id"], ticket.get("ticket_id", ticket["text"])]
    if ticket["reply_by"] == "person":
        identity.append(ticket["reply"])
    # A digest, because keys are kept for good, also when their runs are deleted.
    return f"reply-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]}"


async def pay_refund(arguments: dict[str, Any], key: str, ctx: Context) -> str:
    desk: Desk = ctx.deps
    return await desk.pay_refund(key, arguments["order_id"], arguments["cents"])


async def send_reply(arguments: dict[str, Any], key: str, ctx: Context) -> str:
    desk: Desk = ctx.deps
    return await desk.send_reply(key, arguments["customer_id"], arguments["reply"])


async def find_receipt(key: str, ctx: Context) -> str | None:
    desk: Desk = ctx.deps
    return await desk.find_receipt(key)


refund = write(
    pay_refund,
    operation="refund",
    key=refund_key,
    arguments=refund_arguments,
    lookup=find_receipt,
    otherwise="escalate",
)
submit = write(
    send_reply,
    operation="reply",
    key=reply_key,
    arguments=["customer_id", "reply"],
    lookup=find_receipt,
    otherwise="escalate",
)
