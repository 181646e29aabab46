"""A crash without a kill: from some commit on, nothing that a store is given reaches the disk."""

import contextlib

from fanin import FaninError, StoreError


@contextlib.contextmanager
def crashing(store, when):
    """Commits fail from the first for which `when(number, changes)` holds. Gives a list that is then not empty."""
    commit, crashed, count = store.commit, [], 0

    async def doomed(changes):
        nonlocal count
        count += 1
        if crashed or when(count, changes):
            crashed.append(count)
            raise StoreError("crashed")
        await commit(changes)

    store.commit = doomed
    try:
        with contextlib.suppress(FaninError):
            yield crashed
    finally:
        del store.commit
