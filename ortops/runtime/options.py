"""Questions to SessionOptions, which have no way to list what they hold."""

import threading
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
from onnxruntime import SessionOptions

from ortops.model.external import FileTensor
from ortops.model.support import trivial_model
from ortops.private import options_after_loading

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_SHARED_FOLDER = "ortops.shared_folder"
# Asking for an absent entry throws in C++, at a tenth of the time that a small model takes to open.
_any_folder_shared = threading.Event()


def copied(options: SessionOptions) -> SessionOptions:
    """A copy with the settings and the weights, but no added providers or custom-op libraries."""
    copy = _load(options, trivial_model(13))
    copy.enable_profiling = options.enable_profiling
    return copy


def _load(options: SessionOptions, model: bytes) -> SessionOptions:
    """A session that is never initialised has no effect but the file of its profile."""
    profiling, options.enable_profiling = options.enable_profiling, False
    try:
        return options_after_loading(options, model)
    finally:
        options.enable_profiling = profiling


def knows(options: SessionOptions, domain: str, op_type: str, version: int = 1) -> bool:
    """Whether a session with these options would have this operator."""
    node = onnx.helper.make_node(op_type, [], ["y"], domain=domain)
    model = onnx.helper.make_model(
        onnx.GraphProto(name="probe", node=[node]),
        ir_version=8,
        opset_imports=[onnx.helper.make_opsetid("", 13), onnx.helper.make_opsetid(domain, version)],
    )
    try:
        _load(options, model.SerializeToString())
    except Exception as error:
        # The node has no inputs, so a known operator mostly fails too, but in other words.
        return not any(words in str(error) for words in ("is not a registered", "No Op registered"))
    return True


def holds_library(options: SessionOptions) -> bool:
    """Whether onnxruntime-extensions' library has been loaded into these options."""
    return knows(options, "ai.onnx.contrib", "StringUpper")


def data_folder(options: SessionOptions | None) -> Path | None:
    """Where `options` say that a model keeps its external data."""
    folder = _entry(options, _DATA_FOLDER)
    return Path(folder) if folder else None


def folder_is_ours(options: SessionOptions | None) -> bool:
    """Whether ortops set that folder, for an earlier model. It says nothing of a model's file."""
    folder = _any_folder_shared.is_set() and _entry(options, _SHARED_FOLDER)
    return bool(folder) and folder == _entry(options, _DATA_FOLDER)


def share_external_data(tensors: Sequence[ir.ExternalTensor], options: SessionOptions) -> None:
    """Let ONNX Runtime read the weights from where they lie."""
    folder = next((each.folder for each in tensors if isinstance(each, FileTensor)), None)
    given = data_folder(options)
    if folder is not None and (given is None or given.resolve() != folder):
        _any_folder_shared.set()
        options.add_session_config_entry(_DATA_FOLDER, str(folder))
        options.add_session_config_entry(_SHARED_FOLDER, str(folder))


def _entry(options: SessionOptions | None, key: str) -> str:
    try:
        return str(options.get_session_config_entry(key)) if options else ""
    except RuntimeError:
        return ""
