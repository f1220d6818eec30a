"""Loads a model for ATC's rules, and applies those on what loading hides."""

from typing import NamedTuple

import onnx
import onnx_ir as ir

from ortops.cann.context import LoadedFile, resize_inputs
from ortops.cann.options import InputSizes, Options, option_faults
from ortops.cann.recorded import with_recorded
from ortops.cann.rule import FILE_RULES, Rule, in_releases
from ortops.cann.rules.files import has_second_import, second_import
from ortops.cann.slips import mend_slips, part_namesakes
from ortops.cann.target import RuleMatch
from ortops.definition.nesting import all_nodes
from ortops.errors import InputError
from ortops.model.io.load import ModelSource, load, read_once
from ortops.model.io.sparse import bodies
from ortops.model.metadata import record_origins
from ortops.model.passes.inline import inline
from ortops.model.splice import Splicer
from ortops.rewrite.patterns import Match, listed


class Opened(NamedTuple):
    """A model that is ready for the rules, and what was found on the way."""

    model: ir.Model
    """With the shapes that the options give, and without local functions."""
    options: Options
    """Completed from the model's record. Without shapes, if ATC would refuse those."""
    found: list[RuleMatch]
    """By the rules on the file."""
    spared: set[Rule]
    """The rules that may match the loaded model, though the file is clear of them."""


def opened(source: ModelSource, options: Options) -> Opened:
    proto, model = _read(source)
    options = with_recorded(options, model)
    file = LoadedFile(proto, list(bodies(proto)), model, options)
    found = [Match(rule, each) for rule in FILE_RULES for each in listed(rule.match(file))]
    found = in_releases(found, options)
    if option_faults(options, model.graph):
        options = options.without_shapes
    resize_inputs(model.graph, options.sizes)
    inline(model, model.functions.keys())
    if options.keep.entries or options.mixlist:
        record_origins(model.graph)
    mend_slips(model)
    return Opened(model, options, found, set() if has_second_import(proto) else {second_import})


def require_fitting_shapes(file: Opened) -> None:
    if faults := [x.diagnostic.what for x in file.found if x.pattern.name == "shape-options"]:
        raise InputError("; ".join(faults))


def original(source: ModelSource, options: Options) -> ir.Model:
    """The model to compare with. Only the sizes that the options override are changed.

    An open axis stays open: ONNX Runtime refuses a branch that does not fit a fixed size, even if it
    never runs at that size. PyTorch writes such a branch for `squeeze`.
    """
    _, model = _read(source)
    mend_slips(model)
    override_sizes(model.graph, options.sizes)
    # Saving drops a last output that has no name, but a Split counts its parts by its outputs.
    names = Splicer(model).value_names
    splits = (node for node in all_nodes(model.graph) if node.op_type == "Split")
    for y in (y for node in splits for y in node.outputs):
        y.name = y.name or names.fresh("unused")
    return model


def override_sizes(graph: ir.Graph, sizes: InputSizes) -> None:
    """Put these sizes in the place of fixed ones. Open axes stay."""
    for value in graph.inputs:
        given = sizes.get(value.name or "")
        if value.shape is not None and given is not None and len(given) == len(value.shape):
            pairs = zip(value.shape, given, strict=True)
            value.shape = ir.Shape([new if isinstance(old, int) else old for old, new in pairs])


def _read(source: ModelSource) -> tuple[onnx.ModelProto, ir.Model]:
    read = read_once(source)
    return read.proto, load(read, supply=part_namesakes)
