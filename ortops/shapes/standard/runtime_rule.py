"""ONNX Runtime's own inference, applied to one node."""

import functools
import re
from collections.abc import Mapping

import onnx
import onnx_ir as ir

from ortops.definition.tensor_type import TensorType
from ortops.model.support import probing_session
from ortops.shapes.one_node import one_node_model
from ortops.shapes.protos import Spellings, Type, Types, unknown_dim

End = tuple[str, list[int | str | None]]


def apply_runtime_rule(
    node: ir.Node, attributes: Mapping[str, ir.Attr], inputs: Types, opsets: Mapping[str, int]
) -> list[Type | None] | None:
    """The output types. None if ONNX Runtime does not load the node."""
    spellings = Spellings()
    ends = _ends(one_node_model(node, attributes, inputs, opsets, spellings))
    if ends is None:
        return None
    found = (ends.get(f"out{index}") for index in range(len(node.outputs)))
    return [_read(*end, spellings) if end else None for end in found]


@functools.lru_cache(maxsize=1024)
def _ends(model: bytes) -> dict[str, End] | None:
    try:
        return {end.name: (end.type, end.shape) for end in probing_session(model).get_outputs()}
    except Exception:  # Its errors share no base class.
        return None


def _read(kind: str, shape: list[int | str | None], spellings: Spellings) -> Type | None:
    """`kind` is as in "seq(tensor(float))". A scalar and an unknown rank look alike."""
    *wrappers, tensor, element = ["", *re.findall(r"\w+", kind)]
    if tensor != "tensor" or not set(wrappers) <= {"", "seq", "optional"}:
        return None
    dtype = ir.DataType[element.upper()]
    if len(wrappers) == 1:
        dims = [
            d if type(d) is int else spellings.dim(str(d)) if d else unknown_dim() for d in shape
        ]
        return TensorType(dtype, dims or None)
    proto = onnx.helper.make_tensor_type_proto(dtype, None)
    wrap = {
        "seq": onnx.helper.make_sequence_type_proto,
        "optional": onnx.helper.make_optional_type_proto,
    }
    for wrapper in wrappers[:0:-1]:
        proto = wrap[wrapper](proto)
    return proto
