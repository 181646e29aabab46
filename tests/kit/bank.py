"""A payment service on loopback that makes every payment it is sent, also under a key that it has seen."""

import contextlib
import random
import threading
import time
from collections import defaultdict
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Bank(ThreadingHTTPServer):
    """`POST /key` pays, and `GET /key` looks a payment up. Leaving its block waits for the requests under way."""

    daemon_threads = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Teller)
        self.port = self.server_address[1]
        self.payments = defaultdict(list)
        """The ids of the payments made under each key."""
        self.not_found = set()
        """The keys that a lookup has failed to find."""
        self.lock = threading.Lock()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self._thread.join()
        self.server_close()

    def pay(self, key):
        # A caller can die before the payment or after it. Now and then it is so late that the next caller misses it.
        rng = random.Random(key)
        time.sleep(0.1 if rng.random() < 0.02 else rng.uniform(0, 0.002))
        with self.lock:
            self.payments[key].append(payment := f"{key}/{len(self.payments[key]) + 1}")
        time.sleep(rng.uniform(0, 0.002))
        return payment

    def look_up(self, key):
        with self.lock:
            if key in self.payments:
                return self.payments[key][0]
            self.not_found.add(key)
            return ""


class _Teller(BaseHTTPRequestHandler):
    def do_POST(self):
        self._answer(self.server.pay(self.path[1:]))

    def do_GET(self):
        self._answer(self.server.look_up(self.path[1:]))

    def _answer(self, text):
        self.send_response(200 if text else 404)
        self.end_headers()
        self.wfile.write(text.encode())

    def handle(self):
        with contextlib.suppress(ConnectionError):  # The caller was killed.
            super().handle()

    def log_message(self, *message):
        pass


def request(port, method, key):
    """The id of the payment, or None."""
    with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, f"/{key}")
        return connection.getresponse().read().decode() or None
