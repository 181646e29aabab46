"""Nodes that were renamed under an unfinished run. A node is named by its path: `review`, or `refund/review`."""

import re
from collections.abc import Mapping, Sequence

from .stores.entries import Amended, Answered, Asked, Called, Entered, Entry, Outcome, Raced, Resumed, Spread

Renames = Mapping[str, str]
"""A node's old path, to its new name."""

_PART = re.compile(r"([^#]+)(#\d+(?:\[\d+\])?/?|$)")


def apply(entries: Sequence[Entry], pending: Renames | None) -> list[Renames]:
    """Rewrite `entries` to the latest names. Gives each renaming, oldest first."""
    later = [pending] if pending else []
    for entry in reversed(entries):
        for renames in later:
            _rewrite(entry, renames)
        if type(entry) is Resumed and entry.renamed:
            later.insert(0, entry.renamed)
    return later


def first_id(step_id: str, history: Sequence[Renames]) -> str:
    """The id that a step would have if no node had been renamed."""
    for renames in reversed(history):
        path, parts = "", []
        for name, rest in _PART.findall(step_id):
            old = (key.removeprefix(path) for key, new in renames.items() if new == name and key.startswith(path))
            name = next(old, name)
            path += f"{name}/"
            parts.append(name + rest)
        step_id = "".join(parts)
    return step_id


def _renamed(step_id: str, renames: Renames, path: str = "") -> str:
    parts = []
    for name, rest in _PART.findall(step_id):
        parts.append(renames.get(path + name, name) + rest)
        path += f"{name}/"
    return "".join(parts)


def _path(step_id: str) -> str:
    return "".join(f"{name}/" for name, _ in _PART.findall(step_id)[:-1])


def _rewrite(entry: Entry, renames: Renames) -> None:
    def beside(step_id: str, names: Sequence[str]) -> list[str]:
        return [_renamed(name, renames, _path(step_id)) for name in names]

    if isinstance(entry, Outcome):
        entry.next = entry.next and tuple(beside(entry.id, entry.next))
        entry.sends = entry.sends and dict(zip(beside(entry.id, list(entry.sends)), entry.sends.values(), strict=True))
    if isinstance(entry, Outcome | Spread | Entered | Called | Asked):
        entry.after = beside(entry.id, entry.after)
    if isinstance(entry, Outcome | Spread | Entered | Called | Asked | Answered | Amended):
        entry.id = _renamed(entry.id, renames)
    elif isinstance(entry, Raced):
        entry.winners, entry.dropped = beside(entry.join, entry.winners), beside(entry.join, entry.dropped)
        entry.join = _renamed(entry.join, renames)
    elif isinstance(entry, Resumed):
        entry.rerouted = {_renamed(key, renames): tuple(beside(key, names)) for key, names in entry.rerouted.items()}
