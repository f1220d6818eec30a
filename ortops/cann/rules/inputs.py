"""Rules on the model's inputs, and on ATC's options for their shapes."""

from collections.abc import Iterator

from ortops.cann.chips import STATIC
from ortops.cann.command import MODEL, cut_command
from ortops.cann.context import LoadedFile, RuleContext
from ortops.cann.line.inputs import line_faults
from ortops.cann.options import declared_sizes, fed_inputs, option_faults
from ortops.cann.rule import file_rule, model_rule
from ortops.definition.nesting import all_nodes
from ortops.model.graph import downstream, reads_of
from ortops.rewrite.patterns import Diagnostic, Unfixable

_OPTIONS = "`ge`, the guide to ATC's options and `option_utils.cc`"


@model_rule("no-input-or-output", "refused")
def _ends(context: RuleContext) -> Iterator[Diagnostic]:
    """The model has no input or no output. An input that has an initializer is a constant."""
    for kind, values in (("input", fed_inputs(context.graph)), ("output", context.graph.outputs)):
        if not values:
            yield Diagnostic(f"the model has no {kind} (E16001)", Unfixable(f"give it an {kind}"))


@model_rule("input-not-a-tensor", "refused")
def _other_inputs(context: RuleContext) -> Iterator[Diagnostic]:
    """An input is a sequence, a map or an optional, or has no type."""
    for value in fed_inputs(context.graph):
        if context.tensor(value) is None:
            yield Diagnostic(
                f"input '{value.name}' is no tensor",
                Unfixable("export it as one tensor or several"),
            )


@file_rule("shape-options", "refused", source=_OPTIONS)
def _options(file: LoadedFile) -> Iterator[Diagnostic]:
    """`--input_shape` or another option is malformed, or does not fit the model's inputs or the chip."""
    options, model = file.options, file.model
    for fault in option_faults(options, model.graph) or line_faults(options, model):
        yield Diagnostic(fault, Unfixable("correct the option"))


@model_rule("input-without-shape", "misread", source="`ge`, `onnx_data_parser.cc`")
def _shapeless_inputs(context: RuleContext) -> Iterator[Diagnostic]:
    """An input declares no shape, and `--input_shape` gives none. ATC takes it for a scalar."""
    for value in fed_inputs(context.graph):
        if value.shape is None and context.tensor(value):
            what = f"input '{value.name}' has no shape, and is taken for a scalar"
            yield Diagnostic(what, Unfixable("give its shape with --input_shape"))


@model_rule("open-input", "refused", source=_OPTIONS)
def _open_inputs(context: RuleContext) -> Iterator[Diagnostic]:
    """An input has an open axis that `--input_shape` neither fixes nor declares dynamic. This is a
    warning while no `--input_shape` is given at all, and the chip takes dynamic shapes.
    """
    for value in fed_inputs(context.graph):
        if None in (declared_sizes(value) or ()) and value.name not in context.options.ranges:
            what = f"input '{value.name}' has the open shape {value.shape}, and no option for it"
            dynamic = context.family != "310B"
            remedy = f"give its sizes{', or -1,' if dynamic else ''} with --input_shape"
            yield Diagnostic(
                f"{what} (E10001)", Unfixable(remedy), likely=dynamic and not context.options.ranges
            )


@model_rule("data-dependent-shape", "refused", source=_OPTIONS)
def _data_dependent_shapes(context: RuleContext) -> Iterator[Diagnostic]:
    """The shape of a tensor depends on the values of an input. Gears do not allow that. It is a
    warning on the 310 and 310B, which run no dynamic shapes.
    """
    chip = context.options.chip
    if context.gear:
        why = "gears do not allow"
    elif chip.family in STATIC and not context.options.gear_options:
        why = f"{chip.soc} is not made for"
    else:
        return
    other = "" if chip.family in STATIC else ", or declare a dynamic shape instead of gears"
    remedy = f"cut the model before this node{other}"
    if context.dynamic.data_dependent and (ends := _last_static_tensors(context)):
        remedy += f": {cut_command(MODEL, 'head', outputs=ends)}"
    for node in context.dynamic.data_dependent:
        fix = Unfixable(remedy)
        what = f"its shape depends on the data, which {why}"
        yield Diagnostic(what, fix, node, likely=not context.gear)


def _last_static_tensors(context: RuleContext) -> list[str | None]:
    """What the nodes that the data sizes, and all after them, read of the nodes before."""
    graph, sized = context.graph, set(context.dynamic.data_dependent)
    first = (node for node in graph if not sized.isdisjoint(all_nodes([node])))
    behind = downstream(graph, (y for node in first for y in node.outputs))
    computed = downstream(graph, fed_inputs(graph), ("Shape", "Size"))
    reads = (x for node in graph if not behind.isdisjoint(node.outputs) for x in reads_of(node))
    ends = (
        x for x in (*reads, *graph.outputs) if x in computed and x not in behind and x.producer()
    )
    return [x.name for x in dict.fromkeys(ends)]
