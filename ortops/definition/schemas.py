"""What the ONNX standard allows at each opset."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx
from onnx.defs import OpSchema
from onnx_ir import DataType

from ortops.definition.dtypes import schema_type, type_name
from ortops.errors import InputError, suggestion

# The schemas that `register_schemas` adds end their description with this.
DIALECT_MARK = "(Registered by ortops.)"

T = TypeVar("T")
_BY_SCHEMA_TYPE = {schema_type(dtype): dtype for dtype in DataType}


class NeedsOpset(InputError):
    """Raised if a decomposition uses something that only another opset has."""

    def __init__(self, opset: int, feature: str) -> None:
        super().__init__(opset, feature)
        self.opset, self.feature = opset, feature


def at_lowest_opset(opset: int, build: Callable[[int], T]) -> T:
    """What `build` gives at this opset, or else at the first later one that has all it needs."""
    while True:
        try:
            return build(opset)
        except NeedsOpset as need:
            if need.opset <= opset:
                raise
            opset = need.opset


@functools.cache
def standard_schema(op_type: str, opset: int, domain: str = "") -> OpSchema | None:
    """The schema that onnx itself ships for an operator."""
    try:
        schema = onnx.defs.get_schema(op_type, min(opset, 2**31 - 1), domain)
    except onnx.defs.SchemaError:
        return None
    return None if (schema.doc or "").endswith(DIALECT_MARK) else schema


@dataclass(frozen=True)
class Signature:
    """A schema's inputs and outputs in a form that is quick to read.

    onnx-ir's `OpSignature` would do, but it raises on Split-1 and is slow to build.
    """

    input_names: tuple[str, ...]
    input_types: tuple[str, ...]
    output_types: tuple[str, ...]
    attributes: frozenset[str]
    allowed: dict[str, tuple[DataType, ...]]

    def input_type(self, index: int) -> str:
        return self.input_types[min(index, len(self.input_types) - 1)]

    def output_type(self, index: int) -> str:
        return self.output_types[min(index, len(self.output_types) - 1)]


@functools.cache
def _signature(op_type: str, opset: int) -> Signature | None:
    schema = standard_schema(op_type, opset)
    if schema is None or schema.deprecated:
        return None
    return Signature(
        tuple(formal.name for formal in schema.inputs),
        tuple(formal.type_str for formal in schema.inputs),
        tuple(formal.type_str for formal in schema.outputs),
        frozenset(schema.attributes),
        {
            formal.type_str: tuple(_BY_SCHEMA_TYPE[t] for t in formal.types if t in _BY_SCHEMA_TYPE)
            for formal in (*schema.inputs, *schema.outputs)
        },
    )


@functools.cache
def signature(
    op_type: str,
    opset: int,
    inputs: tuple[DataType | None, ...],
    keywords: frozenset[str],
    computed: frozenset[str],
    result: DataType | None,
) -> Signature:
    """The signature that takes this call. Raises NeedsOpset if only a later one does.

    `computed` are the keywords that only the run knows, which cannot be attributes.
    """
    types = ", ".join(dict.fromkeys(type_name(t) for t in (*inputs, result) if t is not None))
    feature = f"{op_type} on {types}" if types else op_type
    for version in range(opset, onnx.defs.onnx_opset_version() + 1):
        found = _signature(op_type, version)
        if (
            found is not None
            and keywords <= found.attributes.union(found.input_names)
            and computed.isdisjoint(found.attributes)
            and (len(inputs) <= len(found.input_types) or _is_variadic(op_type, version))
            and (result is None or result in found.allowed[found.output_type(0)])
            and all(
                dtype is None or dtype in found.allowed[found.input_type(index)]
                for index, dtype in enumerate(inputs)
            )
        ):
            if version > opset:
                raise NeedsOpset(version, feature)
            return found
    if op_type not in (names := {each.name for each in onnx.defs.get_all_schemas()}):
        raise InputError(f"ONNX has no operator {op_type}{suggestion(op_type, sorted(names))}")
    raise InputError(f"no ONNX opset from {opset} on has {feature}, given {sorted(keywords)}")


def in_todays_meaning(
    op_type: str, opset: int, keywords: dict[str, Any], rank: int
) -> dict[str, Any]:
    """The keywords that give an operator at an old opset the meaning that it has had since.

    `rank` is that of its first input, or 0 if that is unknown.
    """
    if op_type in ("Hardmax", "LogSoftmax", "Softmax") and opset < 13:
        if keywords.get("axis", -1) not in (-1, rank - 1):
            raise NeedsOpset(13, f"{op_type} along one axis")
        return keywords | {"axis": -1}
    if op_type == "RoiAlign" and opset < 16:
        rest = dict(keywords)
        if rest.pop("coordinate_transformation_mode", None) != "output_half_pixel":
            raise NeedsOpset(16, "RoiAlign with half pixels")
        return rest
    return keywords


def _is_variadic(op_type: str, opset: int) -> bool:
    schema = standard_schema(op_type, opset)
    return schema is not None and schema.max_input > len(schema.inputs)
