"""The shape of the workflow, and what happens when a step fails. The nodes themselves catch nothing."""

from typing import Literal

from fanin import END, START, KeyReused, Retry, StateGraph

from . import nodes, people, sending
from .state import Ticket

MIN_CONFIDENCE = 0.7
LOOKUPS = ["faq", "outages", "device"]


def by_category(ticket: Ticket) -> list[str]:
    """Choose the branches to start. Naming several runs them in parallel."""
    if ticket["category"] == "other" or ticket["confidence"] < MIN_CONFIDENCE:
        return ["escalate"]
    return ["order"] if ticket["category"] == "refund" else LOOKUPS


def by_verdict(ticket: Ticket) -> Literal["refund", "reply", "escalate"]:
    """Only a verified ticket is answered without a person."""
    if not ticket["verified"]:
        return "escalate"
    return "refund" if ticket["category"] == "refund" else "reply"


def by_decision(ticket: Ticket) -> str:
    """Do as the person says."""
    return ticket["decision"]


def build_graph(*, outage_timeout: float = 1.0, write_timeout: float = 5.0) -> StateGraph[Ticket]:
    """Declare the workflow, to be compiled with a store.

    Its runs take `text`, `customer_id` and optionally `ticket_id` as input, and a `Desk` as `deps`.
    """
    retry = Retry(attempts=3, initial=0.1)
    graph = StateGraph(Ticket, name="support_ticket")

    graph.add_node("classify", nodes.classify)
    # No reply is safe without these three, so one that fails for good goes to a person.
    graph.add_node("order", nodes.check_order, timeout=5, retry=retry, on_error="escalate")
    graph.add_node("faq", nodes.search_faq, timeout=5, retry=retry, on_error="escalate")
    graph.add_node("device", nodes.read_device, timeout=5, retry=retry, on_error="escalate")
    # Notices only improve a reply, so the run goes on without them.
    graph.add_node("outages", nodes.read_outages, timeout=outage_timeout, fallback={"notices": []})
    graph.add_node("join", nodes.join_evidence)
    graph.add_node("verify", nodes.verify)
    graph.add_node("reply", nodes.prepare_reply)
    # No retry: a call that timed out may still have been made. A write that is not confirmed goes to `escalate`.
    graph.add_node("refund", sending.refund, timeout=write_timeout, on_error={KeyReused: "escalate"})
    graph.add_node("submit", sending.submit, timeout=write_timeout, on_error={KeyReused: "escalate"})
    graph.add_node("finish", nodes.finish)
    graph.add_node("escalate", people.escalate)
    graph.add_node("human", people.decide)

    graph.add_edge(START, "classify")
    graph.add_conditional_edges("classify", by_category, ["order", *LOOKUPS, "escalate"])
    graph.add_edge(LOOKUPS, "join")
    graph.add_edge("join", "verify")
    graph.add_edge("order", "verify")
    graph.add_conditional_edges("verify", by_verdict)
    # The money first: no reply may speak of a refund that is not confirmed.
    graph.add_edge("refund", "reply")
    graph.add_edge("reply", "submit")
    graph.add_edge("submit", "finish")
    graph.add_edge("finish", END)
    graph.add_edge("escalate", "human")
    graph.add_conditional_edges("human", by_decision, {"refund": "refund", "reply": "submit", "close": END})
    return graph
