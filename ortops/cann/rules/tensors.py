"""Rules on constants, element types, empty tensors and random numbers."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.context import RuleContext
from ortops.cann.folding import Fold
from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.options import fed_inputs
from ortops.cann.releases import span
from ortops.cann.rule import MATH, NN, WITHOUT_IT, model_rule, node_rule
from ortops.cann.rules.dialect import notes
from ortops.definition import Builder, TensorType, known
from ortops.definition.builder import Fragment
from ortops.definition.dtypes import type_name, widened
from ortops.definition.nesting import graphs_in
from ortops.definition.notes import AtcRule
from ortops.definition.roles import Role
from ortops.model.graph import constant_tensor, definition_of, is_read, label
from ortops.model.tensors import as_tensor
from ortops.rewrite.draft import Results
from ortops.rewrite.opsets.window import SlidingWindow
from ortops.rewrite.patterns import (
    Change,
    Diagnostic,
    Edit,
    PinExtents,
    Replace,
    Rewrite,
    SetAttributes,
    SetInputs,
    Unfixable,
    dialect_operators,
    needs_pin,
)
from ortops.rewrite.rewriter import Rewriter

_CONSTANTS = "`ge`, `onnx_constant_parser.cc`"
_FLOAT8 = (DataType.FLOAT8E4M3FN, DataType.FLOAT8E5M2)
_KNOWN = (*map(DataType, range(1, 17)), *_FLOAT8, DataType.INT4)
_READ_UNPACKED = (DataType.FLOAT, DataType.DOUBLE, DataType.INT32, DataType.INT64)


@node_rule(
    "constant-attribute", "misread", "Constant", fix="writes it as `value`", source=_CONSTANTS
)
def _constant_attributes(n: RuleNode) -> Diagnostic | None:
    """A Constant has `value_int`, `value_floats` or the like. ATC reads only `value`, and makes an
    empty tensor without a word.
    """
    # ONNX Runtime reads the first attribute, by its type.
    if not (name := next(iter(n.attributes), "")).startswith("value_"):
        return None
    tensor = constant_tensor(attribute := n.attributes[name])
    if attribute.type in (ir.AttributeType.STRING, ir.AttributeType.STRINGS):
        stored = ir.serde.serialize_attribute(attribute)
        is_list = attribute.type == ir.AttributeType.STRINGS
        texts = list(stored.strings) if is_list else [stored.s]
        tensor = ir.StringTensor(texts, shape=ir.Shape([len(texts)] if is_list else []))
    fix = n.edit(**dict.fromkeys(n.attributes) | {"value": tensor})
    return None if tensor is None else Diagnostic(f"{name} becomes an empty tensor", fix)


@node_rule(
    "constantofshape-value",
    "refused",
    "ConstantOfShape",
    fix="stores it raw",
    source=NN,
    likely=True,
)
def _fill_value(n: RuleNode) -> Diagnostic | None:
    """`value` is not in `raw_data`, and is not float32, float64, int32 or int64. Its data is lost."""
    value = n["value"]
    if not isinstance(value, ir.serde.TensorProtoTensor) or value.dtype in _READ_UNPACKED:
        return None
    if value.raw.HasField("raw_data"):
        return None
    what = f"its {type_name(value.dtype)} value is not in raw_data, and is lost"
    return Diagnostic(what, n.edit(value=ir.Tensor(value.numpy(), value.dtype)))


@model_rule(
    "tensor-type", "refused", fix="stores a constant in a wider type", source="`ge`, `onnx_util.cc`"
)
def _types(context: RuleContext) -> Iterator[Diagnostic]:
    """An input or a constant has a type that ATC lacks: any newer than bfloat16, except int4,
    float8e4m3fn and float8e5m2. A float8 constant works only as external data, from 9.2 on.
    """
    stored = [
        value for graph in graphs_in(context.model.graph) for value in graph.initializers.values()
    ]
    stored += [y for node in context.standard("Constant") for y in node.outputs]
    for value in (*fed_inputs(context.graph), *stored):
        if (x := context.tensor(value)) is None:
            continue
        inside = x.constant is not None and not isinstance(x.constant, ir.ExternalTensor)
        if x.dtype not in _KNOWN or (x.dtype in _FLOAT8 and x.constant is not None):
            where = " as a constant" if x.dtype in _KNOWN else ""
            what = f"'{value.name}' is {type_name(x.dtype)}, which ATC does not read{where}"
            releases = span(last="9.1") if x.dtype in _KNOWN and not inside else ()
            yield Diagnostic(
                what, _widening(context, value, x), value.producer(), releases=releases
            )


def _widening(context: RuleContext, value: ir.Value, x: TensorType) -> Rewrite:
    def casts(node: ir.Node) -> bool:
        weights = node.op_type == "DequantizeLinear" and node.inputs[0] in context.constants
        return node.op_type == "Cast" or (weights and x.dtype.is_integer())

    only_cast = all(map(casts, value.consumers()))
    wide, ends = widened(x.dtype), value.is_graph_input() or value.is_graph_output()
    if (narrow := x.constant) is None or wide == x.dtype or ends or not only_cast:
        return Unfixable("export the model with a wider type")
    return Edit(_widen, value, narrow)


def _widen(rewriter: Rewriter, value: ir.Value, narrow: ir.TensorProtocol) -> None:
    """Stores a constant in a wider type."""
    value.dtype = wide = widened(narrow.dtype)
    tensor = ir.Tensor(narrow.numpy().astype(wide.numpy()), name=value.name)
    if (node := value.producer()) is not None:
        SetAttributes(node, {"value": tensor}).apply(rewriter)
    else:
        value.const_value = tensor


@node_rule("cast-type", "refused", "Cast", source=MATH, likely=True)
def _cast_type(n: RuleNode) -> Diagnostic | None:
    """It casts to a type newer than bfloat16, which becomes an undefined one."""
    if n["to"] <= DataType.BFLOAT16:
        return None
    what = f"the type {type_name(DataType(n['to']))} becomes an undefined one"
    return Diagnostic(what, Unfixable("export the model with a wider type"))


@node_rule("eyelike-type", "misread", "EyeLike RandomNormalLike", fix="sets `dtype`", source=MATH)
def _eye_type(n: RuleNode) -> Diagnostic | None:
    """It has no `dtype`, and its input is not float32. ATC gives float32. For RandomNormalLike,
    that is so up to 9.1.
    """
    if n.has("dtype") or n.x.dtype in (DataType.FLOAT, DataType.UNDEFINED):
        return None
    what, fix = f"it gives float32, not {type_name(n.x.dtype)}", n.edit(dtype=int(n.x.dtype))
    return Diagnostic(what, fix, releases=() if n.op_type == "EyeLike" else span(last="9.1"))


@node_rule(
    "sequence-type", "misread", "SequenceEmpty", fix="builds and empties a sequence", source=MATH
)
def _sequence_type(n: RuleNode) -> Diagnostic | None:
    """`dtype` is dropped, and is not float32."""
    if (dtype := DataType(n["dtype"] or DataType.FLOAT)) == DataType.FLOAT:
        return None

    def emptied(g: Builder, _: RuleDraft) -> Results:
        # Two ranks, or onnx would take the shape of the erased element for that of all later ones.
        held = [g.constant(0, dtype), g.constant([0], dtype)]
        for op_type in ("SequenceConstruct", "SequenceErase", "SequenceErase"):
            held = list(g.node("", op_type, held, {}, [DataType.UNDEFINED]))
        return held

    return Diagnostic(f"dtype = {type_name(dtype)} is dropped", n.rewrite(emptied))


@node_rule("old-clip-type", "misread", "Clip", fix="converts the model to opset 11", source=MATH)
def _old_clip(n: RuleNode) -> Diagnostic | None:
    """Up to opset 10, its result is float32 whatever its input is."""
    if n.version > 10 or n.x.dtype in (DataType.FLOAT, DataType.UNDEFINED):
        return None
    what = f"it gives float32, not {type_name(n.x.dtype)}"
    return Diagnostic(
        what, Unfixable("export the model at opset 11 or later"), opsets=range(11, 19)
    )


@model_rule(
    "empty-tensor",
    "refused",
    fix="takes it out of a Concat, or makes it a constant",
    source="`ge`, the general restrictions in the guide to ATC; msit's EmptySliceFix",
)
def _empty_tensors(context: RuleContext) -> Iterator[Diagnostic]:
    """A tensor that is no constant has no elements. An empty piece of a shape is folded away."""
    for value in (*fed_inputs(context.graph), *(y for node in context.nodes for y in node.outputs)):
        x, node = context.tensor(value), value.producer()
        if x is None or 0 not in (x.shape or ()) or x.constant is not None or not is_read(value):
            continue
        pieces = (context.tensor(each) for each in node.inputs if each) if node else (None,)
        if all(each and (each.values is not None or each.constant is not None) for each in pieces):
            continue
        what = f"'{value.name}' is {x!r}, and ATC takes no empty tensor"
        yield Diagnostic(what, _without(context, value, x), node)


def _without(context: RuleContext, value: ir.Value, x: TensorType) -> Rewrite:
    def is_idle() -> bool:
        left = (_parts(context, reader) for reader in value.consumers())
        return not value.is_graph_output() and all(each and value not in each for each in left)

    if (node := value.producer()) is None or not (known(*x.shape or ()) or is_idle()):
        return WITHOUT_IT
    return Edit(_drop_empty, context, node, value, x)


def _drop_empty(
    rewriter: Rewriter, context: RuleContext, node: ir.Node, value: ir.Value, x: TensorType
) -> None:
    """Takes an empty tensor out of each Concat, and gives its other readers a constant."""
    shape = x.shape or ()
    for reader in value.consumers():
        if parts := _parts(context, reader):
            SetInputs(reader, list(map(reader.inputs.index, parts))).apply(rewriter)
    if node.graph is not None and is_read(value) and known(*shape):
        zeros = as_tensor(np.zeros(shape, x.dtype.numpy()))
        rewriter.name(label(node), [empty := ir.node("Constant", [], {"value": zeros})])
        node.prepend(empty)
        (new,) = empty.outputs
        value.replace_all_uses_with(new, replace_graph_outputs=True)
        new.name, value.name = value.name, new.name
        new.type, new.shape = value.type, value.shape


def _parts(context: RuleContext, node: ir.Node) -> list[ir.Value | None]:
    """The inputs of a valid Concat that add something along its axis."""
    if node.op_type != "Concat" or node in context.inference.faults:
        return []
    axis = node.attributes.get("axis")
    if axis is None or axis.type != ir.AttributeType.INT:
        return []

    def adds(value: ir.Value | None) -> bool:
        shape = context.inference.shape(value)
        return not shape or not -len(shape) <= axis.value < len(shape) or shape[axis.value] != 0

    return list(filter(adds, node.inputs))


@model_rule(
    "constant-sizes",
    "tidy",
    fix="folds them",
    source="Huawei's list of supported operators of 2022",
)
def _constant_sizes(context: RuleContext) -> Iterator[Diagnostic]:
    """The sizes of a Resize, an Upsample or an Expand are computed from constants and fixed shapes.
    Older releases of ATC need them as constants.
    """
    readers = context.standard("Resize", "Upsample", "Expand")
    for value in dict.fromkeys(x for node in readers for x in node.inputs[1:] if x):
        node = value.producer()
        if node and node.op_type != "Constant" and value in context.constants:
            yield Diagnostic("it follows from constants", Fold(context, node), node)


@model_rule(
    "false-extents",
    "tidy",
    fix="writes a pool without `ceil_mode`, or adds a Reshape to the true shape",
    source="onnx's shape inference",
)
def _false_extents(context: RuleContext) -> Iterator[Diagnostic]:
    """onnx infers other sizes for a pool or a Resize than it gives. ONNX Runtime would hold those
    against the sizes that a rewrite writes out.
    """
    for value, shape in context.inference.disputed.items():
        if needs_pin(value):
            fix = _without_ceil_mode(context, value.producer()) or PinExtents(value, shape)
            yield Diagnostic(f"onnx is wrong about '{value.name}'", fix)


def _without_ceil_mode(context: RuleContext, node: ir.Node | None) -> Change | None:
    """The same pool with pads that onnx gets right. Behind a Reshape, its false size would still be there."""
    if not node or not node.attributes.get_int("ceil_mode") or definition_of(node):
        return None
    window = SlidingWindow(n := RuleNode(node, context))
    if window.same or not known(*(pads := window.whole_pads)):
        return None
    # Pads count in such an average, and ONNX Runtime takes none as large as the kernel.
    is_counted = n["count_include_pad"] and any(window.overhangs)
    if is_counted or any(p >= k for p, k in zip(pads, window.kernel * 2, strict=True)):
        return None
    return n.edit(pads=list(map(int, pads)), auto_pad=None, ceil_mode=None)


# The rewrites of random operators keep the distribution, not the numbers drawn.


@node_rule(
    "random-type",
    "refused",
    dialect_operators,
    fix="draws float32 and casts it, or sets `dtype`",
    source=MATH,
)
def _uniform_type(n: RuleNode) -> Iterator[Diagnostic]:
    """RandomUniform is to draw float64, or either uniform operator a type that its plugin lacks. It
    is a warning that RandomUniformLike, without `dtype`, may give float32 for any input.
    """
    for note in notes(n, AtcRule.RANDOM_TYPE):
        fix: Rewrite = Unfixable(note.advice)
        if (dtype := n.inference.dtype(n.node.outputs[0])) and not n.has("dtype"):
            fix = n.edit(dtype=int(dtype))
        elif dtype == DataType.DOUBLE:
            draw = ir.node(n.op_type, [], {**n.attributes, "dtype": int(DataType.FLOAT)})
            cast = ir.node("Cast", draw.outputs, {"to": int(DataType.DOUBLE)})
            Role(keeps_name=True).give(draw)
            fix = Replace(n.node, Fragment([], [draw, cast], cast.outputs))
        yield Diagnostic(note.cause, fix, likely=note.severity == "warning")


@node_rule(
    "multinomial-samples",
    "misread",
    "Multinomial",
    fix="joins single draws, and casts",
    source=MATH,
    releases=span("8.0"),
    computes={"sample_size": 1},
)
def _samples(n: RuleNode) -> Diagnostic | None:
    """`sample_size` and `dtype` are overwritten with 1 and int32."""
    count, dtype = n["sample_size"], DataType(n["dtype"])
    if (count, dtype) == (1, DataType.INT32):
        return None

    def joined(g: Builder, n: RuleDraft) -> Results:
        n.context.require_room(count)
        # With one seed, all would draw the same.
        seeds = [n["seed"] + i if n.has("seed") else None for i in range(count)]
        draws = [
            g.several("Multinomial", 1, n.x, seed=each, results=[DataType.INT32]) for each in seeds
        ]
        return g.cast(g.Concat(*(each[0] for each in draws), axis=1), dtype)

    return Diagnostic(
        "it draws one int32 for each row, whatever sample_size and dtype say", n.rewrite(joined)
    )


@node_rule("multinomial-seed", "misread", "Multinomial", source=MATH, releases=span("8.0"))
def _seed(n: RuleNode) -> Diagnostic | None:
    """`seed` is overwritten with 0."""
    if not n["seed"]:
        return None
    return Diagnostic(
        f"seed = {n['seed']:g} is dropped", Unfixable("remove it, if draws need not repeat")
    )
