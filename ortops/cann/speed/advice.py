"""The rules on what no exact rewrite speeds up, but an option of ATC's or a change to the program."""

from collections.abc import Iterator

from onnx_ir import DataType

from ortops.cann.command import MODEL, cut_command
from ortops.cann.context import RuleContext
from ortops.cann.kernels.matching import maker_of, need, only_reader, operand
from ortops.cann.options import declared_sizes, fed_inputs
from ortops.cann.rule import model_rule
from ortops.cann.speed.rule import YOLO, ZOO, Candidate, slow_rule
from ortops.definition import known
from ortops.rewrite.patterns import Diagnostic, Unfixable

_BOOK = "zhouxzh/Ascend310 (0ad167fc)"
_LARGE_OUTPUT = 10_000


@slow_rule(
    "box-decoding",
    "Softmax",
    source=YOLO,
    measured="the four nodes took 19% of YOLOv8n's 11.9 ms (310B)",
    weight=5,
)
def _box_decoding(at: Candidate) -> Diagnostic | None:
    """YOLO's boxes are decoded by a Transpose, a Softmax over 16 values, and a Conv with one result."""
    turn = maker_of(at.node.inputs[0], "Transpose")
    reader = only_reader(at.node, "Conv", "Transpose")
    conv = reader if reader.op_type == "Conv" else only_reader(reader, "Conv")
    need(at.shape(conv.inputs[1]) == (1, 16, 1, 1))
    command = cut_command(MODEL, "front", outputs=[operand(turn).name])
    remedy = f"decode on the host: add the scores' tensor to the --outputs of `{command}`"
    return Diagnostic("it decodes boxes with much transposing", Unfixable(remedy))


@model_rule(
    "dynamic-shape",
    "slow",
    source=ZOO,
    measured="a speech model ran 17 times as fast with gears (chip not stated)",
)
def _dynamic(context: RuleContext) -> Iterator[Diagnostic]:
    """An input has a dynamic shape. At a large batch, one text model was faster so than padded."""
    names = [x.name for x in fed_inputs(context.graph) if None in (declared_sizes(x) or [])]
    if names and not context.options.gear_options:
        remedy = "fix the sizes with --input_shape, or give gears with --dynamic_dims or --dim"
        yield Diagnostic(f"the input '{names[0]}' has a dynamic shape", Unfixable(remedy))


@model_rule(
    "float-image",
    "slow",
    source=f"{YOLO}; {_BOOK}",
    measured="AIPP took a small ResNet from 3.23 to 2.61 ms (310B4)",
)
def _image(context: RuleContext) -> Iterator[Diagnostic]:
    """An input is a float32 image of three channels, which the chip must cast and lay out anew."""
    is_seen_to = context.options.further.keys() & {"insert_op_conf", "input_fp16_nodes"}
    for x in () if is_seen_to else fed_inputs(context.graph):
        dtype, shape = context.inference.dtype(x), context.inference.shape(x) or ()
        is_image = dtype == DataType.FLOAT and len(shape) == 4 and shape[1] == 3
        # A cache of three heads has such a shape too.
        if is_image and not any(each.op_type == "Concat" for each in x.consumers()):
            remedy = "feed it as uint8, and let AIPP normalise it (--insert_op_conf)"
            yield Diagnostic(f"the input '{x.name}' is a float32 image", Unfixable(remedy))


@model_rule(
    "float-output", "slow", source=YOLO, measured="the Cast of 706,000 values took 128 µs (310B)"
)
def _outputs(context: RuleContext) -> Iterator[Diagnostic]:
    """In float16, an output of 10,000 values or more is cast back to float32."""
    is_cast = context.options.mode == "force_fp16" and "output_type" not in context.options.further
    for y in context.graph.outputs if is_cast else ():
        x = context.tensor(y)
        if x and x.dtype == DataType.FLOAT and context.extents.greatest(x.size) >= _LARGE_OUTPUT:
            remedy = "if your program can read float16, give --output_type=FP16"
            yield Diagnostic(f"the output '{y.name}' is cast to float32", Unfixable(remedy))
            return


@model_rule(
    "float32-mode",
    "slow",
    source=_BOOK,
    measured="NanoDet took 8.3 ms in float16, 8.5 ms mixed, and 18 ms in float32 (310B4)",
)
def _mode(context: RuleContext) -> Iterator[Diagnostic]:
    """The precision mode keeps most nodes in float32."""
    if context.options.mode != "force_fp16" and "mix" not in context.options.mode:
        remedy = "`ortops precision` in the default mode finds the few nodes that need it"
        yield Diagnostic(
            f"the mode {context.options.precision_mode} computes in float32", Unfixable(remedy)
        )


@model_rule("token-count", "slow", source=ZOO, likely=True)
def _tokens(context: RuleContext) -> Iterator[Diagnostic]:
    """A LayerNormalization has over 16 tokens and no multiple of 16, so the layout is converted around it."""
    for node in context.standard("LayerNormalization"):
        shape = context.inference.shape(node.inputs[0]) or ()
        if len(shape) == 3 and known(shape[1]) and shape[1] > 16 and shape[1] % 16:
            remedy = "pad them to one, if a mask hides the padding"
            yield Diagnostic(f"the {shape[1]} tokens are no multiple of 16", Unfixable(remedy))
            return
