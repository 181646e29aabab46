"""Both ends of a `Desk` behind HTTP: the client that runs get as `deps`, and a small stand-in for the server."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import httpx2
import uvicorn
from fastapi import Body, FastAPI, Request
from fastapi.responses import JSONResponse
from opentelemetry import propagate

from fanin.examples.support_ticket import Desk
from fanin.examples.support_ticket.desk import Article, Device, Notice, Order
from fanin.examples.support_ticket.reading import Language
from fanin.nodes import Rejected

Text = Annotated[str, Body(embed=True)]


def client_for(url: str) -> httpx2.AsyncClient:
    """One pool of connections for all runs. Each request carries the trace of the step that makes it."""

    async def add_trace(request: httpx2.Request) -> None:
        propagate.inject(request.headers)

    # No timeout here, since each node has its own. No proxy either: the lookups are an internal service.
    # Not httpx, whose pool loses a connection for good when a request is cancelled at the wrong moment.
    return httpx2.AsyncClient(base_url=url, timeout=None, trust_env=False, event_hooks={"request": [add_trace]})


class HttpDesk:
    """A `Desk` that calls the lookup service. httpx2's errors pass through: a node's `Retry` knows which to retry."""

    def __init__(self, client: httpx2.AsyncClient) -> None:
        self._client = client

    async def search_faq(self, text: str, language: Language) -> list[Article]:
        articles: list[Article] = await self._post("/faq", text=text, language=language)
        return articles

    async def find_notices(self, text: str, language: Language) -> list[Notice]:
        notices: list[Notice] = await self._post("/outages", text=text, language=language)
        return notices

    async def find_device(self, customer_id: str, text: str) -> Device | None:
        device: Device | None = await self._post("/device", customer_id=customer_id, text=text)
        return device

    async def find_order(self, order_id: str) -> Order | None:
        order: Order | None = await self._post("/order", order_id=order_id)
        return order

    async def pay_refund(self, key: str, order_id: str, cents: int) -> str:
        receipt: str = await self._post("/refund", key=key, order_id=order_id, cents=cents)
        return receipt

    async def send_reply(self, key: str, customer_id: str, reply: str) -> str:
        receipt: str = await self._post("/submit", key=key, customer_id=customer_id, reply=reply)
        return receipt

    async def find_receipt(self, key: str) -> str | None:
        receipt: str | None = await self._post("/receipt", key=key)
        return receipt

    async def _post(self, path: str, **body: str | int) -> Any:
        # What a customer wrote travels in the body, never in the URL.
        response = await self._client.post(path, json=body)
        return response.raise_for_status().json()


def create_lookups(desk: Desk) -> FastAPI:
    """The lookup service: `desk`, one endpoint a method."""
    api = FastAPI(title="Lookups")

    @api.post("/faq")
    async def faq(text: Text, language: Annotated[Language, Body()]) -> JSONResponse:
        return JSONResponse(await desk.search_faq(text, language))

    @api.post("/outages")
    async def outages(text: Text, language: Annotated[Language, Body()]) -> JSONResponse:
        return JSONResponse(await desk.find_notices(text, language))

    @api.post("/device")
    async def device(customer_id: Text, text: Text) -> JSONResponse:
        return JSONResponse(await desk.find_device(customer_id, text))

    @api.post("/order")
    async def order(order_id: Text) -> JSONResponse:
        return JSONResponse(await desk.find_order(order_id))

    @api.post("/refund")
    async def refund(key: Text, order_id: Text, cents: Annotated[int, Body()]) -> JSONResponse:
        return JSONResponse(await desk.pay_refund(key, order_id, cents))

    @api.post("/submit")
    async def submit(key: Text, customer_id: Text, reply: Text) -> JSONResponse:
        return JSONResponse(await desk.send_reply(key, customer_id, reply))

    @api.post("/receipt")
    async def receipt(key: Text) -> JSONResponse:
        return JSONResponse(await desk.find_receipt(key))

    @api.exception_handler(Rejected)
    async def rejected(request: Request, refusal: Rejected) -> JSONResponse:
        # A write node takes 422 as "certainly not made". After a 409 or a 500 it could not be sure.
        return JSONResponse({"detail": str(refusal)}, 422)

    return api


@contextmanager
def serving_lookups(desk: Desk) -> Iterator[str]:
    """Serve `desk` on a free loopback port and give its URL.

    In a thread uvicorn takes no signals, so the lookups still answer while the ticket service drains.
    """
    server = uvicorn.Server(uvicorn.Config(create_lookups(desk), log_config=None, timeout_graceful_shutdown=1))
    # The socket listens from here on, so a request that comes before the server is up only waits.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), name="lookups", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
