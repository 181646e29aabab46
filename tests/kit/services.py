"""Install a server from conda-forge and run it on loopback for the length of a test."""

import ipaddress
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError

HOME = Path(__file__).resolve().parents[2] / ".services"


class ServiceError(Exception):
    """A server could not be installed or started."""


def install(name: str, *packages: str, home: Path = HOME) -> Path:
    """Install conda-forge `packages` under `home/name`, unless they are there, and return the folder of programs."""
    prefix = home / name
    # Written last, so an interrupted install is done again, as is one of other versions.
    receipt, wanted = prefix / "installed.txt", "\n".join(packages)
    if receipt.exists() and receipt.read_text() == wanted:
        return prefix / "bin"
    micromamba = shutil.which("micromamba")
    if micromamba is None:
        raise ServiceError(
            f"The service tests install {', '.join(packages)} with micromamba, which is not on PATH. "
            "Install micromamba and run them again."
        )
    shutil.rmtree(prefix, ignore_errors=True)
    home.mkdir(parents=True, exist_ok=True)
    options = ["--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"]
    result = subprocess.run([micromamba, "create", *options, *packages], capture_output=True, text=True)
    if result.returncode:
        raise ServiceError(f"micromamba could not install {', '.join(packages)}:\n{result.stdout}{result.stderr}")
    receipt.write_text(wanted)
    return prefix / "bin"


def free_ports(count: int, kind: socket.SocketKind = socket.SOCK_STREAM) -> list[int]:
    """Different loopback ports that are free now."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket(type=kind)) for _ in range(count)]
        for held in sockets:
            held.bind(("127.0.0.1", 0))
        return [held.getsockname()[1] for held in sockets]


def eventually[T](probe: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """Poll until `probe` returns something true. An `OSError`, such as a refused connection, means not yet."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := probe():
                return result
        except OSError as error:
            if isinstance(error, HTTPError):  # It holds the response open.
                error.close()
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}.")
        time.sleep(0.05)


@contextmanager
def running(
    command: Sequence[str | Path], ready: Callable[[], object], variables: dict[str, str] | None = None, **options
) -> Iterator[subprocess.Popen]:
    """Start a server, wait until `ready()` is true, and stop it afterwards. A failure to start shows its log."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | (variables or {}), **options
        )
        try:
            started = False
            with suppress(TimeoutError):
                eventually(lambda: process.poll() is not None or ready(), "the server")
                started = process.poll() is None
            if not started:
                log.seek(0)
                raise ServiceError(f"{command[0]} did not start:\n{log.read().decode(errors='replace')}")
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def bound_addresses(process: subprocess.Popen) -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    """The local address of each TCP and UDP socket that a process holds. Linux only."""
    proc = Path("/proc", str(process.pid))
    held = set()
    for descriptor in (proc / "fd").iterdir():
        with suppress(FileNotFoundError):
            held.add(descriptor.readlink().name)
    addresses = []
    for table in (proc / "net" / name for name in ("tcp", "tcp6", "udp", "udp6")):
        for row in table.read_text().splitlines()[1:] if table.exists() else ():
            columns = row.split()
            digits, inode = columns[1].partition(":")[0], columns[9]
            if f"socket:[{inode}]" in held:
                # The kernel prints an address as 32-bit words in the machine's byte order.
                words = (int(digits[at : at + 8], 16) for at in range(0, len(digits), 8))
                addresses.append(ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words)))
    return addresses
