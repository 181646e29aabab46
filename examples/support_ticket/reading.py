"""What can be told from a ticket's text alone. Phrase lists stand where a real desk would ask a model."""

import re
from collections import Counter
from typing import Literal

import msgspec

from .phrases import HAN, Phrases, count_words, load, normalise

Language = Literal["en", "zh"]
Category = Literal["refund", "technical", "other"]


class _Vote(msgspec.Struct):
    category: Category
    weight: int
    phrases: Phrases


class _Cues(msgspec.Struct):
    refund_request: Phrases
    refund_doubt: Phrases
    past_first_advice: Phrases
    risks: dict[str, Phrases]
    votes: list[_Vote]


_CUES = load("cues.toml", _Cues)
_ORDER_ID = re.compile(r"(?<![a-z0-9])o-?([0-9]{4,})(?![a-z0-9])")
# Held back from every vote, so that one weak cue is not enough to be confident.
_DOUBT = 0.5


def language_of(text: str) -> Language:
    """Chinese if at least a third of the words are, since Chinese tickets often quote English terms."""
    return "zh" if len(HAN.findall(text)) / 2 > count_words(text) / 3 else "en"


def categorise(text: str) -> tuple[Category, float]:
    """Return the category with the most votes, and its share of them."""
    text = normalise(text)
    tally: Counter[Category] = Counter()
    for vote in _CUES.votes:
        if vote.phrases.found_in(text):
            tally[vote.category] += vote.weight
    if not tally:
        return "other", 0.0
    [(category, weight)] = tally.most_common(1)
    return category, round(weight / (tally.total() + _DOUBT), 2)


def order_ids(text: str) -> list[str]:
    """The distinct order ids in the text."""
    return sorted({f"O-{digits}" for digits in _ORDER_ID.findall(normalise(text))})


def asks_for_full_refund(text: str) -> bool:
    """Whether the text asks for a refund, rather than asking about one, refusing one or setting a condition."""
    text = _ORDER_ID.sub("order", normalise(text))
    # A number that is not the order's id may be an amount, a quantity or another order.
    has_number = any(character.isdigit() for character in text)
    return _CUES.refund_request.found_in(text) and not _CUES.refund_doubt.found_in(text) and not has_number


def is_past_first_advice(text: str) -> bool:
    """Whether the customer has tried the usual things, or says that the problem is not there."""
    return _CUES.past_first_advice.found_in(normalise(text))


def risks(text: str) -> list[str]:
    """The names of the risks that the text shows."""
    text = normalise(text)
    return [name for name, phrases in _CUES.risks.items() if phrases.found_in(text)]
