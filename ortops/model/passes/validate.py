"""Invalid standard nodes that would end the process in ONNX Runtime, without an error."""

import onnx_ir as ir

from ortops.errors import InputError
from ortops.model.graph import label, output_count


def refuse_fatal_nodes(nodes: list[ir.Node]) -> None:
    for node in nodes:
        if node.op_type in ("Loop", "Split") and not node.domain and (fault := _fault(node)):
            raise InputError(f"node '{label(node)}' ({node.op_type}) {fault}")


def depends_on_caller(node: ir.Node) -> bool:
    """Whether a node of a local function can be judged only once the function is inlined."""
    stated = node.attributes.get("num_outputs")
    return node.op_type == "Split" and stated is not None and stated.is_ref()


def _fault(node: ir.Node) -> str:
    count, stated = output_count(node), node.attributes.get("num_outputs")
    if not all(value.name for value in node.outputs[:count]):
        return "leaves an output out; give it a name, even if nothing reads it"
    if stated and isinstance(stated.value, int) and stated.value < count:
        return f"has {count} outputs, but num_outputs is {stated.value}"
    return ""
