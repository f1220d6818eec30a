"""Element types, and the one policy for types that are too narrow to compute in."""

from typing import Any, TypeAlias

from numpy.typing import NDArray
from onnx_ir import DataType

from ortops.versions import ONNX_TYPES

Array: TypeAlias = NDArray[Any]

FLOATS = (DataType.FLOAT16, DataType.BFLOAT16, DataType.FLOAT, DataType.DOUBLE)
HALVES = (DataType.FLOAT16, DataType.BFLOAT16)
SINGLE_OR_HALF = (DataType.FLOAT, *HALVES)
INDICES = (DataType.INT32, DataType.INT64)
INTEGERS = (
    *(DataType.INT8, DataType.INT16, DataType.INT32, DataType.INT64),
    *(DataType.UINT8, DataType.UINT16, DataType.UINT32, DataType.UINT64),
)
NUMBERS = (*FLOATS, *INTEGERS)
SUB_BYTE = (DataType.INT4, DataType.UINT4, DataType.INT2, DataType.UINT2)

_WIDER = {
    **dict.fromkeys(HALVES, DataType.FLOAT),
    **{dtype: DataType.FLOAT for dtype in DataType if dtype.name.startswith("FLOAT8")},
    **dict.fromkeys((DataType.INT4, DataType.INT2), DataType.INT8),
    **dict.fromkeys((DataType.UINT4, DataType.UINT2), DataType.UINT8),
}

# What ONNX Runtime can hold in a tensor and cast. Complex and 4- or 6-bit floats are not among it.
CARRIED = tuple(
    t for t in dict.fromkeys((*NUMBERS, DataType.BOOL, DataType.STRING, *_WIDER)) if t in ONNX_TYPES
)


def widened(dtype: DataType) -> DataType:
    """The type that operators compute `dtype` in. Their results are rounded back once."""
    return _WIDER.get(dtype, dtype)


def movable(dtype: DataType) -> DataType:
    """The type to copy `dtype` in. ONNX Runtime slices halves, but can only cast float8 or int4."""
    return dtype if dtype in HALVES else widened(dtype)


def type_name(dtype: DataType) -> str:
    """The name that NumPy users know a type by."""
    if dtype in (DataType.STRING, DataType.UNDEFINED):
        return dtype.name.lower()
    return dtype.numpy().name


def schema_type(dtype: DataType) -> str:
    """The name of a tensor type in onnx's schemas and ONNX Runtime's metadata."""
    return f"tensor({dtype.name.lower()})"
