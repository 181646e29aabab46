"""A model server on loopback that follows a script. Each request meets the next reply."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fanin.nodes import Model


@dataclass
class Streamed:
    """`end` is "done", "cut" for a dropped connection, or "hang". A chunk that is text is sent as it is."""

    chunks: list
    end: str = "done"


@dataclass
class Status:
    code: int
    headers: dict = field(default_factory=dict)
    body: object = field(default_factory=lambda: {"error": {"message": "scripted"}})
    """Bytes, or what is sent as JSON."""


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def ending(finish="stop", usage=(10, 5)):
    counts = [{"choices": [], "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}}] if usage else []
    return [delta(finish), *counts]


def says(answer, **end):
    text = answer if isinstance(answer, str) else json.dumps(answer)
    return Streamed([*(delta(content=text[at : at + 8]) for at in range(0, len(text), 8)), *ending(**end)])


def completion(**message):
    """The reply of a server that ignores `stream`."""
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return Status(200, body={"object": "chat.completion", "choices": [choice], "usage": usage})


def calls(*wanted):
    """Each is a name and arguments. The calls' pieces are interleaved, as the API allows."""
    heads, tails = [], []
    for index, (name, arguments) in enumerate(wanted):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        heads.append({"index": index, "id": f"id{index}", "function": {"name": name, "arguments": text[:3]}})
        tails.append({"index": index, "function": {"arguments": text[3:]}})
    return Streamed([*(delta(tool_calls=[part]) for part in heads + tails), *ending("tool_calls")])


class ModelServer(ThreadingHTTPServer):
    daemon_threads = False
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = []
        self.requests = []
        self.keys = []
        self.connections = []
        self.open = set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        for connection in list(self.open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def will(self, *replies, **options):
        """Add to the script, and give a `Model` for this server."""
        self.script += replies
        return Model("m", base_url=self.url, api_key="key", **options)

    def shown(self, request=-1):
        """The tool results in a request."""
        return [message["content"] for message in self.requests[request]["messages"] if message["role"] == "tool"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.append(self.client_address)
        self.server.open.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.server.open.discard(self.connection)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.keys.append(self.headers["Authorization"])
        self.server.requests.append(request)
        reply = self.server.script.pop(0) if self.server.script else Status(418)
        if isinstance(reply, Status):
            body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
            self.begin(reply.code, {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers})
            self.wfile.write(body)
            return
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for chunk in reply.chunks:
            if isinstance(chunk, str):
                self.event(chunk)
            elif "usage" not in chunk or request.get("stream_options", {}).get("include_usage"):
                self.event(json.dumps(chunk))
        if reply.end == "done":
            self.event("[DONE]")
            self.wfile.write(b"0\r\n\r\n")
        elif reply.end == "hang":
            self.rfile.read(1)
        self.close_connection = reply.end != "done"

    def begin(self, code, headers):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def event(self, data):
        line = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))

    def log_message(self, *args):
        pass
