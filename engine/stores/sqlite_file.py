"""Opening a store's file safely, and taking turns to write it."""

import contextlib
import errno
import fcntl
import os
import sqlite3
import time
from pathlib import Path

from ..errors import StoreError
from .owners import FileOwner, held
from .sql import APPLICATION_ID, FORMAT_VERSION, Database

BUSY_SECONDS = 30.0

_CAUSES = {
    "SQLITE_FULL": "the disk is full. Free some space",
    "SQLITE_IOERR": "the disk is full or failing",
    "SQLITE_READONLY": "the file or its folder is read-only",
    "SQLITE_CANTOPEN": "the file or its folder cannot be opened for writing",
    "SQLITE_NOTADB": "it is not a fanin store, and was left untouched. Choose another path",
    "SQLITE_CORRUPT": "the file is damaged",
    "SQLITE_BUSY": f"another process has kept it locked for {BUSY_SECONDS:g} s",
}


def explain(path: Path, error: Exception) -> StoreError:
    if isinstance(error, OSError):
        code = {errno.ENOSPC: "SQLITE_FULL", errno.EROFS: "SQLITE_READONLY", errno.EACCES: "SQLITE_READONLY"}
        missing = "its folder does not exist" if error.errno == errno.ENOENT else None
        cause = _CAUSES.get(code.get(error.errno or 0, ""), missing)
    else:
        cause = _CAUSES.get(
            "_".join(
                getattr(error, "sqlite_errorname", "SQLITE_CORRUPT" if isinstance(error, UnicodeError) else "").split(
                    "_"
                )[:2]
            )
        )
    detail = error.strerror if isinstance(error, OSError) and error.strerror else error
    return StoreError(f"The store {str(path)!r} cannot be used: {f'{cause} ({detail})' if cause else detail}.")


class WriteLock:
    """Held around every write, across processes.

    SQLite before 3.51.3 can corrupt a WAL file if one connection checkpoints while another writes. Checkpoints happen
    inside commits and closes, so both take this lock. It is a file of its own, because closing any other descriptor of
    the database would drop SQLite's locks.
    """

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(f"{path}-lock", os.O_RDWR | os.O_CREAT, 0o600)
        held.add(self)

    def __enter__(self) -> None:
        began = time.monotonic()
        while True:
            try:
                return fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() - began > BUSY_SECONDS:
                    raise TimeoutError(_CAUSES["SQLITE_BUSY"]) from None
                time.sleep(0.0005)

    def __exit__(self, *exception: object) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    let_go = close


def open_file(path: Path) -> tuple[Database, WriteLock, FileOwner]:
    """Open the store at `path`, or create it, readable by its owner alone."""
    if path.is_dir():
        raise StoreError(f"The store {str(path)!r} is a folder. Name a file, such as {str(path / 'runs.db')!r}.")
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
    # Closing a writable connection would fold another program's WAL into its file.
    with contextlib.closing(_connect(path, "ro" if os.path.exists(f"{path}-wal") else "rw")) as probe:
        _is_new(probe, path)
    with contextlib.ExitStack() as undo:
        lock = WriteLock(path)
        undo.callback(lock.close)
        with lock:
            connection = _connect(path, "rw")
            undo.callback(connection.close)
            owner = FileOwner(path)
            owner.sweep()
            database = Database(connection, owner)
            if new := _is_new(connection, path):
                path.chmod(0o600)
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            # A short WAL is soon overwritten in place, which syncs faster than a growing one.
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                " PRAGMA wal_autocheckpoint = 64; PRAGMA journal_size_limit = 4194304; PRAGMA secure_delete = ON;"
            )
            if new:
                database.create_tables()
        undo.pop_all()
    return database, lock, owner


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True, timeout=BUSY_SECONDS, isolation_level=None)


def _is_new(connection: sqlite3.Connection, path: Path) -> bool:
    """Whether the file is still empty. Refuses one that is not ours."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == APPLICATION_ID and version <= FORMAT_VERSION:
        return False
    if application == APPLICATION_ID:
        raise StoreError(
            f"The store {str(path)!r} has format {version}, and this fanin reads up to {FORMAT_VERSION}."
            " It was left untouched. Upgrade fanin."
        )
    # SQLite takes a file of one byte for an empty database.
    if application or version or tables or path.stat().st_size == 1:
        raise StoreError(f"The store {str(path)!r} cannot be used: {_CAUSES['SQLITE_NOTADB']}.")
    return True
