"""Arrays in files: a model's inputs, and its results."""

import tokenize
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ortops.definition import Array
from ortops.errors import InputError
from ortops.model.io.atomic import atomic_write
from ortops.model.io.byte_order import native
from ortops.model.io.overwrite_guard import will_read

# NumPy reads a header as Python source.
_DAMAGE = (
    *(ValueError, TypeError, KeyError, EOFError, OverflowError, SyntaxError, tokenize.TokenError),
    *(DecodeError, zipfile.BadZipFile),
)


def read_arrays(path: Path, role: str = "an input") -> dict[str, Array] | Array | bytes:
    """The arrays of an .npz, the array of an .npy or ONNX tensor, or else the raw bytes."""
    will_read(path, role)
    try:
        with path.open("rb") as file:
            start = file.read(6)
            file.seek(0)
            if path.suffix.lower() in (".bin", ".raw"):
                return file.read()
            if start == b"\x93NUMPY":
                return _read_npy(file)
        if start.startswith(b"PK"):
            with np.load(path, allow_pickle=False) as archive:
                return {name: _native(archive[name]) for name in archive.files}
        if path.suffix.lower() == ".pb":
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            if tensor.data_location == tensor.EXTERNAL:
                raise ValueError("it keeps its data in another file")
            return onnx.numpy_helper.to_array(tensor)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error
    except _DAMAGE as error:
        cause = (
            "it holds Python objects, which are never unpickled"
            if "pickle" in str(error) or "Python objects" in str(error)
            else error
        )
        raise InputError(f"{path}: is not a readable array: {cause}") from error
    raise InputError(f"{path}: expected an .npy, .npz, .pb (ONNX tensor) or .bin (raw) file")


def _read_npy(file: BinaryIO) -> Array:
    try:
        return _native(np.lib.format.read_array(file, allow_pickle=False))
    except MemoryError:
        np.load(file.name, "r")  # This raises if the header states more than the file holds.
        raise


def _native(array: object) -> Array:
    if not isinstance(array, np.ndarray):
        raise ValueError("it holds something other than arrays")
    return native(array)


def storable(array: Array) -> Array:
    """An array that `np.load` reads back with the same values, and without unpickling."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.type.__module__ == "ml_dtypes":
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    # `np.savez` would take an array called "file" for its own parameter.
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, storable(array), allow_pickle=False)
