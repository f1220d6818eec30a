"""Copies templates into a model. What an earlier copy has computed there is used again."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

import onnx_ir as ir

from ortops.definition.builder import Fragment
from ortops.definition.dtypes import NUMBERS
from ortops.definition.roles import PLAIN, role_of
from ortops.model.graph import is_random, label
from ortops.model.splice import Splicer
from ortops.rewrite.decompose import Use

_MAX_FOLDED = 2**16

Values = dict[ir.Value | None, ir.Value | None]


class Source(NamedTuple):
    """The dialect node that a new node stands for."""

    label: str
    operator: str


class Rewriter(Splicer):
    """What changes are made with. With `stores`, new constants of the main graph become initializers."""

    def __init__(self, model: ir.Model, *, stores: bool = False) -> None:
        super().__init__(model)
        self.model, self._stores = model, stores
        self.origins: dict[ir.Node, Source] = {}
        self._done: dict[Hashable, Sequence[ir.Value]] = {}
        self._stored: dict[ir.Value | None, ir.TensorProtocol] = {}
        self._keys: dict[ir.Node, Hashable] = {}

    def stamp(
        self, old: ir.Node, use: Use, inputs: Sequence[ir.Value | None], source: Source
    ) -> None:
        """Put a copy of a template in the place of a node. Nodes must come in their order."""
        stores = self._stores and old.graph is self.model.graph
        fragment, nodes = use.template.fragment, []
        values: Values = dict(zip(fragment.inputs, inputs, strict=False)) | {None: None}
        ends = {y.producer() for y in fragment.outputs if y is not None}
        for node in fragment.nodes:
            given = [values.get(x, x) for x in node.inputs]
            form = None if node in ends else self._key(node, given, use)
            key = None if form is None else (old.graph, form)
            if (results := self._done.get(key)) is None:
                if key and stores and (tensor := self._constant(node, given)) is not None:
                    value = self.store(self.model.graph, f"{label(old)}/Constant", tensor.numpy())
                    results, self._stored[value] = [value], tensor
                else:
                    nodes.append(_copy(node, values))
                    results = nodes[-1].outputs
                if key is not None:
                    self._done[key] = results
            values.update(zip(node.outputs, results, strict=True))
        outputs = [y and values[y] for y in fragment.outputs]
        added = self.replace(old, Fragment([], nodes, outputs), prune=False)
        self.origins.update(dict.fromkeys(added, source))

    def finish(self) -> None:
        """Remove the nodes and constants that sharing or folding has left without a reader."""
        for results in reversed(self._done.values()):
            node = results[0].producer()
            if any(y.uses() for y in results):
                continue
            if node is None:
                self.model.graph.initializers.pop(results[0].name or "", None)
            elif node.graph and not role_of(node).checks:
                node.graph.remove(node, safe=True)

    def _key(self, node: ir.Node, inputs: Sequence[ir.Value | None], use: Use) -> Hashable:
        """A key that is equal for nodes with the same results. None for a node that must not be shared."""
        if (reading := use.template.readings.get(node.outputs[0])) in use.extents:
            return use.extents[reading]
        if node not in self._keys:
            settings = tuple((name, _setting(each)) for name, each in node.attributes.items())
            alone = node.domain or is_random(node) or node.op_type in ("If", "Loop")
            self._keys[node] = None if alone else (node.op_type, len(node.outputs), settings)
        return self._keys[node] and (self._keys[node], *inputs)

    def _constant(
        self, node: ir.Node, inputs: Sequence[ir.Value | None]
    ) -> ir.TensorProtocol | None:
        """What to store in the place of the node."""
        if node.op_type == "Constant" and "value" in node.attributes:
            return cast(ir.TensorProtocol, node.attributes["value"].value)
        if node.op_type == "Reshape" and inputs[0] and inputs[1] in self._stored:
            fixed = inputs[0].is_initializer() and not inputs[0].is_graph_input()
            data, shape = inputs[0].const_value, self._stored[inputs[1]].numpy()
            plain = fixed and data and not isinstance(data, ir.ExternalTensor) and shape.all()
            if plain and data and 0 < data.size <= _MAX_FOLDED and data.dtype in NUMBERS:
                return ir.Tensor(data.numpy().reshape(shape))
        return None


def _setting(attribute: ir.Attr) -> Hashable:
    if attribute.type == ir.AttributeType.TENSOR:
        tensor = attribute.value  # `as_tensor` checks a protocol, which is slow.
        return tensor.dtype, tensor.shape.numpy(), tensor.tobytes()
    return None if attribute.type == ir.AttributeType.GRAPH else repr(attribute.value)


def copy_fragment(fragment: Fragment) -> Fragment:
    """The fragment with new nodes and new placeholders."""
    values: Values = {x: ir.Value() for x in fragment.inputs if x}
    nodes = [_copy(node, values) for node in fragment.nodes]
    inputs, outputs = (
        [values.get(x, x) for x in ends] for ends in (fragment.inputs, fragment.outputs)
    )
    return Fragment(inputs, nodes, outputs)


def _copy(node: ir.Node, values: Values) -> ir.Node:
    attributes = [
        ir.AttrGraph(name, _copy_graph(each.value, values))
        if each.type == ir.AttributeType.GRAPH
        else each
        for name, each in node.attributes.data.items()
    ]
    inputs = [values.get(x, x) for x in node.inputs]
    copy = ir.Node(node.domain, node.op_type, inputs, attributes, num_outputs=len(node.outputs))
    if (role := role_of(node)) is not PLAIN:
        role.give(copy)
    for old, new in zip(node.outputs, copy.outputs, strict=True):
        values[old], new.type, new.shape = new, old.type, old.shape
        if old.name == "":
            new.name = ""
    return copy


def _copy_graph(graph: ir.Graph, values: Values) -> ir.Graph:
    inputs = [ir.Value(type=x.type, shape=x.shape) for x in graph.inputs]
    values.update(zip(graph.inputs, inputs, strict=True))
    nodes = [_copy(node, values) for node in graph]
    outputs = [values[y] or y for y in graph.outputs]
    return ir.Graph(inputs, outputs, nodes=nodes, name=graph.name)
