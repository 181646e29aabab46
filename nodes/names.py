"""The right name for a wrong one."""

import bisect
import difflib
from collections.abc import Iterable


def nearest(name: str, known: Iterable[object]) -> str:
    """A sentence that offers it."""
    names = [str(option) for option in known]
    if (close := closest(name, names)) is not None:
        return f"Did you mean {close!r}?"
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f"Choose from {', '.join(map(repr, names[:12]))}{more}." if names else "There is none to choose from."


def closest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    wanted, folded = name.casefold()[:100], {option.casefold()[:100]: option for option in known}
    # A match costs the square of its length. So only the alphabetical neighbours are tried, and fewer for a long name.
    ordered, tried = sorted(folded), 80_000 // max(20, len(wanted)) ** 2
    first = max(0, min(bisect.bisect(ordered, wanted) - tried // 2, len(ordered) - tried))
    matches = difflib.get_close_matches(wanted, ordered[first : first + tried], n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None
