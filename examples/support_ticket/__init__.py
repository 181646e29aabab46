"""A support desk as a graph: classify a ticket, look things up in parallel, verify, then reply or hand over.

    app = build_graph().compile()
    run = await app.run({"text": "I cannot log in", "customer_id": "C-1001"}, deps=LocalDesk())

Read `graph.py` first, then `state.py` and `nodes.py`. The other modules do not import the engine.
"""

from .desk import Desk
from .graph import build_graph
from .local import TYPICAL_LATENCY, Call, Fault, LocalDesk
from .state import Ticket

__all__ = ["TYPICAL_LATENCY", "Call", "Desk", "Fault", "LocalDesk", "Ticket", "build_graph"]
