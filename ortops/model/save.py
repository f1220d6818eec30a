"""Writing models and other files, whole or not at all."""

import filecmp
import itertools
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir

from ortops.errors import OrtOpsError
from ortops.model.tensors import external_tensors, stored_tensors

Progress = Callable[[int, int], None]
"""Takes the amount of work done so far, and the total."""

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext", ".txt")
_PROTOBUF_LIMIT = 2**31 - 2**26  # Room is left for the graph itself.
_SMALL = 1024  # Shape inference cannot read external tensors, so shapes and axes stay inside.
_ALIGNMENT = 4096


def fits_protobuf(model: ir.Model) -> bool:
    tensors = (tensor for tensor, _ in stored_tensors(model) if tensor.dtype != ir.DataType.STRING)
    return sum(tensor.nbytes for tensor in tensors) < _PROTOBUF_LIMIT


def to_proto(model: ir.Model, *, self_contained: bool = True) -> onnx.ModelProto:
    """The model as a ModelProto, which holds its external data too if `self_contained`."""
    if self_contained and not fits_protobuf(model):
        raise OrtOpsError("the model's weights exceed protobuf's 2 GB; give an output path")
    with _reading_weights():
        for tensor, replace in stored_tensors(model):
            if isinstance(tensor, ir.ExternalTensor) and (self_contained or tensor.nbytes < _SMALL):
                replace(ir.external_data.convert_tensors_from_external([tensor])[0])
        for value in model.graph.initializers.values():
            if not value.is_graph_input() and not value.is_graph_output():
                value.type = value.shape = None  # Or onnx-ir would declare each a second time.
        return ir.serde.serialize_model(model)


def save(model: ir.Model, path: Path, progress: Progress | None = None) -> onnx.ModelProto:
    """Write a model, as text if the suffix asks for it. Returns what the file holds.

    Weights go to a file beside it if they were external or are too large for protobuf. No file but
    `path` is ever replaced, so the model that was there stays whole until the last step.
    """
    text = path.suffix in TEXT_SUFFIXES
    with ExitStack() as undo, atomic_write(path) as file:
        external = not text and (bool(external_tensors(model)) or not fits_protobuf(model))
        if external and (created := _write_weights(model, path, progress)):
            undo.callback(created.unlink)
        proto = to_proto(model, self_contained=not external)
        file.write(onnx.printer.to_text(proto).encode() if text else proto.SerializeToString())
        _flush_to_disk(file)
        undo.pop_all()
    return proto


def _write_weights(model: ir.Model, path: Path, progress: Progress | None) -> Path | None:
    """Stream the large tensors into one file. Returns it, unless an equal one was there."""
    large = [
        (tensor, replace)
        for tensor, replace in stored_tensors(model)
        if tensor.dtype != ir.DataType.STRING and tensor.nbytes >= _SMALL
    ]
    total, offsets = sum(tensor.nbytes for tensor, _ in large), []
    with _scratch_beside(path) as scratch:
        with scratch.open("xb") as file, _reading_weights():
            for tensor, _ in large:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offsets.append(file.tell())
                tensor.tofile(file)  # type: ignore[attr-defined]
                if progress:
                    progress(min(file.tell(), total), total)
            _flush_to_disk(file)
        names = (f"{path.name}{f'.{n}' * bool(n)}.data" for n in itertools.count())
        data = next(
            candidate
            for candidate in map(path.with_name, names)
            if not os.path.lexists(candidate) or filecmp.cmp(candidate, scratch, shallow=False)
        )
        created = None if data.exists() else scratch.rename(data)
    for (tensor, replace), offset in zip(large, offsets, strict=True):
        shape, name = ir.Shape(tensor.shape.numpy()), tensor.name or ""
        replace(
            ir.ExternalTensor(
                data.name, offset, tensor.nbytes, tensor.dtype, shape=shape, name=name
            )
        )
    return created


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block succeeds."""
    try:
        if path.exists() and not path.is_file():
            raise OrtOpsError(f"cannot write {path}: it exists and is not a regular file")
        with _scratch_beside(path.resolve()) as scratch:
            with scratch.open("xb") as file:
                yield file
                _flush_to_disk(file)
            scratch.replace(path.resolve())
    except OSError as error:
        raise OrtOpsError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder that becomes `path`, which must be new or empty, only if the block succeeds."""
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise OrtOpsError(f"cannot write {path}: it exists and is not an empty folder")
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        with _scratch_beside(path.resolve()) as scratch:
            scratch.mkdir()
            yield scratch
            scratch.replace(path.resolve())
    except OSError as error:
        raise OrtOpsError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    scratch = path.with_name(f".ortops-{secrets.token_hex(6)}.partial")
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.unlink(missing_ok=True)


def _flush_to_disk(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def _reading_weights() -> Iterator[None]:
    try:
        yield
    except (ValueError, ir.serde.SerdeError) as error:
        cause = error
        while isinstance(cause.__cause__, ValueError | ir.serde.SerdeError):
            cause = cause.__cause__
        raise OrtOpsError(f"cannot write out the model: {str(cause)[:500]}") from error
