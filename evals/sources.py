"""Where cases come from: files, folders of them, or dicts."""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..nodes.files.problems import Problem, Source
from .documents import SUFFIXES, documents
from .errors import BadCases

Given = str | os.PathLike[str] | Mapping[str, Any]
Cases = Given | Iterable[Given]


def listed_once(cases: Cases) -> list[Given]:
    """Cases are read twice, so an iterator will not do."""
    return [cases] if isinstance(cases, str | os.PathLike | Mapping) else list(cases)


def values(cases: Iterable[Given]) -> Iterator[tuple[Any, Source]]:
    """A file or a folder with no case in it is a mistake, and never a pass."""
    number = 0
    for number, given in enumerate(cases, 1):
        if isinstance(given, Mapping):
            yield given, Source(Path(f"<case {number}>"))
            continue
        path = Path(given)
        files = sorted(filter(_is_case_file, path.iterdir())) if os.path.isdir(path) else [path]
        if not files:
            raise BadCases([Problem(str(path), None, "", f"No file here ends in {', '.join(SUFFIXES)}.")])
        for file in files:
            if file.exists() and not file.is_file():
                raise BadCases([Problem(str(file), None, "", "Cases are read twice, so they must be in a plain file.")])
            found = None
            for found in documents(file):
                yield found
            if found is None:
                raise BadCases([Problem(str(file), None, "", "The file has no cases.")])
    if not number:
        raise BadCases([Problem("", None, "", "There are no cases.")])


def _is_case_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


class SeenIds(contextlib.AbstractContextManager["SeenIds"]):
    """The ids so far, in a temporary database that spills to disk."""

    def __init__(self) -> None:
        self._table = sqlite3.connect("")
        self._table.execute("CREATE TABLE seen (id PRIMARY KEY, place) WITHOUT ROWID")

    def __exit__(self, *exception: object) -> None:
        self._table.close()

    def add(self, case_id: str, place: str) -> str | None:
        """Gives the place where it was seen before, if it was."""
        key = case_id.encode(errors="surrogatepass")
        if self._table.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (key, os.fsencode(place))).rowcount:
            return None
        return os.fsdecode(self._table.execute("SELECT place FROM seen WHERE id = ?", (key,)).fetchone()[0])
