"""The tensors that a model stores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import onnx_ir as ir
from onnx.numpy_helper import from_array

from ortops.definition import Array
from ortops.errors import InputError
from ortops.model.graph import all_graphs, every_node

PROTOBUF_LIMIT = 2**31 - 2**26  # Room is left for the graph itself.
_TENSOR = ir.AttributeType.TENSOR

TensorSetter = Callable[[ir.TensorProtocol], None]


def stored_tensors(model: ir.Model) -> Iterator[tuple[ir.TensorProtocol, TensorSetter]]:
    """Each initializer and tensor attribute, with a function that puts another in its place."""
    for graph in all_graphs(model):
        yield from tensors_of(graph)


def tensors_of(graph: ir.Graph) -> Iterator[tuple[ir.TensorProtocol, TensorSetter]]:
    """The tensors of one graph, without those of its subgraphs."""
    for value in graph.initializers.values():
        if value.const_value is not None:
            yield value.const_value, _initializer_setter(value)
    for node in [each for each in graph if each.attributes.data]:
        for attribute in list(node.attributes.data.values()):
            if attribute.type is _TENSOR and not attribute.is_ref():
                yield attribute.value, _attribute_setter(node, attribute.name)


def _initializer_setter(value: ir.Value) -> TensorSetter:
    return lambda tensor: setattr(value, "const_value", tensor)


def _attribute_setter(node: ir.Node, name: str) -> TensorSetter:
    return lambda tensor: node.attributes.add(ir.AttrTensor(name, tensor))


def as_tensor(array: Array) -> ir.TensorProtocol:
    """An array as a tensor. onnx-ir itself cannot write out every array of strings."""
    return ir.tensor(from_array(array) if array.dtype == object else array)


def external_tensors(model: ir.Model) -> list[ir.ExternalTensor]:
    return [tensor for tensor, _ in stored_tensors(model) if isinstance(tensor, ir.ExternalTensor)]


@contextmanager
def reading(tensor: ir.TensorProtocol) -> Iterator[None]:
    """Names the tensor if its data is cut short, or lies in the field of another type."""
    try:
        yield
    except (ValueError, TypeError, AssertionError) as error:
        raise InputError(f"the data of tensor '{tensor.name}' is damaged: {error}") from error


_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def holds_float16(model: ir.Model) -> bool:
    """Whether an input, a constant or an attribute has that type. Every other tensor has it from those."""
    attributes = [
        node.attributes.get(name) for node in every_node(model) for name in _TYPE_ATTRIBUTES
    ]
    if any(each and each.is_ref() for each in attributes):
        return True  # A caller of the local function may give it.
    return ir.DataType.FLOAT16 in (
        *(value.dtype for value in model.graph.inputs),
        *(tensor.dtype for tensor, _ in stored_tensors(model)),
        *(each.value for each in attributes if each and each.type == ir.AttributeType.INT),
    )
