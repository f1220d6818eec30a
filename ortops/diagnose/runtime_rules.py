"""What ONNX Runtime does with any node. Rules about one operator live with that operator."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import onnx
import onnx_ir as ir
import onnxruntime
from onnx.defs import OpSchema
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from ortops.definition.dtypes import schema_type
from ortops.definition.notes import Note, error, stock_refuses, warning
from ortops.definition.standard import standard_schema
from ortops.definition.tensor_type import TensorType
from ortops.errors import OrtOpsError
from ortops.model.nodes import BOUND_DOMAIN, definition_of, subgraphs
from ortops.model.support import newest_opset, require_runnable_opset, unknown_operators
from ortops.shapes.inference import Inference


class RuntimeRules:
    def __init__(self, inference: Inference) -> None:
        self.inference, self.model = inference, inference.model
        self.unknown = unknown_operators(self.model)

    def of_model(self) -> Iterator[Note]:
        try:
            require_runnable_opset(self.model.opset_imports[""])
        except OrtOpsError as refusal:
            yield error(str(refusal), f"import opset {newest_opset()} or an earlier one")
        if not 3 <= self.model.ir_version <= onnx.IR_VERSION:
            cause = f"the IR version is {self.model.ir_version}, expected 3 to {onnx.IR_VERSION}"
            yield error(cause, "set `ir_version`")
        for domain in sorted(self.model.opset_imports.keys() - self.model.meta["imports"].keys()):
            version = self.model.opset_imports[domain]
            cause = f"domain '{domain or 'ai.onnx'}' has no opset import; ortops assumes {version}"
            yield warning(cause, "add the import")

    def of_node(self, node: ir.Node) -> Iterator[Note]:
        opset = self.model.opset_imports.get(node.domain, 1)
        if node in self.inference.checked:
            op, arguments = self.inference.read[node]
            if op.site.standard:
                yield from op.on_stock_runtime(*arguments)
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
        elif schema := standard_schema(node.op_type, opset, node.domain):
            yield from self._standard(node, schema, opset)
        elif not any(k.version_range[0] <= opset for k in _kernels()[node.domain, node.op_type]):
            found = self.unknown.get(node)
            cause = found.cause if found else f"unknown operator in domain '{node.domain}'"
            yield error(cause, "correct its name, or load the library that defines it")

    def _standard(self, node: ir.Node, schema: OpSchema, opset: int) -> Iterator[Note]:
        types = [self.inference.types.get(value) if value else None for value in node.inputs]
        if next(subgraphs(node), None) is None and any(
            v and not t for v, t in zip(node.inputs, types, strict=True)
        ):
            yield from _malformed(node, opset)  # No shape rule has looked at this node.
        expands = any(getattr(schema, f"has_{kind}function") for kind in ("", "context_dependent_"))
        if expands or node.op_type == "Constant" or opset > newest_opset():
            return
        given = {
            formal.type_str: schema_type(found.dtype)
            for formal, found in zip(schema.inputs, types, strict=False)
            if isinstance(found, TensorType)
        }
        if not _has_kernel(node.domain, node.op_type, schema.since_version, tuple(given.items())):
            version, shown = onnxruntime.__version__, ", ".join(dict.fromkeys(given.values()))
            cause = f"ONNX Runtime {version} has no CPU kernel for it at opset {opset} on {shown}"
            yield error(cause, "cast its inputs, or use another opset or provider")


def _malformed(node: ir.Node, opset: int) -> Iterator[Note]:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: opset}
    try:
        onnx.checker.check_node(ir.serde.serialize_node(node), context)
    except onnx.checker.ValidationError as fault:
        yield error(str(fault).partition("\n")[0], "correct the node")


@functools.cache
def _kernels() -> defaultdict[tuple[str, str], list[Any]]:
    table = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            table[kernel.domain, kernel.op_name].append(kernel)
    return table


@functools.cache
def _has_kernel(
    domain: str, op_type: str, version: int, types: tuple[tuple[str, str], ...]
) -> bool:
    # ONNX Runtime runs a float16 node in float32 if it must.
    widened = [(name, each.replace("(float16)", "(float)")) for name, each in types]
    return any(
        all(each in kernel.type_constraints.get(name, [each]) for name, each in attempt)
        for kernel in _kernels()[domain, op_type]
        if kernel.version_range[0] == version
        or kernel.version_range[0] < version <= kernel.version_range[1] < 2**31 - 1
        for attempt in (types, widened)
    )
