"""What an operator is: its base class, the types that its methods work on, and the registry."""

from onnx_ir import DataType

from ortops.definition.base import Operator
from ortops.definition.builder import Builder
from ortops.definition.dims import (
    Dim,
    agree,
    between,
    ceil_div,
    equal,
    exact_div,
    known,
    maximum,
    minimum,
    require,
)
from ortops.definition.dtypes import Array
from ortops.definition.formula import Formula
from ortops.definition.notes import Note, error, warning
from ortops.definition.registry import operator
from ortops.definition.tensor_type import TensorType
from ortops.definition.value import Value

__all__ = [
    "Array",
    "Builder",
    "DataType",
    "Dim",
    "Formula",
    "Note",
    "Operator",
    "TensorType",
    "Value",
    "agree",
    "between",
    "ceil_div",
    "equal",
    "error",
    "exact_div",
    "known",
    "maximum",
    "minimum",
    "operator",
    "require",
    "warning",
]
