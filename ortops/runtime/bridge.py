"""The only module that touches onnxruntime-extensions. Importing it imports PyTorch, if present.

An exception that reaches the extension's C++ aborts the process. So none may leave `_enter`, not
even the KeyboardInterrupt of a Ctrl-C that arrives at the worst moment.
"""

import _thread
import dis
import logging
import os
import threading
import weakref
from typing import Any

import numpy as np
import onnxruntime

from ortops.definition.base import Operator
from ortops.definition.dtypes import Array
from ortops.errors import InternalError, NodeError, OrtOpsError, OrtOpsWarning, unexpected
from ortops.runtime import state
from ortops.runtime.options import holds_library, knows
from ortops.runtime.spec import ATTRIBUTE, Spec

# The import sets this variable, which would give every child process a far slower protobuf.
_PROTOBUF = "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"
_chosen = {name: value for name, value in os.environ.items() if name == _PROTOBUF}
try:
    import onnxruntime_extensions as extensions
    from onnxruntime_extensions._ocos import _on_pyop_invocation as invoke_foreign_op
finally:
    os.environ.pop(_PROTOBUF, None)
    os.environ.update(_chosen)

Reply = tuple[Any, ...]
"""The op's id, then the shape and the data of each output."""

_domains: set[str] = set()
_interrupted: dict[int, Reply] = {}
"""For the id of each of our ops, its reply when there is no time to make one."""
_set_up: weakref.WeakSet[object] = weakref.WeakSet()
_lock = threading.Lock()
_SUCCESS = ((1,), np.zeros(1, np.int64))


def library_path() -> str:
    return str(extensions.get_library_path())


def register(spec: Spec) -> None:
    """Register the Python op that a bound node names, once."""
    with _lock:
        if spec.domain in _domains:
            return
        op = extensions.onnx_op(
            op_type=f"{spec.domain}::{spec.op.name}",
            inputs=list(map(int, spec.sent)),
            outputs=list(map(int, spec.returned)),
            attrs=[ATTRIBUTE],
        )(_compute)
        empty = [part for t in spec.returned[:-1] for part in ((0,), np.empty(0, t.numpy()))]
        _interrupted[id(op)] = (id(op), *empty, (1,), np.array([state.INTERRUPTED]))
        _domains.add(spec.domain)


def load_library(options: onnxruntime.SessionOptions, needed: set[tuple[str, str]]) -> None:
    """Options know only the ops registered before this, and cannot load the library twice."""
    with _lock:
        if not holds_library(options):
            options.register_custom_ops_library(library_path())
            _set_up.add(options)
        elif missing := sorted(name for domain, name in needed if not knows(options, domain, name)):
            if options in _set_up:
                raise OrtOpsError(
                    "these SessionOptions were set up for another model, and ONNX Runtime cannot "
                    "add ops to them; use new SessionOptions"
                )
            raise OrtOpsError(
                f"{missing[0]} needs a Python op, and ONNX Runtime cannot add one to SessionOptions "
                "that hold onnxruntime-extensions' library already; use new SessionOptions, and "
                "leave loading that library to ortops"
            )


def has_set_up(options: onnxruntime.SessionOptions) -> bool:
    return options in _set_up


def _compute(*inputs: Array, spec: str) -> tuple[Array, ...]:
    """The op as the extension's own dispatcher would call it."""
    return (*state.kernel_for(spec)(list(inputs)), _SUCCESS[1])


def _invoke(op: int, inputs: list[Array], attributes: dict[str, str]) -> Reply:
    """Unlike the extension's own dispatcher, this hands arrays over without making lists."""
    if op not in _interrupted:
        return invoke_foreign_op(op, inputs, attributes)  # type: ignore[no-any-return]
    reply: Reply = (op,)
    for result in state.kernel_for(attributes[ATTRIBUTE])(inputs):
        reply += (result.shape, result)
    return reply + _SUCCESS


class _InterruptLater:
    """Raises Ctrl-C again once the extension has let go of the reply that holds this."""

    __del__ = staticmethod(_thread.interrupt_main)


def _of_node(op: Operator, error: Exception) -> OrtOpsError:
    """The kernel has sorted out its operator's exceptions, so a stray one is the bridge's own."""
    if not isinstance(error, OrtOpsError | OrtOpsWarning):
        error = unexpected("its Python op", error)
    if isinstance(error, InternalError):
        return error.at(op.site.label, op.name)
    named = NodeError(op.site.label, op.name, str(error))
    named.__cause__ = error.__cause__
    return named


def _fail(op: int, text: str, error: BaseException) -> Reply:
    if isinstance(error, Exception):
        error = _of_node(state.kernel_for(text).spec.op, error)
    if text in state.pinned:
        return (*_interrupted[op][:-1], np.array([state.record_failure(error)]))
    # A plain session raises ONNX Runtime's error, which cannot hold the cause.
    if isinstance(error, KeyboardInterrupt):
        return (*_interrupted[op], _InterruptLater())
    logging.getLogger("ortops").error("%s", error)
    return _interrupted[op]


def _enter(op: int, inputs: list[Array], attributes: dict[str, str]) -> Reply:
    try:
        return _invoke(op, inputs, attributes)
    except BaseException as error:
        if op not in _interrupted:
            raise
        try:
            return _fail(op, attributes[ATTRIBUTE], error)
        except BaseException:
            return _interrupted[op]  # No call here: a call is where a further signal would strike.


def _skip_signal_check_on_entry(function: Any) -> None:
    """CPython handles pending signals at a function's first instruction, outside any `try`.

    It does not when that RESUME has the argument 2, as after a `yield from`.
    """
    code = bytearray(function.__code__.co_code)
    if code[0] != dis.opmap["RESUME"]:
        raise OrtOpsError("Python ops need CPython 3.11 to 3.13")
    code[1] = 2
    function.__code__ = function.__code__.replace(co_code=bytes(code))


_skip_signal_check_on_entry(_enter)
extensions.PyCustomOpDef.install_hooker(_enter)
