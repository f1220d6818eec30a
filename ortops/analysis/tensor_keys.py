"""The names by which a dump knows a model's tensors, those in the branches of an If included."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

import onnx_ir as ir

from ortops.chip.dump.contents import Key
from ortops.chip.dump.matching import INPUT
from ortops.model.graph import branches_of, downstream, is_random, label
from ortops.model.metadata import marks, origin_of, record_origins, set_marks


def key_of(value: ir.Value) -> Key:
    if (node := value.producer()) is None:
        return value.name or "", INPUT
    return marks(node).dumped_as or label(node), value.index() or 0


def output_keys(graph: ir.Graph) -> dict[str, Key]:
    return {value.name or "": key_of(value) for value in graph.outputs}


def steps_of(graph: ir.Graph, prefix: str = "") -> Iterator[tuple[ir.Node, str]]:
    """The nodes in the order in which they finish, each with ATC's prefix for its branch."""
    for node in graph:
        for place, (name, branch) in enumerate(branches_of(node).items()):
            yield from steps_of(branch, f"{prefix}{label(node)}_{place}_{name}/")
        yield node, prefix


def results_by_key(graph: ir.Graph) -> dict[Key, ir.Value]:
    """The results of the steps. A node in a branch gets its prefix, if another node has its name."""
    steps = list(steps_of(graph))
    counts = Counter(label(node) for node, _ in steps)
    for node, prefix in steps:
        if prefix and counts[label(node)] > 1:
            set_marks(node, dataclasses.replace(marks(node), dumped_as=prefix + label(node)))
    return {key_of(y): y for node, _ in steps for y in node.outputs if y.name}


def atc_names(graph: ir.Graph) -> dict[str, str]:
    """For each unnamed node, by its name in a key, the one that ATC gives it."""
    results_by_key(graph)
    record_origins(graph)
    unnamed = (node for node, _ in steps_of(graph) if not node.name and node.outputs)
    return {key_of(x.outputs[0])[0]: origin_of(x).name.rpartition("/")[2] for x in unnamed}


def draws(node: ir.Node) -> bool:
    """Whether a chip gives other random numbers here, with a seed or without."""
    return is_random(node) or node.op_type.startswith("Random")


def varying(graph: ir.Graph, stop: tuple[str, ...] = ()) -> set[ir.Value]:
    """The tensors that a compiler cannot fold, since they depend on inputs or on chance."""
    drawn = (y for node, _ in steps_of(graph) if draws(node) for y in node.outputs)
    fed = (value for value in graph.inputs if not value.is_initializer())
    return downstream(graph, (*fed, *drawn), stop)
