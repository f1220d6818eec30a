"""Finds the kernel of a node for the session that is running it."""

import functools
import weakref

from ortops.private import calling_session
from ortops.runtime.kernel import Kernel
from ortops.runtime.spec import Spec

pinned: dict[str, weakref.ref[Kernel]] = {}
"""Kernels that an `ortops.InferenceSession` owns, by a spec that no other session has.

A WeakValueDictionary would cost each op of a plain session a KeyError.
"""

_by_session: weakref.WeakKeyDictionary[object, dict[str, Kernel]] = weakref.WeakKeyDictionary()
_ownerless: dict[str, Kernel] = {}


def pin(spec: str, kernel: Kernel) -> None:
    pinned[spec] = weakref.ref(kernel, functools.partial(pinned.pop, spec))


def kernel_for(spec: str) -> Kernel:
    if (owned := pinned.get(spec)) and (kernel := owned()):
        return kernel
    # Plain sessions of one bound model have equal specs, so the caller tells them apart.
    session = calling_session()
    kernels = _ownerless if session is None else _by_session.get(session)
    if kernels is None:
        kernels = _by_session.setdefault(session, {})
    if kernel := kernels.get(spec):
        return kernel
    threads = 0 if session is None else session.get_session_options().intra_op_num_threads
    return kernels.setdefault(spec, Kernel(Spec.decode(spec, threads)))
