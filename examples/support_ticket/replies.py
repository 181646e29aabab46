"""The words sent to the customer. They come from the evidence and from templates, never from the ticket's text."""

from . import checks
from .state import Ticket

_TEMPLATES = {
    "en": {
        "refund": "We have refunded ${amount:.2f} for order {id}. It should reach you within five working days.",
        "update": "Your {platform} app is at version {version}; please also update it to {update}.",
        "unchecked": "We could not check for outages just now, so write back if this does not help.",
        "refunded": "Order {id} has been refunded already.",
        "declined": "We are sorry, but we cannot refund order {id}.",
        "more": "Thank you for writing. Could you tell us more about what happened, and what you would like us to do?",
    },
    "zh": {
        "refund": "订单 {id} 已退款 {amount:.2f} 美元，预计五个工作日内到账。",
        "update": "您的 {platform} 应用版本为 {version}，请同时更新到 {update}。",
        "unchecked": "我们暂时无法查询故障公告，如果问题仍未解决，请回复告知。",
        "refunded": "订单 {id} 此前已经退款。",
        "declined": "很抱歉，订单 {id} 无法退款。",
        "more": "感谢您的来信。能否详细说明遇到的情况，以及您希望我们如何处理？",
    },
}


def compose(ticket: Ticket) -> str:
    """Write the reply to a ticket that is verified, or whose refund is paid."""
    templates = _TEMPLATES[ticket["language"]]
    if order := ticket.get("order"):
        return templates["refund"].format(id=order["id"], amount=order["cents"] / 100)

    sentences = [notice["message"] for notice in ticket["notices"] if notice["id"] in ticket["evidence"]]
    sentences.append(ticket["articles"][0]["answer"])
    if (device := ticket["device"]) and device["update"]:
        sentences.append(templates["update"].format_map(device))
    if "outages" not in ticket["checked"]:
        sentences.append(templates["unchecked"])
    return ("" if ticket["language"] == "zh" else " ").join(sentences)


def draft_for_person(ticket: Ticket) -> str:
    """Write a reply to suggest for a ticket that is not verified."""
    templates = _TEMPLATES[ticket["language"]]
    order = ticket.get("order")
    if order is None or not any(checks.rules(ticket)):
        return templates["more"]
    paid = order["status"] == "refunded" and order["customer_id"] == ticket["customer_id"]
    return templates["refunded" if paid else "declined"].format(id=order["id"])
