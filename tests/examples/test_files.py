from pathlib import Path

import pytest

from fanin import MemoryStore
from fanin.examples.files import shop
from fanin.nodes import load
from kit.models import ModelServer, says

FOLDER = Path(shop.__file__).parent


@pytest.fixture
def llm():
    with ModelServer() as server:
        yield server


async def outcome(name, model, given, answer, functions=None):
    app = load(FOLDER / name, functions=functions, models={"default": model}).compile(store=MemoryStore())
    run = await app.run(given)
    assert (run.status == "paused") == (answer is not None)
    return run if answer is None else await app.resume(run.id, answer=answer)


@pytest.mark.parametrize(
    ("amount", "urgency", "answer", "rest"),
    [(10000, "low", None, "reply"), (10001, "low", True, "manager reply"), (0, "high", False, "manager escalate")],
)
async def test_a_risky_ticket_waits_for_a_manager(llm, amount, urgency, answer, rest):
    model = llm.will(says({"category": "billing", "urgency": urgency, "amount": amount}))
    llm.will(says({"summary" if answer is False else "answer": "Text."}))
    run = await outcome("ticket_triage.yaml", model, {"text": "Write to me at me@example.com."}, answer)
    assert run.path == ["mask", "classify", "risk", *rest.split()]
    assert "me@example.com" not in str(llm.requests)


@pytest.mark.parametrize(
    ("order", "answer", "middle", "refunds"),
    [
        ("O-1", None, "order_lookup eligibility refund", ["refund-O-1"]),
        ("O-2", True, "order_lookup eligibility manual_review refund", ["refund-O-2"]),
        ("O-2", False, "order_lookup eligibility manual_review", []),
        ("O-3", None, "order_lookup", []),  # It is another customer's.
        (None, None, "", []),
    ],
)
async def test_only_an_eligible_or_approved_order_is_refunded(llm, monkeypatch, order, answer, middle, refunds):
    monkeypatch.setattr(shop, "REFUNDS", {})
    model = llm.will(says({"intent": "refund", "order_id": order}), says({"answer": "Text."}))
    run = await outcome("order_refund.yaml", model, {"customer_id": "C-1", "message": "Refund it."}, answer, shop)
    assert (run.path, list(shop.REFUNDS)) == (["intent", *middle.split(), "answer"], refunds)


async def test_a_refund_in_doubt_goes_to_a_person(llm):
    def lost(arguments, key):
        raise ConnectionError

    functions = {"find_order": shop.find_order, "send_refund": lost, "find_refund": lambda key: None}
    model = llm.will(says({"intent": "refund", "order_id": "O-1"}), says({"answer": "Text."}))
    run = await outcome("order_refund.yaml", model, {"customer_id": "C-1", "message": "Refund."}, "Paid.", functions)
    assert (run.path[-3:], run.state["write_status"]) == (["refund", "payment_review", "answer"], "unknown")
