"""Who is alive, among the processes that share a store's file.

A store that runs anything holds a lock on a file named after itself. The system drops the lock when the process dies,
so no lease can run out under a slow step, and nobody has to wait one out after a crash.
"""

import contextlib
import fcntl
import glob
import os
import weakref
from pathlib import Path
from typing import Any

held: weakref.WeakSet[Any] = weakref.WeakSet()
"""Whatever holds a lock, and has a `let_go`."""


class FileOwner:
    def __init__(self, path: Path) -> None:
        self._prefix = f"{path}-owner-"
        self._name: str | None = None
        self._descriptor: int | None = None

    def name(self) -> str:
        # Under the write lock, as `sweep` is: it must not find the file before it is locked.
        if self._name is None:
            name = os.urandom(8).hex()
            self._descriptor = os.open(self._prefix + name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            self._name = name
            held.add(self)
        return self._name

    def is_other_alive(self, name: str | None) -> bool:
        if name is None or name == self._name or not name.isalnum():
            return False
        try:
            with open(self._prefix + name, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def sweep(self) -> None:
        """Remove the files of owners that have died."""
        for file in glob.glob(f"{glob.escape(self._prefix)}{'[0-9a-f]' * 16}"):
            if not self.is_other_alive(file.removeprefix(self._prefix)):
                with contextlib.suppress(OSError):
                    os.unlink(file)

    def close(self) -> None:
        if self._name is not None:
            with contextlib.suppress(OSError):
                os.unlink(self._prefix + self._name)
        self.let_go()

    def let_go(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._name = self._descriptor = None


def _after_fork() -> None:
    # A child that kept the lock would make its dead parent look alive, or keep others from writing.
    for holder in held:
        holder.let_go()


os.register_at_fork(after_in_child=_after_fork)
