"""A TCP relay on loopback in front of a test's own server, which can lose what the server says."""

import asyncio
import contextlib

_READY, _ROW_GIVEN = b"Z\0\0\0\5", b"s\0\0\0\4"


class Relay:
    def __init__(self, target):
        self.target = target
        self.answers = 0
        """How many times the server has said that it is ready for the next statement."""
        self.lose = 0
        """How many of the next answers with a row are lost, each with its connection."""
        self._silenced = set()
        self._clients = {}

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        for task in self._clients.values():
            task.cancel()
        await asyncio.gather(*self._clients.values())

    def silence(self):
        """From now on the connections that are open carry nothing, and are not closed either."""
        self._silenced |= self._clients.keys()

    async def _serve(self, from_client, to_client):
        self._clients[to_client] = asyncio.current_task()
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.target)

        async def carry(reader, writer):
            with contextlib.suppress(ConnectionError):
                while data := await reader.read(2**20):
                    if reader is from_server and data[-6:-1] == _READY:
                        self.answers += 1
                        if self.lose and data[:-6].endswith(_ROW_GIVEN):
                            self.lose -= 1
                            break
                    if to_client not in self._silenced:
                        writer.write(data)
            if to_client not in self._silenced:
                to_client.close()
                to_server.close()

        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(carry(from_client, to_server), carry(from_server, to_client))
        to_client.close()
        to_server.close()
