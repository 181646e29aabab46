"""The nodes: plain functions from the state to their writes. The outside world is reached through `ctx.deps`."""

from fanin import Context

from . import checks, reading, replies
from .desk import Desk
from .state import Ticket


async def classify(ticket: Ticket) -> Ticket:
    """Decide what kind of ticket this is, and in which language to answer."""
    category, confidence = reading.categorise(ticket["text"])
    return {"language": reading.language_of(ticket["text"]), "category": category, "confidence": confidence}


async def check_order(ticket: Ticket, ctx: Context) -> Ticket:
    """Fetch the order to refund, if the ticket names exactly one."""
    desk: Desk = ctx.deps
    order_ids = reading.order_ids(ticket["text"])
    if len(order_ids) != 1:
        return {"order": None}
    order = await desk.find_order(order_ids[0])
    return {"order": order, "checked": ["order"], "evidence": [order["id"]] if order else []}


async def search_faq(ticket: Ticket, ctx: Context) -> Ticket:
    """Find the articles that may answer the ticket."""
    desk: Desk = ctx.deps
    return {"articles": await desk.search_faq(ticket["text"], ticket["language"]), "checked": ["faq"]}


async def read_outages(ticket: Ticket, ctx: Context) -> Ticket:
    """Find the outages that may explain the ticket."""
    desk: Desk = ctx.deps
    return {"notices": await desk.find_notices(ticket["text"], ticket["language"]), "checked": ["outages"]}


async def read_device(ticket: Ticket, ctx: Context) -> Ticket:
    """Find the device that the ticket is about."""
    desk: Desk = ctx.deps
    return {"device": await desk.find_device(ticket["customer_id"], ticket["text"]), "checked": ["device"]}


async def join_evidence(ticket: Ticket) -> Ticket:
    """Do what no lookup could do alone: keep the notices that fit both this problem and this device."""
    device = ticket["device"]
    articles = [article["id"] for article in ticket["articles"]]
    platforms = ["all", device["platform"]] if device else ["all"]
    notices = [n["id"] for n in ticket["notices"] if n["article_id"] in articles and n["platform"] in platforms]
    return {"evidence": articles + notices + ([device["id"]] if device else [])}


async def verify(ticket: Ticket) -> Ticket:
    """Check rules, evidence and risk before anything is sent."""
    concerns = [*checks.rules(ticket), *checks.evidence(ticket), *checks.risk(ticket)]
    return {"verified": not concerns, "concerns": concerns}


async def prepare_reply(ticket: Ticket) -> Ticket:
    """Write the reply from the evidence, in the ticket's language."""
    return {"reply": replies.compose(ticket)}


async def submit(ticket: Ticket, ctx: Context) -> Ticket:
    """Send the reply and pay any refund. `ctx.key` is the same whenever this step is run again."""
    desk: Desk = ctx.deps
    order = ticket.get("order")
    receipt = await desk.submit(ctx.key, ticket["customer_id"], ticket["reply"], order["id"] if order else None)
    return {"receipt": receipt, "outcome": "refunded" if order else "replied"}


async def hand_over(ticket: Ticket, ctx: Context) -> Ticket:
    """Leave the ticket for a person, with the reason. Error edges and both routers lead here."""
    if ctx.errors:
        failures = [f"{step} failed: {str(error) or type(error).__name__}" for step, error in ctx.errors.items()]
        return {"outcome": "handed_over", "concerns": failures}
    if "verified" not in ticket:
        doubt = "low confidence: not clearly a refund request or a technical problem"
        return {"outcome": "handed_over", "concerns": [doubt, *checks.risk(ticket)]}
    return {"outcome": "handed_over"}
