"""The endpoints, and the status for each way in which a run can end or be refused.

Nothing here mentions tracing. FastAPI opens a span under the request's `traceparent`, and a run goes under the current
span.
"""

import logging
import math
import uuid
from typing import Annotated, Any, cast

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from fanin import BadInput, NotFound, Overloaded, Run, RunFailed
from fanin.examples.support_ticket import Ticket

from .connection import EventStream, Publish, while_connected
from .lifespan import Lifespan, Shared

RUN_SECONDS = 30
MAX_BODY_BYTES = 64 * 1024
STATUS_CODES = {"done": 200, "failed": 500, "stopped": 503}
CLIENT_LEFT = 499

logger = logging.getLogger(__name__)
router = APIRouter()


class NewTicket(BaseModel, extra="forbid"):
    """All that a client may set. Were the body passed on as the input, it could set `verified` too."""

    text: Annotated[str, Field(min_length=1, max_length=5000)]
    customer_id: Annotated[str, Field(min_length=1, max_length=64)]
    # It goes into a URL and a header, so it holds nothing that has a meaning in either.
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$", default_factory=lambda: uuid.uuid4().hex)]

    @property
    def input(self) -> Ticket:
        return {"text": self.text, "customer_id": self.customer_id}

    @property
    def headers(self) -> dict[str, str]:
        return {"Location": f"/tickets/{self.id}"}


@router.post("/tickets")
async def run_ticket(ticket: NewTicket, request: Request) -> Response:
    """Run a ticket and answer with its result."""
    shared = _shared(request)
    async with while_connected(request.receive):
        try:
            run = await shared["tickets"].run(ticket.input, run_id=ticket.id, deps=shared["desk"], timeout=RUN_SECONDS)
        except RunFailed as failure:
            logger.exception("Ticket %s failed", ticket.id)
            run = failure.run
        return JSONResponse(_result(run), STATUS_CODES[run.status], ticket.headers)
    return Response(status_code=CLIENT_LEFT)


@router.post("/tickets/stream")
async def stream_ticket(ticket: NewTicket, request: Request) -> Response:
    """Run a ticket and send its progress as server-sent events. The last, `result`, is what `POST /tickets` gives."""
    shared = _shared(request)

    async def produce(publish: Publish) -> None:
        stream = shared["tickets"].stream(ticket.input, run_id=ticket.id, deps=shared["desk"], timeout=RUN_SECONDS)
        async with stream as events:
            try:
                async for event in events:
                    await publish(event.record())
            except RunFailed:
                logger.exception("Ticket %s failed", ticket.id)
        await publish({"type": "result", **_result(events.run)})

    return EventStream(produce, ticket.headers)


@router.get("/tickets/{id}")
async def read_ticket(id: str, request: Request) -> Response:
    """The stored run, step by step, as far as it has been committed."""
    run = await _shared(request)["tickets"].get(id)
    return JSONResponse(run.record())


def create_api(lifespan: Lifespan) -> FastAPI:
    """The service, over the graph and the desk that `lifespan` provides."""
    handlers: dict[Any, Any] = {
        Overloaded: _overloaded,
        NotFound: _not_found,
        BadInput: _bad_input,
        RequestValidationError: _bad_body,
    }
    api = FastAPI(title="Support tickets", lifespan=lifespan, exception_handlers=handlers, max_body_size=MAX_BODY_BYTES)
    api.include_router(router)
    return api


def _shared(request: Request) -> Shared:
    return cast(Shared, request.scope["state"])


def _result(run: Run[Ticket]) -> dict[str, Any]:
    state = run.state
    return {
        "id": run.id,
        "status": run.status,
        "outcome": state.get("outcome"),
        "reply": state.get("reply") if "receipt" in state else None,  # Until it is sent, it is a draft.
        "concerns": state.get("concerns", []),
    }


async def _overloaded(request: Request, error: Overloaded) -> Response:
    seconds = max(1, math.ceil(error.retry_after))
    return JSONResponse({"detail": "Too many tickets at once."}, 429, {"Retry-After": str(seconds)})


async def _not_found(request: Request, error: NotFound) -> Response:
    return JSONResponse({"detail": "There is no such ticket."}, 404)


async def _bad_input(request: Request, error: BadInput) -> Response:
    return JSONResponse({"detail": str(error)}, 422)


async def _bad_body(request: Request, error: RequestValidationError) -> Response:
    # FastAPI's own answer quotes the input, and so fails on text that UTF-8 cannot encode.
    problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()]
    return JSONResponse({"detail": "; ".join(problems)}, 422)
