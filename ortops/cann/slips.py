"""Mistakes of exporters and of their users, which have only one sensible reading."""

from collections.abc import Iterator

import onnx_ir as ir

from ortops.definition.nesting import all_nodes
from ortops.definition.schemas import standard_schema
from ortops.model.graph import all_graphs, is_early, is_standard
from ortops.model.metadata import marks
from ortops.model.ort_probe import has_kernel, newest_opset
from ortops.model.passes.normalize import fits_opset
from ortops.model.passes.operand_types import EvidentTypes, cast_input
from ortops.model.splice import Names, Splicer
from ortops.rewrite.legalize import apply
from ortops.rewrite.opsets.convert import conversions
from ortops.rewrite.rewriter import Rewriter
from ortops.shapes.inference import Inference


def part_namesakes(model: ir.Model) -> None:
    """Rename all but the first of the nodes of one name in a graph, so that the model loads."""
    for graph in all_graphs(model):
        names, seen = Names(node.name for node in graph), set[str]()
        for node in graph:
            if node.name in seen:
                node.name = names.fresh(node.name or "")
            if node.name:
                seen.add(node.name)


def sums_of_bools(model: ir.Model) -> list[ir.Node]:
    types = EvidentTypes(model.opset_imports[""])
    sums = (x for x in all_nodes(model.graph) if (x.domain, x.op_type) == ("", "CumSum"))
    return [node for node in sums if node.inputs and types.of(node.inputs[0]) == ir.DataType.BOOL]


def newer_nodes(model: ir.Model) -> dict[ir.Node, int]:
    """The nodes that are spelt for a later opset than the model's, each with the first that has them so."""
    opset = model.opset_imports[""]
    found = {}
    for node in _standard(model):
        if not fits_opset(node, opset) and not (
            is_early(node, opset)
            or (not standard_schema(node.op_type, opset) and has_kernel("", node.op_type, opset))
        ):
            later = range(opset + 1, newest_opset() + 1)
            found[node] = next((each for each in later if fits_opset(node, each)), 0)
    return {node: version for node, version in found.items() if version}


def _standard(model: ir.Model) -> Iterator[ir.Node]:
    nodes = (x for x in all_nodes(model.graph) if is_standard(x) and not marks(x).definition)
    return (x for x in nodes if x.op_identifier() not in model.functions)


def mend_slips(model: ir.Model) -> None:
    """Rewrites what exporters write against the standard.

    If all nodes fit a later opset, the file is taken to be of that one. Otherwise the others are
    converted to it.
    """
    for node in sums_of_bools(model):
        y = node.outputs[0]
        dtype = y.dtype if y.dtype == ir.DataType.INT32 else ir.DataType.INT64
        cast_input(Splicer(model), node, 0, dtype)
        y.type = None if y.dtype == ir.DataType.BOOL else y.type
    if not (newer := newer_nodes(model)):
        return
    nodes, least = list(_standard(model)), max(newer.values())
    fitting = (
        x for x in range(least, newest_opset() + 1) if all(fits_opset(node, x) for node in nodes)
    )
    if (opset := next(fitting, None)) is None:
        for node, version in newer.items():
            node.version = version
        apply(Rewriter(model), conversions(Inference(model), least, nodes).changes)
        for node in newer:
            node.version = None
    model.opset_imports[""] = opset or least
