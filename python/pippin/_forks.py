"""What lets the child of a fork go on, though it has none of its parent's other threads."""

import os
import threading

from pippin import _core

os.register_at_fork(
    before=_core.before_fork,
    after_in_parent=_core.after_fork_in_parent,
    after_in_child=_core.after_fork_in_child,
)


class Lock:
    """A lock for each process, so that a child never waits for a thread of its parent."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        # A signal handler may have forked since this was entered.
        if lock := self._by_process.get(os.getpid()):
            lock.release()
