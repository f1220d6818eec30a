"""`install`: the dialect in every session that a process opens."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import onnxruntime

from ortops.errors import is_runtime_error
from ortops.model.recognise import has_dialect
from ortops.model.scan import as_plain, can_be_read_twice
from ortops.runtime.folders import is_misled
from ortops.runtime.options import holds_library
from ortops.runtime.session import InferenceSession, open_rewritten
from ortops.runtime.shield import joined
from ortops.shapes.hooks import schemas_registered
from ortops.stock import StockSession

_undo: list[contextlib.ExitStack] = []
_lock = threading.Lock()


def install() -> contextlib.AbstractContextManager[object]:
    """Let `onnxruntime.InferenceSession`, onnx's checker and its shape inference take the dialect.

    This holds for the whole process until `uninstall`, or to the end of `with ortops.install():`.
    """
    with _lock:
        ending = contextlib.ExitStack()
        if not _undo:
            with contextlib.ExitStack() as undo:
                undo.enter_context(schemas_registered())
                _wrap(undo, onnxruntime.InferenceSession, "__init__", _open)
                _wrap(undo, onnxruntime.SessionOptions, "register_custom_ops_library", _load_once)
                _undo.append(undo.pop_all())
            ending.callback(uninstall)
        return ending


def uninstall() -> None:
    """Undo `install`. Sessions that are open keep working."""
    with _lock:
        while _undo:
            _undo.pop().close()


def _wrap(undo: contextlib.ExitStack, owner: type, name: str, new: Callable[..., Any]) -> None:
    """The class stays the same object, so its subclasses and earlier imports of it follow."""
    before, active = vars(owner)[name], True
    old = getattr(owner, name)

    @functools.wraps(old)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(old, self)
        return new(self, call, *args, **kwargs) if active else call(*args, **kwargs)

    def restore() -> None:
        nonlocal active
        active = False  # Someone may have wrapped this wrapper since.
        if vars(owner)[name] is method:
            setattr(owner, name, before)

    setattr(owner, name, method)
    undo.callback(restore)


def _load_once(options: Any, load: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """Options that have loaded the extension's library twice can open no model."""
    bridge = sys.modules.get("ortops.runtime.bridge")
    is_ours = bridge and bridge.library_path() in map(str, (*args, *kwargs.values()))
    if not (is_ours and holds_library(options)):
        load(*args, **kwargs)


def _open(
    session: Any,
    construct: Callable[..., None],
    path_or_bytes: Any,
    sess_options: Any = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    def start(model: Any, options: Any) -> None:
        construct(model, options, *args, **kwargs)

    if isinstance(session, StockSession) or not can_be_read_twice(path_or_bytes):
        return start(path_or_bytes, sess_options)
    plain, refusal = as_plain(path_or_bytes), None
    misled = is_misled(sess_options, path_or_bytes)
    if plain and not (plain.bound or misled):
        try:
            return start(path_or_bytes, sess_options)
        except Exception as error:
            if not is_runtime_error(error):
                raise
            refusal = error
    if not (misled or has_dialect(path_or_bytes)):
        if refusal:
            raise refusal
        return start(path_or_bytes, sess_options)
    session.__class__ = joined(session.__class__, InferenceSession)
    return open_rewritten(session, path_or_bytes, sess_options, start)
