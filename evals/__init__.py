"""Grade a graph before it ships: by cases, by shadow runs of stored inputs, and in tests."""

from .alone import NodeRun, run_node, run_router
from .cases import Case
from .checks import Finding
from .errors import BadCases, Mismatch, NotRecorded
from .exporting import export_case
from .grader import Grader
from .junit import JUnit
from .orders import Ordered, run_in_orders
from .outbox import Write
from .report import Report
from .results import CaseResult, Difference
from .shadowing import Comparison, ShadowReport, shadow
from .trial import Trial

__all__ = [
    "BadCases",
    "Case",
    "CaseResult",
    "Comparison",
    "Difference",
    "Finding",
    "Grader",
    "JUnit",
    "Mismatch",
    "NodeRun",
    "NotRecorded",
    "Ordered",
    "Report",
    "ShadowReport",
    "Trial",
    "Write",
    "export_case",
    "run_in_orders",
    "run_node",
    "run_router",
    "shadow",
]
