"""Weights that SessionOptions supply in place of the model's own.

Shape rules and decompositions read constants, so they must see the values that the session will.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnxruntime import SessionOptions

from ortops.definition import Array
from ortops.definition.nesting import graphs_in
from ortops.errors import InputError, is_runtime_error
from ortops.model.graph import definition_of, is_read, stored, values_of
from ortops.model.io.external import SuppliedTensor
from ortops.model.io.load import ModelSource, load
from ortops.model.ort_probe import probing_session, small_model
from ortops.model.splice import Names
from ortops.names import INTEGER_LAYERS
from ortops.runtime.folders import data_folder, is_misled
from ortops.runtime.options import copied
from ortops.runtime.ort_values import from_ort_value
from ortops.shapes.types import MAX_READ
from ortops.versions import TAKES_FILES_IN_MEMORY


class Loaded(NamedTuple):
    """A model, with the weights that its session's options supply."""

    model: ir.Model
    supplied: Mapping[str, SuppliedTensor]
    """The external tensors whose data the options hold, by name."""


def load_for(source: ModelSource, options: SessionOptions | None) -> Loaded:
    """Load a model as a session with these options sees it."""
    if options is None:
        return Loaded(load(source), {})
    folder = None if is_misled(options, source) else data_folder(options)
    weights = _Weights(options)
    model = load(source, folder, weights.mark_supplied)
    weights.write_in_shared(model)
    return Loaded(model, weights.supplied)


def keep_supplied(loaded: Loaded) -> None:
    """Keep each supplied tensor in use, since ONNX Runtime refuses options that supply an unread one."""
    model, supplied = loaded
    if not supplied:
        return
    graph = model.graph
    values = {value.name: value for value in values_of(graph)}
    names = Names(
        [*supplied, *(v.name for each in graphs_in(model.graph) for v in values_of(each))]
    )

    def constant(name: str, tensor: ir.TensorProtocol) -> ir.Value:
        node = ir.node("Constant", [], {"value": tensor}, outputs=[ir.Value(name=name)])
        graph.insert_before(graph[0], node) if len(graph) else graph.append(node)
        return node.outputs[0]

    for name, tensor in supplied.items():
        value = values.get(name) or constant(name, tensor)
        # It infers shapes before it takes the supplied data, and cannot read a shape without it.
        if tensor.dtype == ir.DataType.INT64 and tensor.size <= MAX_READ and value.uses():
            readers = [use for use in value.uses() if use.node.op_type != "Shape"]
            if readers and not (value.is_graph_input() and model.ir_version >= 4):
                inline = constant(names.fresh(name), ir.Tensor(tensor.numpy()))
                for use in readers:
                    use.node.replace_input_with(use.idx, inline)
        if not is_read(value):
            graph.append(ir.node("Shape", [value], outputs=[ir.Value(name=names.fresh(name))]))


class _Constant(NamedTuple):
    """An initializer, or the result of a Constant node, which ONNX Runtime treats alike."""

    name: str
    value: ir.Value
    tensor: ir.TensorProtocol

    def replace(self, tensor: ir.TensorProtocol) -> None:
        if node := self.value.producer():
            node.attributes.clear()
            node.attributes.add(ir.AttrTensor("value", tensor))
        else:
            self.value.const_value = tensor


def _constants(graph: ir.Graph) -> Iterator[_Constant]:
    for value in values_of(graph):
        if (tensor := stored(value)) is not None:
            yield _Constant(value.name or "", value, tensor)


class _Weights:
    """What one options object supplies. It tells only by refusing a second entry of a name."""

    def __init__(self, options: SessionOptions) -> None:
        self._options = options
        self._external: dict[str, ir.TensorProtocol] = {}
        self.supplied: dict[str, SuppliedTensor] = {}

    @functools.cached_property
    def _scrap(self) -> SessionOptions:
        return copied(self._options)

    @functools.cached_property
    def _dummy(self) -> onnxruntime.OrtValue:
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32))

    def mark_supplied(self, model: ir.Model) -> None:
        """Mark the main graph's tensors that `add_external_initializers` or `..._from_files_in_memory` supply."""
        has_name = _taken(lambda name: self._scrap.add_external_initializers([name], [self._dummy]))
        has_file = _taken(
            lambda name: self._scrap.add_external_initializers_from_files_in_memory(
                [name], [b"\0"], [1]
            )
        )
        fetch = _fetcher(self._options, self._external)
        for each in list(_constants(model.graph)):
            tensor = each.tensor
            if isinstance(tensor, ir.ExternalTensor) and (
                has_name(each.name)
                or (TAKES_FILES_IN_MEMORY and has_file(_file_key(str(tensor.location))))
            ):
                self._external[each.name] = tensor
                self.supplied[each.name] = SuppliedTensor(
                    tensor, functools.partial(fetch, each.name)
                )
                each.replace(self.supplied[each.name])

    def write_in_shared(self, model: ir.Model) -> None:
        """Write what `add_initializer` supplies into the model, from whose values ONNX Runtime folds constants."""
        has = _taken(lambda name: self._scrap.add_initializer(name, self._dummy))
        shared = [
            each
            for graph in graphs_in(model.graph)
            for each in _constants(graph)
            if each.name not in self._external and has(each.name) and _may_be_folded(each)
        ]
        stand_ins = {c.name: ir.Tensor(np.zeros(1, c.tensor.dtype.numpy())) for c in shared}
        fetch = _fetcher(self._options, {**self._external, **stand_ins})
        for each in shared:
            given, own = ir.Tensor(fetch(each.name), name=each.name), each.tensor
            if (given.dtype, given.shape) != (own.dtype, own.shape):
                raise InputError(
                    f"the options give '{each.name}' as {given.dtype}{given.shape}, "
                    f"expected {own.dtype}{own.shape}"
                )
            if given.tobytes() != own.tobytes():
                each.replace(given)


def _may_be_folded(constant: _Constant) -> bool:
    # Large external weights of standard nodes stay out of the model, which holds only 2 GB.
    return (
        not isinstance(constant.tensor, ir.ExternalTensor)
        or constant.tensor.size <= MAX_READ
        or any(definition_of(x) or x.op_type in INTEGER_LAYERS for x in constant.value.consumers())
    )


def _file_key(location: str) -> str:
    # ONNX Runtime ignores a leading "./".
    return _file_key(location[2:]) if location.startswith(("./", ".\\")) else location


def _taken(add: Callable[[str], object]) -> Callable[[str], bool]:
    @functools.cache  # Asking adds the name.
    def taken(name: str) -> bool:
        try:
            add(name)
        except (RuntimeError, TypeError) as error:
            return "already been added" in str(error)
        return False

    return taken


def _fetcher(
    options: SessionOptions, tensors: Mapping[str, ir.TensorProtocol]
) -> Callable[[str], Array]:
    """Reads supplied tensors back, as the outputs of a model that has nothing else."""

    @functools.cache
    def session() -> onnxruntime.InferenceSession:
        graph = onnx.GraphProto(name="supplied")
        for name, tensor in tensors.items():
            graph.initializer.append(ir.serde.serialize_tensor(tensor))
            graph.initializer[-1].name = graph.output.add(name=name).name
        return probing_session(small_model(graph, {"": 21}).SerializeToString(), copied(options))

    @functools.cache
    def fetch(name: str) -> Array:
        try:
            return np.asarray(from_ort_value(session().run_with_ort_values([name], {})[0]))
        except Exception as error:
            if is_runtime_error(error):
                raise InputError(f"the options' weights do not fit the model: {error}") from error
            raise

    return fetch
