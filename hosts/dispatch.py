"""Sends a workflow's orders out as activities, no more at once than Temporal takes."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, CancelledError

from fanin.schema import Values
from fanin.stores.codec import Codec, encode

from .errors import HostError
from .messages import STEP, Order, Report, checked, decode
from .tasks import see_through

MAX_PENDING = 1000
"""Temporal allows a workflow 2,000 activities at once."""
MAX_PENDING_BYTES = 3_000_000
"""Orders that start together go in one request, of at most 4 MiB."""

INLINE_BYTES, SHARED_INLINE_BYTES = 32 * 2**10, 2**10
"""The largest state that goes with its order: that of a lone step, and one that many items share."""

_TAKEOVERS = RetryPolicy(initial_interval=timedelta(seconds=0.1), maximum_attempts=10)
_NO_TIMEOUT = timedelta(days=3650)


class Dispatch:
    def __init__(self, codec: Codec, lost_after: timedelta) -> None:
        self.views: dict[str, bytes] = {}
        """The states that the steps under way see."""
        self._codec = codec
        self._lost_after = lost_after
        self.pending = self._bytes = 0

    def view(self, name: str, values: Values, *, shared: bool) -> bytes | None:
        """For an order, if it is small. It is kept until it is taken out of `views`."""
        if name not in self.views:
            data = encode(self._codec.tag_fields(dict(values)))
            self.views[name] = checked(data, f"The state that {name.partition(' ')[2]!r} sees")
        return self.views[name] if len(self.views[name]) <= (SHARED_INLINE_BYTES if shared else INLINE_BYTES) else None

    async def send(self, order: Order, step_id: str, task_queue: str) -> Report | None:
        """A cancel is passed on, and the activity awaited. None: it was cancelled before it had anything to report."""
        data = checked(encode(order), f"What {step_id!r} is given")

        def fits() -> bool:
            return self.pending < MAX_PENDING and self._bytes + len(data) <= MAX_PENDING_BYTES

        while not fits():
            await workflow.wait_condition(fits)
        activity: Any = workflow.start_activity(
            STEP,
            data,
            result_type=bytes,
            task_queue=task_queue,
            summary=step_id[-100:],
            start_to_close_timeout=_NO_TIMEOUT,
            heartbeat_timeout=self._lost_after,
            retry_policy=_TAKEOVERS,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        self.pending += 1
        self._bytes += len(data)
        cancelled = await see_through(activity, activity.cancel)
        self.pending -= 1
        self._bytes -= len(data)
        try:
            return decode(activity.result(), Report, self._codec)
        except (ActivityError, CancelledError) as error:
            if cancelled:
                return None
            raise HostError(f"Temporal has given up on {step_id!r}: {error.cause or error}") from error
