"""The stored tensors of a model, inside the file or in external data."""

from collections.abc import Callable, Iterator
from pathlib import Path

import onnx_ir as ir

from ortops.errors import OrtOpsError
from ortops.model.nodes import all_graphs

Replace = Callable[[ir.TensorProtocol], None]


def stored_tensors(model: ir.Model) -> Iterator[tuple[ir.TensorProtocol, Replace]]:
    """Each initializer and tensor attribute, with a function that puts another in its place."""
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value.const_value, _initializer_setter(value)
        for node in graph:
            for attribute in list(node.attributes.values()):
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    yield attribute.value, _attribute_setter(node, attribute.name)


def _initializer_setter(value: ir.Value) -> Replace:
    return lambda tensor: setattr(value, "const_value", tensor)


def _attribute_setter(node: ir.Node, name: str) -> Replace:
    return lambda tensor: node.attributes.add(ir.AttrTensor(name, tensor))


def external_tensors(model: ir.Model) -> list[ir.ExternalTensor]:
    return [tensor for tensor, _ in stored_tensors(model) if isinstance(tensor, ir.ExternalTensor)]


def locate_external_data(model: ir.Model, folder: Path) -> None:
    """Point each external tensor at its file, which must be whole and inside `folder`."""
    folder = folder.resolve()
    sizes: dict[str, int] = {}
    for tensor in external_tensors(model):
        tensor.base_dir = folder
        location = str(tensor.location)
        what = f"the external data file '{location}' of tensor '{tensor.name}'"
        if location not in sizes:
            if "\0" in location or not (folder / location).resolve().is_relative_to(folder):
                raise OrtOpsError(f"{what} lies outside the model's folder")
            if not (folder / location).is_file():
                raise OrtOpsError(f"{what} is missing from {folder}")
            sizes[location] = (folder / location).stat().st_size
        if tensor.length not in (None, 0, tensor.nbytes):
            raise OrtOpsError(f"{what} gives it {tensor.length} bytes, expected {tensor.nbytes}")
        if (end := (tensor.offset or 0) + tensor.nbytes) > sizes[location]:
            raise OrtOpsError(f"{what} has {sizes[location]} bytes, expected at least {end}")
