"""A PostgreSQL server on loopback, with a password, whose data lasts as long as its block."""

import asyncio
import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import asyncpg

from kit.services import ServiceError, free_ports, install, running

# With these, a commit outlives a crash of the server, though not of the machine, and only if the store asks for that.
FOR_TESTS = {"fsync": "off", "synchronous_commit": "off", "wal_writer_delay": "10s", "autovacuum": "off"}


class Postgres:
    def __init__(self, settings=FOR_TESTS):
        self.programs = install("postgres", "postgresql=17")
        (self.port,) = free_ports(1)
        self.password = secrets.token_hex(12)
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "port": self.port} | settings
        self._schemas = itertools.count()
        self._running = ExitStack()

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="fanin-postgres-"))
        self._as_user = {"cwd": self._folder}
        if os.geteuid() == 0:  # The server refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        try:
            self._create()
            self.start()
        except BaseException:
            shutil.rmtree(self._folder)
            raise
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self._folder)

    def _create(self):
        (self._folder / "password").write_text(self.password)
        options = ["--pgdata=data", "--username=tester", "--pwfile=password", "--auth=scram-sha-256"]
        options += ["--encoding=UTF8", "--no-locale", "--no-sync", "--set=scram_iterations=1"]
        done = subprocess.run([self.programs / "initdb", *options], capture_output=True, text=True, **self._as_user)
        if done.returncode:
            raise ServiceError(f"initdb failed:\n{done.stdout}{done.stderr}")

    @contextmanager
    def with_tls(self):
        """Offer TLS, under a self-signed certificate for 127.0.0.1. Gives that certificate's file."""
        command = [self.programs / "openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=test"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", "data/server.crt", "-keyout", "data/server.key"]
        subprocess.run(command, check=True, capture_output=True, **self._as_user)
        self._restart(ssl="on")
        try:
            yield self._folder / "data" / "server.crt"
        finally:
            self._restart(ssl="off")

    def _restart(self, **settings):
        self._settings |= settings
        self.crash()
        self.start()

    def start(self):
        def ready():
            probe = [self.programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "tester"]
            return subprocess.run(probe).returncode == 0

        options = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [self.programs / "postgres", "-D", "data", *options]
        self.process = self._running.enter_context(running(command, ready, **self._as_user))

    def crash(self):
        """Stop at once, with no checkpoint and no word to any client."""
        self.process.send_signal(signal.SIGQUIT)
        self._running.close()

    def url(self, port=None):
        return f"postgresql://tester:{self.password}@127.0.0.1:{port or self.port}/postgres"

    def new_store(self):
        """The URL of a store that no other test has."""
        return f"{self.url()}?schema=store_{next(self._schemas)}"


async def connect(url):
    """A plain connection that sees the tables of the store at `url`."""
    server, _, schema = url.partition("?schema=")
    return await asyncpg.connect(server, server_settings={"search_path": schema or "public"})


async def sql(url, statement, *args):
    connection = await connect(url)
    try:
        return [tuple(row) for row in await connection.fetch(statement, *args)]
    finally:
        await connection.close()


async def until(probe):
    """Poll until the coroutine that `probe` makes gives something true."""
    async with asyncio.timeout(60):
        while not (result := await probe()):
            await asyncio.sleep(0.02)
    return result
