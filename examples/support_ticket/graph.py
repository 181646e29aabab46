"""The shape of the workflow, and what happens when a step fails. The nodes themselves catch nothing."""

from typing import Literal

from fanin import END, START, Retry, StateGraph

from . import nodes
from .state import Ticket

MIN_CONFIDENCE = 0.7
LOOKUPS = ["faq", "outages", "device"]


def by_category(ticket: Ticket) -> list[str]:
    """Choose the branches to start. Naming several runs them in parallel."""
    if ticket["category"] == "other" or ticket["confidence"] < MIN_CONFIDENCE:
        return ["human"]
    return ["order"] if ticket["category"] == "refund" else LOOKUPS


def by_verdict(ticket: Ticket) -> Literal["reply", "human"]:
    """Only a verified ticket is answered without a person."""
    return "reply" if ticket["verified"] else "human"


def build_graph(*, outage_timeout: float = 1.0) -> StateGraph[Ticket]:
    """Declare the workflow. Its runs take `text` and `customer_id` as input, and a `Desk` as `deps`."""
    retry = Retry(attempts=3, initial=0.1)
    graph = StateGraph(Ticket, name="support_ticket")

    graph.add_node("classify", nodes.classify)
    # No reply is safe without these three, so one that fails for good goes to a person.
    graph.add_node("order", nodes.check_order, timeout=5, retry=retry, on_error="human")
    graph.add_node("faq", nodes.search_faq, timeout=5, retry=retry, on_error="human")
    graph.add_node("device", nodes.read_device, timeout=5, retry=retry, on_error="human")
    # Notices only improve a reply, so the run goes on without them.
    graph.add_node("outages", nodes.read_outages, timeout=outage_timeout, fallback={"notices": []})
    graph.add_node("join", nodes.join_evidence)
    graph.add_node("verify", nodes.verify)
    graph.add_node("reply", nodes.prepare_reply)
    # No retry: a call that timed out may still have paid the refund.
    graph.add_node("submit", nodes.submit, timeout=5, on_error="human")
    graph.add_node("human", nodes.hand_over)

    graph.add_edge(START, "classify")
    graph.add_conditional_edges("classify", by_category, ["order", *LOOKUPS, "human"])
    graph.add_edge(LOOKUPS, "join")
    graph.add_edge("join", "verify")
    graph.add_edge("order", "verify")
    graph.add_conditional_edges("verify", by_verdict)
    graph.add_edge("reply", "submit")
    graph.add_edge("submit", END)
    graph.add_edge("human", END)
    return graph
