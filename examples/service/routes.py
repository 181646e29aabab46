"""The endpoints, and the status for each way in which a run can end or be refused.

Nothing here mentions tracing. FastAPI opens a span under the request's `traceparent`, and a run goes under the current
span.
"""

import logging
import math
import uuid
from collections.abc import Awaitable
from typing import Annotated, Any, cast

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.encoders import jsonable_encoder
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from fanin import BadInput, CannotResume, NotFound, Overloaded, Question, Run, RunBusy, RunFailed, StoreError
from fanin.examples.support_ticket import Ticket

from .connection import EventStream, Publish, while_connected
from .lifespan import Lifespan, Shared

RUN_SECONDS = 30
MAX_BODY_BYTES = 64 * 1024
STATUS_CODES = {"done": 200, "paused": 202, "cancelled": 409, "failed": 500, "stopped": 503}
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
        return {"text": self.text, "customer_id": self.customer_id, "ticket_id": self.id}

    @property
    def headers(self) -> dict[str, str]:
        return {"Location": f"/tickets/{self.id}"}


class NewAnswer(BaseModel, extra="forbid"):
    """The question is named, so that the second of two people cannot answer one that they have not seen."""

    question_id: Annotated[str, Field(min_length=1, max_length=200)]
    answer: dict[str, Annotated[str, Field(max_length=5000)]]


@router.post("/tickets")
async def run_ticket(ticket: NewTicket, request: Request) -> Response:
    """Run a ticket and answer with its result. The same ticket again continues its run, or gives the same result."""
    shared = _shared(request)
    async with while_connected(request.receive):
        running = shared["tickets"].run(ticket.input, run_id=ticket.id, deps=shared["desk"], timeout=RUN_SECONDS)
        return await _respond(running, ticket.headers)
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


@router.get("/questions")
async def list_questions(request: Request, assignee: str | None = None, cursor: str | None = None) -> Response:
    """A page of the open questions, newest ticket first. Pass its `next` as `cursor`."""
    shared = _shared(request)
    page = await shared["store"].questions(graph=shared["tickets"].name, assignee=assignee, cursor=cursor)
    return JSONResponse({"questions": [_question(question) for question in page], "next": page.next})


@router.post("/tickets/{id}/answer")
async def answer_question(id: str, given: NewAnswer, request: Request) -> Response:
    """Resume a paused ticket. Not `while_connected`: what a person has decided is carried out even if they leave."""
    shared = _shared(request)
    answers = {given.question_id: given.answer}
    return await _respond(shared["tickets"].resume(id, answers=answers, deps=shared["desk"], timeout=RUN_SECONDS))


def create_api(lifespan: Lifespan) -> FastAPI:
    """The service, over the graph and the desk that `lifespan` provides."""
    handlers: dict[Any, Any] = {
        Overloaded: _overloaded,
        NotFound: _not_found,
        StoreError: _store_down,
        RunBusy: _conflict,
        CannotResume: _conflict,
        BadInput: _bad_input,
        RequestValidationError: _bad_body,
    }
    api = FastAPI(title="Support tickets", lifespan=lifespan, exception_handlers=handlers, max_body_size=MAX_BODY_BYTES)
    api.include_router(router)
    return api


def _shared(request: Request) -> Shared:
    return cast(Shared, request.scope["state"])


async def _respond(running: Awaitable[Run[Ticket]], headers: dict[str, str] | None = None) -> Response:
    try:
        run = await running
    except RunFailed as failure:
        run = failure.run
        logger.exception("Ticket %s failed", run.id)
    return JSONResponse(_result(run), STATUS_CODES[run.status], headers)


def _result(run: Run[Ticket]) -> dict[str, Any]:
    state = run.state
    outcome = state.get("outcome")
    return {
        "id": run.id,
        "status": run.status,
        "outcome": outcome,
        "reply": state["reply"] if outcome in ("replied", "refunded") else None,  # Until it is sent, it is a draft.
        "concerns": state.get("concerns", []),
        "question_id": run.questions[0].id if run.status == "paused" else None,
    }


def _question(question: Question) -> dict[str, Any]:
    return {
        "ticket_id": question.run_id,
        "question_id": question.id,
        "assignee": question.assignee,
        "asked": question.asked,
        "question": question.value,
        "handoff": jsonable_encoder(question.handoff),
    }


async def _overloaded(request: Request, error: Overloaded) -> Response:
    seconds = max(1, math.ceil(error.retry_after))
    return JSONResponse({"detail": "Too many tickets at once."}, 429, {"Retry-After": str(seconds)})


async def _not_found(request: Request, error: NotFound) -> Response:
    return JSONResponse({"detail": "There is no such ticket."}, 404)


async def _store_down(request: Request, error: StoreError) -> Response:
    logger.error("%s", error)  # It names the file, which is not the client's business.
    return JSONResponse({"detail": "Tickets cannot be saved or read at the moment."}, 503)


async def _conflict(request: Request, error: RunBusy | CannotResume) -> Response:
    return JSONResponse({"detail": str(error)}, 409)


async def _bad_input(request: Request, error: BadInput) -> Response:
    return JSONResponse({"detail": str(error)}, 422)


async def _bad_body(request: Request, error: RequestValidationError) -> Response:
    # FastAPI's own answer quotes the input, and so fails on text that UTF-8 cannot encode.
    problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()]
    return JSONResponse({"detail": "; ".join(problems)}, 422)
