"""Replacing nodes by fragments."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from ortops.definition import Array
from ortops.definition.builder import Fragment
from ortops.definition.nesting import all_nodes, cut_loose, needed, subgraphs
from ortops.definition.roles import role_of
from ortops.model.graph import all_graphs, is_read, label, values_of
from ortops.model.metadata import descend


class Names:
    """Hands out names that differ from all taken before."""

    def __init__(self, taken: Iterable[str | None]) -> None:
        self._taken = set(taken)
        self._tried: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._tried[stem] += 1
            name = f"{stem}_{self._tried[stem]}"
        self._taken.add(name)
        return name


class Splicer:
    """Puts new nodes into a model, under names that it does not have yet."""

    def __init__(self, model: ir.Model) -> None:
        graphs = list(all_graphs(model))
        self.value_names = Names(value.name for graph in graphs for value in values_of(graph))
        self._node_names = Names(node.name for graph in graphs for node in graph)
        self._successors: dict[ir.Value, ir.Value] = {}

    def current(self, value: ir.Value) -> ir.Value:
        """The value itself, or what has taken its place."""
        while value in self._successors:
            value = self._successors[value]
        return value

    def store(self, graph: ir.Graph, stem: str, array: Array) -> ir.Value:
        """A new initializer of the graph."""
        name = self.value_names.fresh(stem)
        value = ir.Value(name=name, const_value=ir.Tensor(np.asarray(array, order="C"), name=name))
        graph.register_initializer(value)
        return value

    def after(self, x: ir.Value, *nodes: ir.Node) -> ir.Value:
        """Put readers of `x` where every other reader can see them. Returns the result of the last."""
        graph, maker = x.graph, x.producer()
        assert graph is not None
        self.name(label(maker) if maker else x.name or "", nodes)
        if maker:
            maker.append(nodes)
        else:
            graph.insert_before(graph[0], nodes)
        return nodes[-1].outputs[0]

    def name(self, origin: str, nodes: Iterable[ir.Node]) -> None:
        """Name new nodes and their outputs after the node that they stand for."""
        for node in all_nodes(nodes):
            node.name = self._node_names.fresh(f"{origin}/{role_of(node).name or node.op_type}")
            inner = [value for body in subgraphs(node) for value in body.inputs]
            for output in inner + [y for y in node.outputs if y.name != ""]:
                output.name = self.value_names.fresh(f"{origin}/{node.op_type}")

    def replace(self, old: ir.Node, fragment: Fragment, *, prune: bool = True) -> list[ir.Node]:
        """Put a fragment in the place of a node. Returns the nodes that were needed.

        onnx-ir's `replace_nodes_and_values` would rename an input that the fragment hands on.
        """
        pairs = [
            (before, after)
            for before, after in zip(old.outputs, fragment.outputs, strict=True)
            if after is not None
        ]
        nodes = list(fragment.nodes)
        if prune:
            nodes = needed(nodes, [new for value, new in pairs if is_read(value)])
        kept, taken = set(nodes), set()
        self.name(label(old), nodes)
        for before, after in pairs:
            if (after.producer() not in kept or not before.name) and not is_read(before):
                continue
            if after.producer() is None or after in taken:
                nodes.append(ir.node("Identity", [after]))
                self.name(label(old), nodes[-1:])
                after = nodes[-1].outputs[0]
            taken.add(after)
            after.name, after.type, after.shape = before.name, before.type, before.shape
            after.doc_string = before.doc_string
            after.metadata_props.update(before.metadata_props)
            before.replace_all_uses_with(after, replace_graph_outputs=True)
            self._successors[before] = after
        for placeholder, actual in zip(fragment.inputs, old.inputs, strict=False):
            if placeholder is not None and actual is not None:
                placeholder.replace_all_uses_with(actual)
        for node in nodes:
            if role_of(node).keeps_name:
                node.name = old.name
        if nodes:
            nodes[-1].doc_string = old.doc_string
            nodes[-1].metadata_props.update(old.metadata_props)
        graph = old.graph
        assert graph is not None
        graph.insert_before(old, nodes)
        inputs = set(old.inputs)
        cut_loose(old)
        graph.remove(old)
        added = all_nodes(nodes)
        for node in added:
            descend(old, node)
            # These are still read, and listing a value's readers takes long if it has many.
            inputs.difference_update(node.inputs)
        for value in filter(None, inputs):
            drop_if_constant(value)
        return added


def drop_if_constant(value: ir.Value) -> None:
    """Remove a constant that nothing reads, of which ONNX Runtime would warn."""
    producer = value.producer()
    is_constant = value.is_initializer() or (
        producer is not None and (producer.domain, producer.op_type) == ("", "Constant")
    )
    if not is_constant or is_read(value) or value.graph is None or value.is_graph_input():
        return
    if producer is None:
        del value.graph.initializers[value.name or ""]
    else:
        value.graph.remove(producer)
