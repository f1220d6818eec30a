"""What a compiled model or a dump holds."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ortops.analysis.source_check import SourceCheck, check_source
from ortops.chip.compiled import CONSTANT_TYPES, ChipNode, CompiledModel, Descriptor, read_compiled
from ortops.chip.provenance import is_made_up, mentioned_names, working_nodes

# The command is recorded without its quotes, so a value ends only where an option starts.
_OPTION = re.compile(r"\s+(?=--\w)")


@dataclass(frozen=True)
class End:
    """An input or an output, as the caller of the compiled model passes it."""

    name: str
    dtype: str
    shape: tuple[int, ...] | None
    layout: str


@dataclass(frozen=True)
class Kernel:
    """A node of the compiled model."""

    name: str
    operator: str
    runs_in: list[str]
    """The types of its data. There are several if it converts them."""
    source_nodes: list[str]
    """Several if they were fused, and none if the compiler added it."""


@dataclass(frozen=True)
class ModelContents:
    path: Path
    name: str
    soc: str
    framework: str
    atc_version: str
    options: list[str]
    inputs: list[End]
    outputs: list[End]
    nodes: list[Kernel]
    source: SourceCheck | None

    @property
    def passed(self) -> bool:
        return self.source is None or self.source.answer == "yes"


def inspect_model(path: Path, source: Path | None = None) -> ModelContents:
    compiled = read_compiled(path)
    constants = {node.name for node in compiled.nodes if node.type in CONSTANT_TYPES}
    return ModelContents(
        path,
        compiled.name,
        compiled.soc,
        compiled.framework,
        compiled.atc_version,
        _OPTION.split(f" {compiled.command}".rstrip())[1:],
        [_end(node.name, node.output_tensors) for node in compiled.inputs],
        _outputs(compiled),
        [_kernel(node, constants) for node in working_nodes(compiled)],
        None if source is None else check_source(compiled, source),
    )


def _end(name: str, tensors: list[Descriptor]) -> End:
    if not tensors:
        return End(name, "", None, "")
    return End(name, tensors[0].dtype, tensors[0].shape, tensors[0].layout)


def _outputs(compiled: CompiledModel) -> list[End]:
    """A node of the root graph comes before its namesakes in subgraphs."""
    tensors = {node.name: node.output_tensors for node in reversed(compiled.nodes)}
    return [
        _end(name or f"{node}:{index}", tensors.get(node, [])[index:])
        for node, index, name in compiled.outputs
    ]


def _kernel(node: ChipNode, constants: Collection[str]) -> Kernel:
    edges = zip(node.inputs, node.input_tensors, strict=False)
    read = [tensor for edge, tensor in edges if edge and edge[0] not in constants]
    types = list(dict.fromkeys(each.dtype for each in (*read, *node.output_tensors)))
    # Indices and masks say nothing of the precision.
    numbers = [each for each in types if "float" in each or each in ("int8", "int4")]
    names = [name for name in mentioned_names(node) if not is_made_up(name)]
    return Kernel(node.name, node.type, numbers or types, names)
