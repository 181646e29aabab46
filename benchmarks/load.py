"""The service's clients, in a process of their own: `python -m benchmarks.load PORT CLIENTS REQUESTS SECONDS`.

Each client keeps one connection to 127.0.0.1 and posts its next ticket when the last is answered. They speak just
enough HTTP for that, since a full client would cost more than the server that it measures.
"""

import asyncio
import json
import math
import sys
from time import perf_counter

TICKET = json.dumps({"text": "I cannot log in", "customer_id": "C-1001"}).encode()
REQUEST = (
    b"POST /tickets HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
    % (len(TICKET), TICKET)
)
PATIENCE_SECONDS = 60


def percentile(ordered: list[float], percent: int) -> float:
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def check(answers: list[tuple[bytes, bytes]]) -> None:
    for head, body in answers:
        result = json.loads(body) if head.startswith(b"HTTP/1.1 200") else {}
        if result.get("outcome") != "replied" or not result.get("reply"):
            sys.exit(f"the service answered {head.splitlines()[0].decode()}: {body!r:.100}")


async def load(port: int, clients: int, requests: int, seconds: float) -> dict[str, float]:
    """Post until `requests` are sent or `seconds` have passed, and wait for the answers that are still due."""
    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(clients)]
    unsent = iter(range(requests))
    waits: list[float] = []
    answers: list[tuple[bytes, bytes]] = []

    async def client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for _ in unsent:
            sent = perf_counter()
            writer.write(REQUEST)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.partition(b"content-length:")[2].partition(b"\r")[0]))
            answered = perf_counter()
            waits.append((answered - sent) * 1e3)
            answers.append((head, body))
            if answered - start > seconds:
                break
        writer.close()

    start = perf_counter()
    await asyncio.wait_for(asyncio.gather(*(client(*each) for each in connections)), seconds + PATIENCE_SECONDS)
    rate = len(answers) / (perf_counter() - start)
    check(answers)
    waits.sort()
    return {"value": rate, "p50": percentile(waits, 50), "p99": percentile(waits, 99)}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(load(*map(int, sys.argv[1:4]), float(sys.argv[4])))))
