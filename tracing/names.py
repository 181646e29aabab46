"""Names in the messages of every layer: a list of them, and the right one for a wrong one."""

import bisect
import difflib
from collections.abc import Iterable


def listed(names: Iterable[object], most: int = 12) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def nearest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the right name for a wrong one."""
    names = {str(option): option for option in known}
    if (close := closest(str(name), names)) is not None:
        return f"Did you mean {names[close]!r}?"
    return f"Choose from {listed(names.values())}." if names else "There is none to choose from."


def closest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    wanted, folded = name.casefold()[:100], {option.casefold()[:100]: option for option in known}
    # A match costs the square of its length. So only the alphabetical neighbours are tried, and fewer for a long name.
    ordered, tried = sorted(folded), 80_000 // max(20, len(wanted)) ** 2
    first = max(0, min(bisect.bisect(ordered, wanted) - tried // 2, len(ordered) - tried))
    matches = difflib.get_close_matches(wanted, ordered[first : first + tried], n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None
