"""Operators that installed packages register under an entry point."""

import importlib.metadata
import threading

from ortops.errors import warn

_GROUP = "ortops.operators"
_lock = threading.RLock()
_started, _done = threading.Event(), threading.Event()


def load_installed() -> None:
    """Once, and before any thread goes on. One broken package must not take ortops down with it."""
    if _done.is_set():
        return
    with _lock:
        if _started.is_set():  # A package that is being loaded may itself look for an operator.
            return
        _started.set()
        try:
            for entry in importlib.metadata.entry_points(group=_GROUP):
                try:
                    entry.load()
                except Exception as error:
                    warn(f"the operators of '{entry.value}' failed to load: {error!r}")
            _done.set()
        finally:
            _started.clear()
