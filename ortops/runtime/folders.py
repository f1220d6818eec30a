"""Where SessionOptions say that a model's external data lies."""

import os
import threading
from pathlib import Path

from onnxruntime import SessionOptions

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_SHARED_FOLDER = "ortops.shared_folder"
# Asking for an absent entry throws in C++, at a tenth of the time that a small model takes to open.
_any_folder_shared = threading.Event()


def data_folder(options: SessionOptions | None) -> Path | None:
    """Where `options` say that a model keeps its external data."""
    folder = _entry(options, _DATA_FOLDER)
    return Path(folder) if folder else None


def is_misled(options: SessionOptions | None, model: object) -> bool:
    """Whether this file's weights would be looked for where ortops found an earlier model's."""
    folder = _any_folder_shared.is_set() and _entry(options, _SHARED_FOLDER)
    is_file = isinstance(model, str | os.PathLike)
    return is_file and bool(folder) and folder == _entry(options, _DATA_FOLDER)


def set_data_folder(options: SessionOptions, folder: Path) -> None:
    if (given := data_folder(options)) is None or given.resolve() != folder:
        _any_folder_shared.set()
        options.add_session_config_entry(_DATA_FOLDER, str(folder))
        options.add_session_config_entry(_SHARED_FOLDER, str(folder))


def _entry(options: SessionOptions | None, key: str) -> str:
    try:
        return str(options.get_session_config_entry(key)) if options else ""
    except RuntimeError:
        return ""
