"""The errors that only a run on Temporal meets. Both are store errors, so no retry or fallback hides them."""

from fanin.errors import StoreError


class HostError(StoreError):
    """Temporal cannot be reached, has ended a run itself, or has given up on a step."""


class TooLarge(HostError):
    """Something would not fit in one of Temporal's payloads, and was not sent."""
