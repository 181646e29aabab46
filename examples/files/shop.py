"""Stands in for a shop's order and payment services. The orders are invented, and no money moves."""

from typing import Any

ORDERS: dict[str, dict[str, Any]] = {
    "O-1": {"id": "O-1", "customer_id": "C-1", "status": "delivered", "days_ago": 3, "amount": 49.0},
    "O-2": {"id": "O-2", "customer_id": "C-1", "status": "delivered", "days_ago": 12, "amount": 899.0},
    "O-3": {"id": "O-3", "customer_id": "C-2", "status": "shipped", "days_ago": 1, "amount": 15.5},
}
REFUNDS: dict[str, str] = {}


async def find_order(customer_id: str, order_id: str) -> dict[str, Any] | None:
    """The order, if it is this customer's. The id comes from a model, so it proves nothing by itself."""
    order = ORDERS.get(order_id)
    return order if order is not None and order["customer_id"] == customer_id else None


async def send_refund(arguments: dict[str, Any], key: str) -> str:
    return REFUNDS.setdefault(key, f"R-{arguments['order_id']}")


async def find_refund(key: str) -> str | None:
    return REFUNDS.get(key)
