"""What ONNX Runtime does with any node. Rules about one operator live with that operator."""

import functools
from collections.abc import Iterator

import onnx
import onnx_ir as ir

from ortops.cann.chains import wrapping_bias
from ortops.definition import Note, error, warning
from ortops.definition.dtypes import type_name
from ortops.definition.nesting import all_nodes, subgraphs
from ortops.definition.notes import stock_refuses
from ortops.definition.registry import why_closed
from ortops.definition.schemas import standard_schema
from ortops.errors import InputError
from ortops.model.deviations import deviation
from ortops.model.graph import definition_of, is_early, opset_of
from ortops.model.metadata import file_imports, marks
from ortops.model.ort_probe import (
    has_kernel,
    load_error,
    newest_opset,
    require_runnable_opset,
    small_model,
    unknown_operators,
)
from ortops.model.tensors import reading, stored_tensors
from ortops.names import BOUND_DOMAIN
from ortops.rewrite.decompose import accelerated
from ortops.rewrite.dialect import refusals
from ortops.runtime.pyop.python_op import SESSION
from ortops.shapes.annotate import contradicts
from ortops.shapes.caveats import node_warnings
from ortops.shapes.inference import Inference
from ortops.shapes.one_node import hollow_model, malformation, one_node_model


class RuntimeRules:
    """Finds what a session would refuse or compute wrongly in one model."""

    def __init__(self, model: ir.Model) -> None:
        as_in_a_session = Inference(model)
        self.inference, self.model = as_in_a_session.deepened(), model
        self.refused = dict(refusals(as_in_a_session, accelerated, SESSION))
        self.unknown = unknown_operators(self.model)

    def of_model(self) -> Iterator[Note]:
        try:
            require_runnable_opset(self.model.opset_imports[""])
        except InputError as refusal:
            yield error(str(refusal), f"import opset {newest_opset()} or an earlier one", "opset")
        if not 3 <= self.model.ir_version <= onnx.IR_VERSION:
            cause = f"the IR version is {self.model.ir_version}, expected 3 to {onnx.IR_VERSION}"
            yield error(cause, "set `ir_version`", "ir-version")
        if not self.model.graph.outputs:
            yield error("the graph has no outputs", "name its results", "no-outputs")
        for value in self.model.graph.inputs:
            if not value.is_initializer() and _refusal(_passing_through(value)):
                declared = f"type {value.type}" if value.type else "no type"
                cause = f"input '{value.name}' has {declared}"
                yield error(cause, "declare a type that ONNX Runtime takes", "input-type")
        for tensor, _ in stored_tensors(self.model):
            try:
                with reading(tensor):
                    if not isinstance(tensor, ir.ExternalTensor):  # `load` has measured those.
                        tensor.numpy()
            except InputError as damage:
                yield error(str(damage), "export the model again", "damaged-tensor")
        used = {node.domain for node in all_nodes(self.model.graph)}
        assumed = self.model.opset_imports.keys() - file_imports(self.model).keys()
        for domain in sorted(used & assumed):
            version = self.model.opset_imports[domain]
            cause = f"domain '{domain or 'ai.onnx'}' has no opset import; ortops assumes {version}"
            yield warning(cause, "add the import", "missing-import")

    def of_node(self, node: ir.Node) -> Iterator[Note]:
        if fault := self.inference.faults.get(node):
            hint = (
                f"; `ortops ops {node.op_type}` says what it takes" if definition_of(node) else ""
            )
            # A branch may never run at the shapes that its standard nodes cannot take.
            certain = node.graph is self.model.graph or hint or self._at_any_shape(node)
            report = error if certain else warning
            yield report(fault.cause, f"correct the node or its inputs{hint}", "invalid-node")
        for cause in marks(node).cast:
            advice = "ortops casts it, as ATC takes it; `ortops lower` writes a file that ONNX Runtime alone loads"
            yield warning(cause, advice, "operand-type")
        if wrong := deviation(node):
            advice = (
                "ortops' commands and shapes follow the standard, but a session on a plain model "
                "does not; `ortops lower` writes a form that all read alike"
            )
            yield warning(f"ONNX Runtime leaves the standard: {wrong}", advice, "runtime-deviates")
        yield from node_warnings(self.inference, node)
        yield from wrapping_bias(self.inference, node)
        yield from () if fault else self._declarations(node)
        yield from self._kernel(node)

    def _declarations(self, node: ir.Node) -> Iterator[Note]:
        for value in node.outputs:
            if (found := self.inference.tensor(value)) is None:
                continue
            if value.dtype and value.dtype != found.dtype:
                cause = f"output '{value.name}' is declared as {type_name(value.dtype)}, but is {found!r}"
                yield error(cause, "correct the declared type", "declared-type")
            elif contradicts(value, found):
                cause = (
                    f"output '{value.name}' is declared with shape {value.shape}, but is {found!r}"
                )
                advice = "correct or remove the declared shape; ortops ignores it"
                yield warning(cause, advice, "declared-shape")

    def _kernel(self, node: ir.Node) -> Iterator[Note]:
        opset = self.model.opset_imports.get(node.domain, 1)
        if node in self.refused and node not in self.inference.faults:
            yield error(self.refused[node], "no session opens until that is mended", "invalid-node")
        elif node in self.inference.checked:
            op, arguments = self.inference.read[node]
            if op.site.standard:
                for note in op.notes("on_stock_runtime", arguments):
                    yield note._replace(rule=note.rule or "needs-ortops")
            else:
                yield stock_refuses(
                    f"it is not standard ONNX at opset {self.model.opset_imports['']}"
                )
        elif (
            definition_of(node)
            or node in self.inference.faults
            or node.domain.startswith(BOUND_DOMAIN)
        ):
            return
        elif is_early(node, opset):
            yield stock_refuses(f"{node.op_type} came with opset {opset_of(node, opset)}")
        elif not standard_schema(node.op_type, opset, node.domain) and not has_kernel(
            node.domain, node.op_type, opset
        ):
            found = self.unknown.get(node)
            cause = found.cause if found else f"unknown operator in domain '{node.domain}'"
            advice = "correct its name, or load the library that defines it"
            if found and why_closed(node.op_type):
                advice = "load your definition with --ops, or export the model without it"
            yield error(cause, advice, "unknown-operator")
        elif self.model.opset_imports[""] > newest_opset():
            return
        elif bool(subgraphs(node)) or not all(
            self.inference.types.get(value) for value in node.inputs if value
        ):
            if fault := self._at_any_shape(node):  # onnx's rule has not looked at this node.
                yield error(fault, "correct the node", "invalid-node")
        elif node.op_type != "Constant":
            inputs = [self.inference.types[value] if value else None for value in node.inputs]
            alone = one_node_model(node, node.attributes, inputs, self.model.opset_imports)
            if refusal := _refusal(alone):
                advice = "correct the node, cast its inputs, or use another opset"
                yield error(f"ONNX Runtime refuses it: {refusal}", advice, "no-kernel")

    def _at_any_shape(self, node: ir.Node) -> str:
        """Why a node that is not of the dialect keeps a session from opening, even if it never runs."""
        opsets = self.model.opset_imports
        opset = opsets.get(node.domain, 1)
        if not standard_schema(node.op_type, opset, node.domain) or opsets[""] > newest_opset():
            return ""
        if fault := malformation(node, opset):
            return fault
        hollow = hollow_model(node, self.inference.types, opsets)
        refusal = hollow and _refusal(hollow)
        return f"ONNX Runtime refuses it: {refusal}" if refusal else ""


def _passing_through(value: ir.Value) -> bytes:
    """A model whose one input, of the value's type, is its output."""
    end = ir.serde.serialize_value(ir.Value(name="x", type=value.type))
    graph = onnx.GraphProto(name="end", input=[end], output=[end])
    return small_model(graph, {"": newest_opset()}).SerializeToString()


@functools.lru_cache(maxsize=1024)
def _refusal(model: bytes) -> str:
    refusal = load_error(model)
    if "NOT_IMPLEMENTED" in refusal:
        return "it has no CPU kernel for these types"
    return refusal.split(" : ")[-1][-300:]
