"""The nodes: plain functions from the state to their writes.

Lookups reach the desk in `ctx.deps` through `ctx.call`, so each is traced, recorded and shown in a hand-off.
"""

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
    order = await ctx.call("find_order", desk.find_order, order_ids[0])
    return {"order": order, "checked": ["order"], "evidence": [order["id"]] if order else []}


async def search_faq(ticket: Ticket, ctx: Context) -> Ticket:
    """Find the articles that may answer the ticket."""
    desk: Desk = ctx.deps
    articles = await ctx.call("search_faq", desk.search_faq, ticket["text"], ticket["language"])
    return {"articles": articles, "checked": ["faq"]}


async def read_outages(ticket: Ticket, ctx: Context) -> Ticket:
    """Find the outages that may explain the ticket."""
    desk: Desk = ctx.deps
    notices = await ctx.call("find_notices", desk.find_notices, ticket["text"], ticket["language"])
    return {"notices": notices, "checked": ["outages"]}


async def read_device(ticket: Ticket, ctx: Context) -> Ticket:
    """Find the device that the ticket is about."""
    desk: Desk = ctx.deps
    device = await ctx.call("find_device", desk.find_device, ticket["customer_id"], ticket["text"])
    return {"device": device, "checked": ["device"]}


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
    writes: Ticket = {"reply": replies.compose(ticket), "reply_by": "graph"}
    # A refund comes just before, and the reply's own write is about to replace its receipt.
    if receipt := ticket.get("external_operation_id"):
        writes["refund_id"] = receipt
    return writes


async def finish(ticket: Ticket) -> Ticket:
    """Name the outcome, now that the reply is confirmed."""
    return {"outcome": "refunded" if "refund_id" in ticket else "replied"}
