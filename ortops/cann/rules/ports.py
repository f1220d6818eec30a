"""Rules on which inputs and outputs a node lists."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ortops.cann.context import RuleContext
from ortops.cann.node import RuleDraft, RuleNode, given_inputs
from ortops.cann.releases import span
from ortops.cann.rule import CV, KERNELS, LIST, MATH, NN, TREE_OF_2022, model_rule, node_rule
from ortops.definition import Builder
from ortops.definition.nesting import graphs_in
from ortops.model.graph import label, output_count
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import CannotRewrite
from ortops.rewrite.opsets.formulas.table import FORMULAS
from ortops.rewrite.patterns import Diagnostic, Edit, SetInputs, Unfixable
from ortops.rewrite.rewriter import Rewriter

_COUNTING = """
    Conv ConvTranspose Gemm LayerNormalization MaxPool Split Trilu ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"""
_PROTO = "the operator's plugin, and its prototype in CANN 8.1"


@node_rule(
    "nms-inputs",
    "refused",
    "NonMaxSuppression",
    fix="gives it the defaults as inputs",
    source=f"{CV}; ultralytics/ultralytics#25436",
)
def _nms_inputs(n: RuleNode) -> Diagnostic | None:
    """One of the three optional inputs is absent. The plugin leaves its port unconnected, and ATC
    has been seen to fail or crash on that.
    """
    defaults = {
        "max_output_boxes_per_class": np.array([0]),
        "iou_threshold": np.array([0], np.float32),
        "score_threshold": np.array([-np.inf], np.float32),
    }
    if not (absent := [name for name in defaults if not n.input(name)]):
        return None

    def completed(g: Builder, n: RuleDraft) -> Results:
        if "score_threshold" in absent:  # A score must exceed it, but -inf counts without one.
            n.set_input("scores", g.Max(n.operand(1), np.finfo(np.float32).min))
        for name in absent:
            n.set_input(name, g.constant(defaults[name]))
        return n.emit()

    return Diagnostic(
        f"it has no {' and no '.join(absent)}, and ATC fails or crashes", n.rewrite(completed)
    )


@node_rule(
    "nms-limits", "refused", "NonMaxSuppression", source=f"{TREE_OF_2022}; {LIST}", likely=True
)
def _nms_limits(n: RuleNode) -> Diagnostic | None:
    """Its limit or a threshold does not follow from constants."""
    if all(x in n.context.constants for x in n.node.inputs[2:] if x):
        return None
    return Diagnostic(
        "its limit and its thresholds must be constants", Unfixable("export them as such")
    )


def _with_unused_rows(g: Builder, n: RuleDraft) -> Results:
    (y,), sizes = n.emit(), g.Shape(n.operand(1))
    batch, classes, boxes = (g.Slice(sizes, [axis], [axis + 1]) for axis in range(3))
    limit = g.Reshape(n.input("max_output_boxes_per_class") or g.constant([0]), [1])
    unused = batch * classes * g.Min(g.Max(limit, 0), boxes) - g.Slice(g.Shape(y), [0], [1])
    return g.Pad(y, unused * np.array([0, 0, 1, 0]), -1)


@node_rule(
    "nms-rows",
    "misread",
    "NonMaxSuppression",
    source=f"{TREE_OF_2022}; {KERNELS}; {LIST}",
    likely=True,
    computes=_with_unused_rows,
)
def _nms_rows(n: RuleNode) -> Diagnostic:
    """The result has a fixed number of rows: the batch, times the classes, times the lesser of the
    limit and the boxes. Unused rows hold -1, so a Gather behind it repeats the last box.
    """
    remedy = "make its result an output, and drop those rows in the program that runs the model"
    return Diagnostic("its result is filled up with rows of -1", Unfixable(remedy))


@node_rule(
    "unique-outputs",
    "refused",
    "Unique",
    fix="names all four",
    source=f"{NN}, and `ge`, `graph_utils.cc`, at v8.5.0, v9.0.0 and v9.1.0",
    releases=span("8.5", "9.1"),
)
def _unique_outputs(n: RuleNode) -> Diagnostic | None:
    """It lists fewer than four outputs. The plugin always makes four."""
    if len(n.outputs) >= 4:
        return None
    return Diagnostic("the parser needs all four outputs", Edit(_name_outputs, n.node, least=4))


@node_rule(
    "trailing-empty-name",
    "refused",
    _COUNTING,
    fix="strips it",
    source="the operators' plugins",
    likely=True,
    confidence="likely; certain that the port is counted",
)
def _trailing(n: RuleNode) -> Diagnostic | None:
    """The last input or output has an empty name. The plugin counts it as present."""
    node = n.node
    what = "its last input or output is empty, but counts as present"
    if None in node.inputs[-1:]:
        return Diagnostic(what, SetInputs(node, given_inputs(node)))
    if not all(y.name for y in node.outputs[-1:]):
        return Diagnostic(what, Edit(_name_outputs, node))
    return None


@model_rule("empty-output-name", "misread", fix="names the skipped output")
def _empty_names(context: RuleContext) -> Iterator[Diagnostic]:
    """A node skips an output by an empty name, and some node of its graph omits an input in the
    same way. ATC connects the two.
    """
    for graph in graphs_in(context.model.graph):
        if (reader := next((node for node in graph if None in node.inputs), None)) is None:
            continue
        for node in graph:
            if not all(y.name for y in node.outputs):
                what = (
                    f"its skipped output feeds each omitted input, such as one of '{label(reader)}'"
                )
                yield Diagnostic(what, Edit(_name_outputs, node), node)


def _name_outputs(rewriter: Rewriter, node: ir.Node, least: int = 0) -> None:
    """Drops the unnamed outputs at the end of a node, and names the others. At `least` so many are left."""
    if node.op_type != "Split":  # The number of its outputs tells it how many parts to make.
        node.resize_outputs(max(output_count(node), least))
    for y in node.outputs:
        y.name = y.name or rewriter.value_names.fresh(f"{label(node)}/unused")


@node_rule(
    "maxpool-indices", "refused", "MaxPool", fix="drops the output if it is unused", source=NN
)
def _maxpool_indices(n: RuleNode) -> Diagnostic | None:
    """It has a second output, even an unused one, or `storage_order` is 1."""
    listed = any(n.outputs[1:])
    if not listed and not n["storage_order"]:
        return None
    what = f"the parser takes no {'second output' if listed else 'storage_order = 1'}"
    if n.gives(1):
        return Diagnostic(
            what, Unfixable("the model reads the indices; export it without return_indices")
        )
    return Diagnostic(what, Edit(_drop_indices, n.node))


def _drop_indices(_: Rewriter, node: ir.Node) -> None:
    """Removes a MaxPool's second output."""
    node.attributes.pop("storage_order", None)
    node.resize_outputs(1)


@node_rule(
    "dropout-ports", "refused", "Dropout", fix="writes an Identity", source=_PROTO, likely=True
)
def _dropout(n: RuleNode) -> Diagnostic | None:
    """It has a `ratio` or `training_mode` input, or its mask is used. GE's operator has no such
    ports. Up to 9.1 the parser drops the inputs, which does no harm unless the node is training.
    """
    if not any(n.inputs[1:]) and not n.gives(1):
        return None
    mode = n.array("training_mode") if n.input("training_mode") else np.array(False)

    def copied(g: Builder, n: RuleDraft) -> Results:
        if mode is None or mode.any():
            raise CannotRewrite("it may be training; export the model in evaluation mode")
        n.inputs = n.inputs[:1]
        return FORMULAS["Dropout"](g, n)

    is_harmless = mode is not None and not mode.any() and not n.gives(1)
    what = "GE's Dropout has no ratio, training_mode or mask"
    return Diagnostic(what, n.rewrite(copied), releases=span("9.2") if is_harmless else ())


@node_rule("pad-axes", "refused", "Pad", fix="pads all axes", source=_PROTO, likely=True)
def _pad_axes(n: RuleNode) -> Diagnostic | None:
    """It has an `axes` input, which GE's operator lacks."""
    if not n.input("axes"):
        return None
    axes = n.array("axes")

    def all_axes(g: Builder, n: RuleDraft) -> Results:
        if axes is None:
            raise CannotRewrite("its axes are computed in the run")
        places = [int(axis) % n.rank + side * n.rank for side in (0, 1) for axis in axes]
        n.set_input("pads", n.spread(n.operand(1), places, [0] * 2 * n.rank))
        n.set_input("axes", None)
        return n.emit()

    return Diagnostic("GE's Pad has no input for axes", n.rewrite(all_axes))


@node_rule("clip-without-bounds", "refused", "Clip", fix="writes an Identity", source=MATH)
def _clip_bounds(n: RuleNode) -> Diagnostic | None:
    """From opset 11 on, it has neither bound."""
    if n.version < 11 or any(n.inputs[1:]):
        return None
    return Diagnostic(
        "the parser needs at least one bound", n.rewrite(lambda g, n: g.Identity(n.x))
    )
