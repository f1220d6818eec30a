"""Finds the kernel of a node for the session that is running it, and holds its failures."""

import itertools
import sys
import threading
import weakref
from types import FrameType

import onnxruntime

from ortops.runtime.kernel import Kernel
from ortops.runtime.spec import Spec

pinned: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
"""Kernels that an `ortops.InferenceSession` owns, by a spec that no other session has."""

_by_session: weakref.WeakKeyDictionary[object, dict[str, Kernel]] = weakref.WeakKeyDictionary()
_ownerless: dict[str, Kernel] = {}
_SESSION_FILE = onnxruntime.InferenceSession.run.__code__.co_filename

INTERRUPTED = 2**50
"""The status of a kernel that could not even record why it stopped. Others count on from here."""
_numbers = itertools.count(INTERRUPTED + 1)
_failures: dict[int, BaseException] = {}
_MAX_FAILURES = 256
_lock = threading.Lock()


def kernel_for(spec: str) -> Kernel:
    if kernel := pinned.get(spec):
        return kernel
    # Plain sessions of one bound model have equal specs, so the caller tells them apart.
    session = _calling_session()
    kernels = _ownerless if session is None else _by_session.setdefault(session, {})
    if kernel := kernels.get(spec):
        return kernel
    threads = 0 if session is None else session.get_session_options().intra_op_num_threads
    return kernels.setdefault(spec, Kernel(Spec.decode(spec, threads)))


def _calling_session() -> onnxruntime.InferenceSession | None:
    """None on ONNX Runtime's own threads: in its parallel mode, and under `run_async`."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_filename == _SESSION_FILE and "self" in frame.f_code.co_varnames:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def record_failure(error: BaseException) -> int:
    """Keep an error for the caller of `run`. Its number travels in ONNX Runtime's own message."""
    with _lock:
        number = next(_numbers)
        _failures[number] = error
        if len(_failures) > _MAX_FAILURES:
            del _failures[next(iter(_failures))]
    return number


def take_failure(number: int) -> BaseException | None:
    with _lock:
        return KeyboardInterrupt() if number == INTERRUPTED else _failures.pop(number, None)
