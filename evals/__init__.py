"""Grade a graph before it ships: by cases, by shadow runs of stored inputs, and in tests."""

from .alone import run_node, run_router
from .errors import BadCases, NotRecorded
from .exporting import export_case
from .grader import Grader
from .junit import JUnit
from .orders import run_in_orders
from .report import Report
from .shadowing import shadow
from .trial import Trial

__all__ = [
    "BadCases",
    "Grader",
    "JUnit",
    "NotRecorded",
    "Report",
    "Trial",
    "export_case",
    "run_in_orders",
    "run_node",
    "run_router",
    "shadow",
]
