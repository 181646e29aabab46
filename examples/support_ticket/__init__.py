"""A support desk as a graph: classify a ticket, look things up in parallel, verify, then reply or ask a person.

    app = build_graph().compile(store=MemoryStore())
    run = await app.run({"text": "I cannot log in", "customer_id": "C-1001"}, deps=LocalDesk())

Read `graph.py` first, then `state.py`, `nodes.py`, `sending.py` and `people.py`. The other modules know no graph.
"""

from .desk import Desk
from .graph import build_graph
from .local import TYPICAL_LATENCY, Call, Fault, LocalDesk, Sent
from .state import Ticket

__all__ = ["TYPICAL_LATENCY", "Call", "Desk", "Fault", "LocalDesk", "Sent", "Ticket", "build_graph"]
