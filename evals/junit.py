"""Results as JUnit XML. The totals come first in the file, so the cases wait in a temporary one."""

import re
import shutil
import tempfile
from contextlib import AbstractContextManager
from typing import TextIO
from xml.sax.saxutils import escape, quoteattr

from .report import Report
from .results import CaseResult

# XML 1.0 has no way to write these, not even as a reference.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _legal(text: str) -> str:
    return _FORBIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)


def _attributes(**values: object) -> str:
    return "".join(f" {name}={quoteattr(_legal(str(value)))}" for name, value in values.items() if value is not None)


class JUnit(AbstractContextManager["JUnit"]):
    def __init__(self, suite: str) -> None:
        self._suite = suite
        self._cases = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        self._seconds = 0.0

    def __exit__(self, *exception: object) -> None:
        self._cases.close()

    def add(self, result: CaseResult) -> None:
        self._seconds += result.seconds
        place = _attributes(file=result.file, line=result.line, time=f"{result.seconds:.4f}")
        kind = result.differences[0].kind if result.differences else ""
        self._case(result.case_id, place, kind, [str(difference) for difference in result.differences])

    def _case(self, name: str, place: str, kind: str, lines: list[str]) -> None:
        failure = ""
        if lines:
            text = escape(_legal("\n".join(lines)))
            failure = f"<failure{_attributes(message=lines[0], type=kind)}>{text}</failure>"
        self._cases.write(f"<testcase{_attributes(classname=self._suite, name=name)}{place}>{failure}</testcase>\n")

    def write(self, report: Report, file: TextIO) -> None:
        """Call it once, with a file that is open as UTF-8. A missed threshold is one more failed case."""
        for missed in report.missed:
            self._case(f"threshold of {missed.partition(' ')[0]}", "", "threshold", [missed])
        extra = len(report.missed)
        totals = _attributes(
            tests=report.cases + extra, failures=report.failed + extra, errors=0, time=f"{self._seconds:.4f}"
        )
        file.write(f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites{totals}>\n')
        file.write(f"<testsuite{_attributes(name=self._suite)}{totals}>\n<properties>\n")
        for name, value in report.metrics.items():
            file.write(f"<property{_attributes(name=name, value='n/a' if value is None else value)}/>\n")
        file.write("</properties>\n")
        self._cases.seek(0)
        shutil.copyfileobj(self._cases, file)
        file.write("</testsuite>\n</testsuites>\n")
