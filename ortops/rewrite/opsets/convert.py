"""Chooses how each node gets to the other opset: as itself, in wider types, or by a formula."""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir
from onnx.defs import OpSchema

from ortops.definition import TensorType
from ortops.definition.base import as_list
from ortops.definition.builder import Fragment
from ortops.definition.dtypes import schema_type
from ortops.definition.nesting import all_nodes, graphs_in, needed, subgraphs
from ortops.definition.registry import DIALECT_DOMAINS, ZOO_DOMAINS
from ortops.definition.roles import PLAIN
from ortops.definition.schemas import NeedsOpset, standard_schema
from ortops.errors import InputError, InternalError, NodeError, warn
from ortops.model.deviations import DEVIATING, deviation
from ortops.model.graph import every_node, label
from ortops.model.metadata import marks
from ortops.model.ort_probe import has_kernel
from ortops.rewrite.draft import WRITTEN, Draft, Results
from ortops.rewrite.legalize import Plan, Target, apply
from ortops.rewrite.node_view import CannotRewrite, NodeView
from ortops.rewrite.opsets.carry import UnsupportedType, carry
from ortops.rewrite.opsets.formulas.table import FORMULAS
from ortops.rewrite.opsets.formulas.windows import as_standard
from ortops.rewrite.opsets.widen import in_wider_types
from ortops.rewrite.patterns import (
    Change,
    Diagnostic,
    Pattern,
    Rewrite,
    every_operator,
    replacement,
)
from ortops.rewrite.rewriter import Rewriter
from ortops.shapes.annotate import declare
from ortops.shapes.inference import Inference
from ortops.shapes.one_node import malformation
from ortops.shapes.standard.external import apply_runtime_rule
from ortops.shapes.types import Types

_MAX_NESTING = 8
_OTHER_OPSET = "it is written for another opset"
# ONNX Runtime lists kernels of these for every opset, but loads them only below opset 10.
_EXPERIMENTAL = (
    "Affine", "Crop", "DynamicSlice", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh",
)  # fmt: skip


class ConversionError(NodeError):
    """Raised for a standard node that has no equal at the other opset."""


@dataclass
class Convert(Rewrite):
    """Writes a node of the model for another opset. A node that may stay as it is gets no change."""

    n: NodeView
    opset: int

    def plan(self) -> Change:
        n, fault = self.n, deviation(self.n.untracked)
        try:
            return replacement(n, (Convert, self.opset, fault), lambda: _converted(n, self.opset))
        except InputError as error:
            cause = f"cannot be converted from opset {n.version} to {self.opset}: {error}"
            if self.opset == n.version and fault:
                cause = f"ONNX Runtime leaves the standard here: {fault}; and {error}"
            raise ConversionError(label(n.node), n.op_type, cause) from error


@dataclass
class ConvertEmitted(Convert):
    """The same for a node that a rewrite has emitted, which is valid."""

    nesting: int

    def plan(self) -> Change:
        kind = ConvertEmitted, self.opset, self.nesting, deviation(self.n.untracked)
        return replacement(self.n, kind, lambda: _convert(self.n, self.opset, self.nesting))


def conversions(
    inference: Inference, opset: int, nodes: Iterable[ir.Node], *, partial: bool = False
) -> Plan[Pattern]:
    """The changes that take these nodes to `opset`, and make ONNX Runtime follow the standard there."""

    def may_change(n: NodeView) -> bool:
        is_standard = not n.domain and n.node.op_identifier() not in inference.model.functions
        return is_standard and (not opset == n.opset == n.version or n.op_type in DEVIATING)

    def match(n: NodeView) -> Diagnostic | None:
        if opset == n.opset == n.version and not deviation(n.untracked):
            return None
        return Diagnostic(_OTHER_OPSET, Convert(n, opset))

    target = Target(inference, [Pattern(may_change, match)])
    return target.legalize(target.matches(nodes), partial=partial)


def set_opset(model: ir.Model, opset: int) -> None:
    """Import `opset`, and of the dialect's domains just those still in use."""
    used = {node.domain for node in every_node(model)}
    for domain in {*DIALECT_DOMAINS, *ZOO_DOMAINS, "ortops"} - {"", *used}:
        model.opset_imports.pop(domain, None)
    for domain in sorted(used - model.opset_imports.keys()):
        model.opset_imports[domain] = 1
    model.opset_imports[""] = opset


def _converted(n: NodeView, opset: int) -> Fragment | None:
    before, after = (standard_schema(n.op_type, each) for each in (n.version, opset))
    if before is None:
        _require_still_known(n.op_type, n.version, opset)
        return None
    is_same = after and after.since_version == before.since_version and n.version == n.opset
    if is_same and not deviation(n.untracked) and _has_kernel(before, opset, n.input_types):
        return None
    # A node that no shape rule has passed may be anything.
    if not (n.is_sound or subgraphs(n.node)) and (fault := malformation(n.node, n.version)):
        raise CannotRewrite(fault)
    try:
        return _convert(n, opset, 0)
    except (LookupError, ArithmeticError, TypeError, ValueError) as error:
        if n.is_sound:
            raise InternalError(f"converting node '{label(n.node)}' raised {error!r}") from error
        raise CannotRewrite("its attributes do not fit its inputs") from error


def _require_still_known(op_type: str, source: int, opset: int) -> None:
    # ONNX Runtime has operators of its own in the standard domain, some only at old opsets.
    if not has_kernel("", op_type, source):
        return
    replaced = standard_schema(op_type, opset) and op_type != "LayerNormalization"
    withdrawn = op_type in _EXPERIMENTAL and opset >= 10
    if replaced or withdrawn or not has_kernel("", op_type, opset):
        raise CannotRewrite("it is an operator of ONNX Runtime's own, which that opset lacks")


def _convert(n: NodeView, opset: int, nesting: int) -> Fragment | None:
    """The nodes that stand for `n` at `opset`. None if it may stay as it is."""
    node, call, refusal = n.untracked, Draft(n), None
    if deviation(node):
        results = as_standard(call.g, call)
        call.keep_name()
        return fragment_of(call, results, opset, nesting)
    ran = nesting > 0 or _runs(call, n.version)
    try:
        carry(call, opset)
    except CannotRewrite as error:
        refusal = error
    stranded = refusal is None and ran and not _runs(call, opset)
    ways = [
        in_wider_types if stranded or isinstance(refusal, UnsupportedType) else None,
        FORMULAS.get(node.op_type) if stranded or refusal else None,
    ]
    if nesting >= _MAX_NESTING:
        ways = []
    for way in filter(None, ways):
        fresh = Draft(n)
        try:
            if (results := way(fresh.g, fresh)) is not None:
                return fragment_of(fresh, results, opset, nesting)
        except NeedsOpset:
            continue
        except CannotRewrite as error:
            refusal = refusal and CannotRewrite(
                f"{refusal}, and {error}" if str(error) != str(refusal) else error
            )
    if refusal:
        raise refusal
    if stranded:
        warn(f"ONNX Runtime has no kernel for the model's {node.op_type} at opset {opset}")
    handles = [x.handle if x else None for x in call.inputs]
    unchanged = (
        call.attributes == dict(node.attributes)
        and _trimmed(handles) == _trimmed(call.placeholders)
        and len(node.inputs) <= call.schema.max_input
        and len(node.outputs) <= min(call.schema.max_output, len(call.output_types))
    )
    if unchanged or bool(subgraphs(node)):
        return None
    results = call.emit()
    call.keep_name()
    return fragment_of(call, results, opset, nesting)


def _runs(call: Draft, opset: int) -> bool:
    """Whether ONNX Runtime computes the node at this opset. It widens float16 by itself."""
    schema = standard_schema(call.op_type, opset)
    if schema is None or not schema.inputs:
        return call.op_type == "Constant" or has_kernel("", call.op_type, opset)
    if _has_kernel(schema, opset, call.inputs):
        return True
    # Without a kernel, it may use the operator's function body.
    return (
        any(x and not found for x, found in zip(call.placeholders, call.input_types, strict=True))
        or apply_runtime_rule(call.untracked, call.attributes, call.input_types, {"": opset})
        is not None
    )


def _has_kernel(schema: OpSchema, opset: int, inputs: Types) -> bool:
    formals = schema.inputs
    types = {
        formals[min(index, len(formals) - 1)].type_str: schema_type(x.dtype)
        for index, x in enumerate(inputs if formals else ())
        if isinstance(x, TensorType) and x.dtype not in (ir.DataType.UNDEFINED, ir.DataType.FLOAT16)
    }
    return has_kernel("", schema.name, opset, types)


def _trimmed(handles: Iterable[ir.Value | None]) -> list[ir.Value | None]:
    listed = list(handles)
    while listed and listed[-1] is None:
        listed.pop()
    return listed


def fragment_of(call: Draft, results: Results, opset: int, nesting: int = 0) -> Fragment:
    """The nodes that a draft has emitted, converted in their turn."""
    given = [*as_list(results), *[None] * len(call.outputs)]
    outputs = [
        y.handle if named and y is not None else None
        for named, y in zip(call.outputs, given, strict=False)
    ]
    return converted(call, Fragment(call.placeholders, call.g.nodes, outputs), opset, nesting)


def converted(n: NodeView, fragment: Fragment, opset: int, nesting: int = 0) -> Fragment:
    """A fragment that stands for `n`, at `opset`. A node without a version is of opset WRITTEN."""

    def match(new: NodeView) -> Diagnostic | None:
        if new.untracked.version == opset or new.is_dialect:
            return None
        return Diagnostic(_OTHER_OPSET, ConvertEmitted(new, opset, nesting + 1))

    outputs = fragment.outputs
    typed = {x: t for x, t in zip(fragment.inputs, n.input_types, strict=False) if x}
    kept = [y for y in outputs if y is not None and y not in typed]
    nodes = needed(fragment.nodes, kept)
    graph = ir.Graph(list(typed), kept, nodes=nodes, opset_imports={"": WRITTEN})
    model = ir.Model(graph, ir_version=10)
    inner = Inference(model, list(typed.values()), cache=n.cache)
    for value in (y for body in graphs_in(graph)[1:] for y in body.outputs):
        if found := inner.types.get(value):  # A Scan needs these, and may not infer them there.
            declare(value, found)
    target = Target(inner, [Pattern(every_operator, match)])
    plan = target.legalize(target.matches(), partial=True)
    if plan.failures:
        culprit, error = next(iter(plan.failures.items()))
        if nesting or culprit.op_type == n.op_type or not isinstance(error, CannotRewrite):
            raise error
        raise CannotRewrite(f"it would be written with {culprit.op_type}, but {error}") from error
    if plan.changes:
        apply(Rewriter(model), plan.changes)
    now, nodes = dict(zip(kept, graph.outputs, strict=True)), list(graph)
    for each in all_nodes(graph):
        each.version = marks(each).replaces = None
        if each.op_type != n.op_type or each.outputs[0] not in now.values():
            PLAIN.give(each)
    graph.inputs.clear()
    graph.outputs.clear()
    graph.remove(nodes)
    return Fragment(fragment.inputs, nodes, [now.get(y, y) if y else None for y in outputs])
