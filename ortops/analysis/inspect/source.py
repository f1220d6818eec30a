"""Whether an ONNX file is the one that a model was compiled from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx_ir as ir

from ortops.analysis.inspect.operators import OperatorCheck
from ortops.analysis.inspect.trace import MOVERS, Trace
from ortops.analysis.inspect.weights import WeightCheck
from ortops.cann.options import declared_sizes, fed_inputs
from ortops.chip.om.compiled import CompiledModel, is_made_up, mentioned_names, without_gear
from ortops.definition import known
from ortops.model.graph import values_of
from ortops.model.io.load import load

_CHIP_MOVERS = {*MOVERS, "TransData", "TransposeD", "SqueezeV2", "UnsqueezeV2", "PartitionedCall"}


@dataclass(frozen=True)
class SourceCheck:
    """The answer to whether an ONNX file is a compiled model's source, with its reasons."""

    model: Path
    answer: Literal["yes", "no", "unsure"]
    conflicts: list[str]
    """Differences that the compiler cannot have made."""
    doubts: list[str]
    """Differences that it may have made, and what could not be compared."""
    nodes: int
    """Those of the ONNX model that compute something from its inputs."""
    nodes_found: int
    nodes_with_weights: int
    nodes_with_equal_weights: int
    nodes_with_equal_operators: int


def check_source(compiled: CompiledModel, path: Path) -> SourceCheck:
    trace = Trace(compiled, load(path))
    weights, strangers = WeightCheck(trace), list(_strangers(trace))
    operators = OperatorCheck(trace)
    conflicts = [*_foreign_ends(trace), *_other_names(trace, len(strangers))]
    conflicts += [*operators.conflicts, *weights.conflicts]
    doubts = [
        *_other_ends(trace),
        *operators.unconfirmed,
        *weights.unconfirmed,
        *(f"node '{trace.names[node]}' is not named in the compiled model" for node in trace.lost),
        *(f"the compiled model runs a node '{name}' that does not run here" for name in strangers),
        *_other_sizes(trace),
        *_other_edges(trace),
    ]
    if not trace.computing:
        doubts.append("no node computes anything, so there is too little to compare")
    return SourceCheck(
        path,
        "no" if conflicts else "unsure" if doubts else "yes",
        list(dict.fromkeys(conflicts)),
        list(dict.fromkeys(doubts)),
        len(trace.computing),
        len(trace.computing) - len(trace.lost),
        weights.weighted,
        weights.equal,
        operators.equal,
    )


def _foreign_ends(trace: Trace) -> Iterator[str]:
    compiled = trace.compiled
    if compiled.framework in ("TensorFlow", "Caffe"):
        yield f"the compiled model comes from {compiled.framework}"
    inputs = {value.name for value in trace.graph.inputs}
    for node in compiled.inputs:
        if node.type == "Data" and not is_made_up(node.name) and node.name not in inputs:
            yield f"the compiled model has an input '{node.name}' that is not here"
    # With --out_nodes, any tensor can be an output.
    tensors = {value.name for value in values_of(trace.graph)}
    for *_, name in compiled.outputs:
        if name and name not in tensors:
            yield f"the compiled model has an output '{name}' that is not here"


def _other_ends(trace: Trace) -> Iterator[str]:
    inputs = {node.name: each for node in trace.compiled.inputs for each in node.output_tensors}
    for value in filter(ir.Value.uses, fed_inputs(trace.graph)):
        if (tensor := inputs.get(value.name or "")) is None:
            yield f"input '{value.name}' is none of the compiled model"
        elif (own := declared_sizes(value)) is not None and not _fits(own, tensor.source_shape):
            shapes = f"{value.shape} here and {list(tensor.source_shape)} compiled"
            yield f"input '{value.name}' is {shapes}"
    outputs = [name for *_, name in trace.compiled.outputs]
    if outputs and all(outputs):
        absent = (each.name for each in trace.graph.outputs if each.name not in outputs)
        yield from (f"output '{name}' is none of the compiled model" for name in absent)
    elif len(outputs) != len(trace.graph.outputs):
        yield f"there are {len(trace.graph.outputs)} outputs here and {len(outputs)} compiled"


def _fits(declared: list[int | None], shape: tuple[int, ...]) -> bool:
    if len(declared) != len(shape):
        return shape == (-2,) or (not declared and shape == (1,))
    return all(own in (None, n) or n < 0 for own, n in zip(declared, shape, strict=True))


def _strangers(trace: Trace) -> Iterator[str]:
    """Nodes that the compiled model runs, and that neither run here nor are the compiler's own."""
    for kernel, members in zip(trace.kernels, trace.members, strict=True):
        names, is_mover = mentioned_names(kernel), kernel.type in _CHIP_MOVERS
        if members or (is_mover and kernel.original_names):
            yield from (name for name in names if not (name in trace.by_name or is_made_up(name)))
        elif not is_mover and "ascend_mbatch" not in kernel.name:
            yield from names


def _other_names(trace: Trace, strangers: int) -> Iterator[str]:
    """The compiler loses a name here and there, but not most of them."""
    found = len(trace.computing) - len(trace.lost)
    lost = sum(node.graph is trace.graph for node in trace.lost)
    if min(lost, strangers) > found + 1:
        yield "most nodes have other names"


def _other_sizes(trace: Trace) -> Iterator[str]:
    """The nodes whose results differ in size. Layouts and dropped Reshapes change only their shape."""
    for kernel in trace.kernels:
        for at, tensor in enumerate(kernel.output_tensors):
            name, index = tensor.origin or (kernel.name, at)
            node, shape = trace.by_name.get(without_gear(name)), tensor.original_shape
            if node is None or not 0 <= index < len(node.outputs) or min(shape or [-1]) < 0:
                continue
            own = trace.tensor(node.outputs[index])
            if own and known(own.size, *own.shape or ()) and own.size != math.prod(shape or ()):
                shapes = f"{list(own.shape or ())} here and {list(shape or ())} compiled"
                yield f"node '{trace.names[node]}' gives {shapes}"


def _other_edges(trace: Trace) -> Iterator[str]:
    writers: dict[str, set[int]] = {}
    for place, (kernel, members) in enumerate(zip(trace.kernels, trace.members, strict=True)):
        before = {at for name, _ in filter(None, kernel.inputs) for at in writers.get(name, ())}
        writers[kernel.name] = {place} if members else before
        read = {*members, *(each for node in members for each in trace.feeders[node])}
        for other in sorted(before):
            if members and read.isdisjoint(trace.members[other]):
                reader, writer = (trace.names[trace.members[at][-1]] for at in (place, other))
                yield f"node '{reader}' follows '{writer}' in the compiled model, but not here"
