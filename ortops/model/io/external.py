"""External data: where its files may lie, and tensors that read them."""

import functools
import mmap
import os
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx_ir as ir

from ortops.definition import Array
from ortops.errors import InputError
from ortops.model.io.overwrite_guard import real_path, will_read
from ortops.model.tensors import TensorSetter

_WEIGHTS = "the model's weights"


def _described(tensor: ir.ExternalTensor) -> dict[str, Any]:
    """The constructor's arguments, but for the location."""
    fields = ("offset", "length", "dtype", "shape", "name", "doc_string", "metadata_props")
    return {field: getattr(tensor, field) for field in fields}


class FetchedTensor(ir.ExternalTensor):
    """An external tensor whose elements come from `numpy`, and not through onnx-ir's reader."""

    def __array__(self, dtype: Any = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def tobytes(self) -> bytes:
        return ir.Tensor(self.numpy(), self.dtype).tobytes()


class FileTensor(FetchedTensor):
    """A tensor in a file that has been checked. Its `location` leads from `folder` through no link.

    It has no `base_dir`, with which onnx-ir would refuse links that ONNX Runtime takes.
    """

    def __init__(self, written: ir.ExternalTensor, folder: Path, file: "_DataFile") -> None:
        super().__init__(file.location(folder), **_described(written))
        self.folder, self._written, self._file = folder, written.location, file

    @property
    def path(self) -> str:
        return str(self._file.path)

    def numpy(self) -> Array:
        data = self._file.read(self.offset or 0, self.nbytes)
        if self.dtype.bitwidth % 8:
            return ir.PackedTensor(data, self.dtype, shape=self.shape).numpy()
        return data.view(self.dtype.numpy().newbyteorder("<")).reshape(self.shape.numpy())

    def whole_file(self) -> Array:
        return self._file.read(0, self._file.size)

    def as_written(self) -> ir.ExternalTensor:
        """The tensor with the location that the model gave."""
        return ir.ExternalTensor(self._written, **_described(self))


class _DataFile:
    """A file of weights, mapped once for all its tensors and only while an array needs it.

    onnx-ir maps it whole for each tensor, and so runs out of file descriptors and of address space.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size
        self.location = functools.cache(lambda folder: path.relative_to(folder).as_posix())
        self._mapping: Callable[[], mmap.mmap | None] = lambda: None

    def read(self, start: int, length: int) -> Array:
        if not length:
            return np.empty(0, np.uint8)
        if (mapping := self._mapping()) is None:
            with self.path.open("rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._mapping = weakref.ref(mapping)
        return np.frombuffer(mapping, np.uint8, length, start)


class SuppliedTensor(FetchedTensor):
    """A tensor whose data the caller supplies. A file at its location is stale, and never read."""

    def __init__(self, written: ir.ExternalTensor, fetch: Callable[[], Array]) -> None:
        super().__init__(written.location, **_described(written))
        self._fetch = fetch

    def numpy(self) -> Array:
        return self._fetch()

    def tofile(self, file: BinaryIO) -> None:
        file.write(self.tobytes())


def locate_external_data(
    tensors: Iterable[tuple[ir.TensorProtocol, TensorSetter]], folder: Path, model_file: Path | None
) -> None:
    """Point each external tensor at its file, which must be whole and inside `folder`.

    As in ONNX Runtime, a link may also lead into the folder that `model_file` is a link into. That
    is how a Hugging Face cache is laid out.
    """
    folder = real_path(folder)
    linked = real_path(model_file).parent if model_file else folder
    files: dict[str, _DataFile] = {}
    found = []
    for tensor, replace in tensors:
        if not isinstance(tensor, ir.ExternalTensor) or isinstance(tensor, SuppliedTensor):
            continue
        location = str(tensor.location)
        what = f"the external data file '{location}' of tensor '{tensor.name}'"
        if location not in files:
            files[location] = _checked_file(location, folder, linked, what)
        file = files[location]
        if tensor.length not in (None, 0, tensor.nbytes):
            raise InputError(f"{what} gives it {tensor.length} bytes, expected {tensor.nbytes}")
        if (end := (tensor.offset or 0) + tensor.nbytes) > file.size:
            raise InputError(f"{what} has {file.size} bytes, expected at least {end}")
        found.append((tensor, replace, file))
    # ONNX Runtime takes one folder for a model that it gets as bytes.
    common = Path(os.path.commonpath([folder, *(file.path.parent for file in files.values())]))
    for tensor, replace, file in found:
        replace(FileTensor(tensor, common, file))


def _checked_file(location: str, folder: Path, linked: Path, what: str) -> _DataFile:
    outside = f"{what} lies outside the model's folder"
    if "\0" in location:
        raise InputError(outside)
    file = real_path(folder / location)
    if not file.is_relative_to(folder):
        if not Path(os.path.normpath(folder / location)).is_relative_to(folder):
            raise InputError(outside)
        if not file.is_relative_to(linked):
            raise InputError(f"{outside}: it is a link to {file}")
    if not os.path.isfile(file):  # noqa: PTH113  (pathlib's raises on a long name)
        raise InputError(f"{what} is missing from {folder}")
    will_read(file, _WEIGHTS)
    return _DataFile(file)
