"""Pairs a dump's tensors with those of the uncompiled model, by their names and records."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ortops.chip.dump.claims import DECORATION, Claim, copies_among, is_inserted
from ortops.chip.dump.contents import DumpTensor, Key
from ortops.chip.dump.manifest import file_stem
from ortops.chip.om.compiled import OUTPUT_TYPE, ChipNode, CompiledModel

INPUT = -1
"""The place in the key of a model's input."""

_EXPANDED = "PartitionedCall_"
_DIVIDING = "_mul_layer"
"""Ends the name of the node that makes an average of the sums that an AveragePool's own gives."""
_NUMBERED = re.compile(r"[A-Z][A-Za-z0-9]*_\d+")
_BRANCH = re.compile(r"_[01]_(?:then|else)_branch[/_]")
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda name: re.sub(r"[ ./\\]", "_", name),
    file_stem,
)


class ModelNames(NamedTuple):
    """What the reference calls its tensors."""

    keys: Sequence[Key]
    """All, in graph order and dumped or not, or a chip's Relu_1 might pass for the Relu."""
    tensors: Mapping[str, Key]
    outputs: Mapping[str, Key]
    """The model's, in order."""
    are_true: bool = True
    """Not if they were read from the names of files."""
    listed: Sequence[str] = ()
    """The outputs as the chip numbers them, if ATC's options may repeat some."""
    on_chip: Mapping[str, str] = {}
    """ATC's name for each unnamed node. It counts only those, and the reference counts all nodes."""

    def has_file_stem(self) -> Callable[[str], bool]:
        """The test of whether a file is named after a tensor or a node."""
        names = (*self.tensors, *(node for node, _ in self.keys))
        return {spell(name) for name in names for spell in _SPELLINGS}.__contains__


@dataclass
class Matching:
    """Which tensor of a dump belongs to which of the model."""

    outputs: dict[Key, list[DumpTensor]] = field(default_factory=dict)
    """The result of the node that computes it, and then its copies in other types and layouts."""
    inputs: dict[Key, DumpTensor] = field(default_factory=dict)
    """What a node of the reference read at this place."""
    unmatched: list[str] = field(default_factory=list)
    """What is left, with the reason."""

    def put_first(self, key: Key, files: Sequence[DumpTensor]) -> None:
        """Take these files for a tensor's own. Those that it has are then its copies."""
        self.outputs[key] = [*files, *self.outputs.get(key, ())]


class _Unpaired(Exception):
    """Raised with the reason why a dump's tensor has no partner."""


def match(
    names: ModelNames, tensors: Sequence[DumpTensor], compiled: CompiledModel | None
) -> Matching:
    if names.on_chip and not _has_atc_numbers(names.on_chip, tensors):
        names = names._replace(on_chip={})
    pairer, matching, inputs = _Pairer(names, compiled), Matching(), []
    claims: dict[Key, list[Claim]] = defaultdict(list)
    for tensor in map(pairer.described, _without_conversions(tensors)):
        if tensor.side == "input" and tensor.operator != OUTPUT_TYPE:
            inputs.append(tensor)
            continue
        try:
            key, is_stated = pairer.key(tensor)
            claims[key].append(Claim(is_stated, tensor))
        except _Unpaired as reason:
            matching.unmatched.append(f"{tensor.file.name}: {reason}")
    ends = _ends_of_expansions(names, tensors)
    for key, rivals in claims.items():
        end = None if key[1] == INPUT else ends.get(key[0], 0)
        if copies := copies_among(rivals, key[0], end, matching.unmatched):
            matching.outputs[key] = copies
    counts = Counter((each.node, each.index) for each in inputs)
    for tensor in (each for each in inputs if counts[each.node, each.index] == 1):
        with suppress(_Unpaired):  # Such as a weight.
            if compiled:
                matching.outputs.setdefault(pairer.source(tensor), [tensor])
            else:
                matching.inputs[pairer.node(tensor), tensor.index] = tensor
    return matching


def _without_conversions(tensors: Sequence[DumpTensor]) -> list[DumpTensor]:
    """A raw file says more than its conversion beside it."""

    def identity(each: DumpTensor) -> object:
        return each.task, each.time, each.side, each.index

    raw = {identity(each) for each in tensors if each.kind == "raw"}
    return [each for each in tensors if each.kind != "converted" or identity(each) not in raw]


def _has_atc_numbers(on_chip: Mapping[str, str], tensors: Sequence[DumpTensor]) -> bool:
    """Whether ATC has named the unnamed nodes. If `fix` has, the dump has the reference's names."""
    stated = {each.origin[0] if each.origin else each.node for each in tensors}
    seen = {name for each in stated for name in _NUMBERED.findall(each)}
    return len(seen.intersection(on_chip.values())) > len(seen.intersection(on_chip))


def _ends_of_expansions(names: ModelNames, tensors: Sequence[DumpTensor]) -> dict[str, int]:
    """For each node that the parser has written as several, when the last of those ran."""
    nodes, ends = {file_stem(names.on_chip.get(x, x)): x for x, _ in names.keys}, dict[str, int]()
    for tensor in tensors:
        for inner in file_stem(tensor.node).split(_EXPANDED)[1:]:
            starts = (inner[: each.start()] for each in re.finditer("_", inner))
            if name := max(filter(nodes.__contains__, starts), key=len, default=None):
                ends[nodes[name]] = max(ends.get(nodes[name], 0), tensor.time)
    return ends


def _kin(node: ChipNode) -> object:
    """The same for the nodes of one gear that were made from the same ones."""
    return node.original_names, node.name.partition("_ascend_mbatch_batch_")[2]


class _ByFileName:
    """Finds true names by the spellings that files have for them."""

    def __init__(self, names: Iterable[str], are_true: bool = True) -> None:
        self._are_true = are_true
        self._tables: list[dict[str, list[str]]] = [defaultdict(list) for _ in _SPELLINGS]
        for name in dict.fromkeys(names):
            for table, spell in zip(self._tables, _SPELLINGS, strict=True):
                table[spell(name)].append(name)

    def find(self, name: str, is_true: bool) -> str | None:
        # `a_b` in a file's name may be `a/b` just as well.
        levels = [0] if is_true and self._are_true else [1, 2]
        plain = DECORATION.sub("", name)
        for spelt in (name, plain, *(plain[x.end() :] for x in _BRANCH.finditer(plain))):
            for level in levels:
                found = self._tables[level].get(_SPELLINGS[level](spelt), [])
                if len(found) > 1:
                    raise _Unpaired(f"its name fits several nodes, {found[:4]}")
                if found:
                    return found[0]
        return None


class _Pairer:
    """Finds the model's tensor for each of a dump's."""

    def __init__(self, names: ModelNames, compiled: CompiledModel | None) -> None:
        self._names, self._keys, self._compiled = names, set(names.keys), compiled
        nodes = [node for node, at in names.keys if at != INPUT]
        self._nodes = _ByFileName(nodes, names.are_true)
        self._from_atc = {names.on_chip.get(node, node): node for node in nodes}
        self._atc_nodes = (
            _ByFileName(self._from_atc, names.are_true) if names.on_chip else self._nodes
        )
        self._inputs = _ByFileName((node for node, at in names.keys if at == INPUT), names.are_true)
        self._tensors = _ByFileName(names.tensors, names.are_true)
        self._chip = {node.name: node for node in compiled.nodes} if compiled else {}
        self._chip_names = _ByFileName(self._chip)
        self._shares = Counter(map(_kin, self._chip.values()))

    def described(self, tensor: DumpTensor) -> DumpTensor:
        """The tensor with the facts of the compiled model, since a converted file has lost its header."""
        try:
            node = self._chip_node(tensor) if tensor.kind == "converted" else None
        except _Unpaired:
            return tensor
        sides = node and (node.input_tensors if tensor.side == "input" else node.output_tensors)
        if not node or not sides or (tensor.side == "input" and None in node.inputs):
            return tensor
        for each in sides[tensor.index : tensor.index + 1]:
            if each.original_shape is not None and min(each.shape, default=0) >= 0:
                return replace(
                    tensor,
                    layout=each.layout,
                    device_shape=each.shape,
                    shape=each.original_shape,
                    original_layout=each.original_layout,
                    groups=each.groups,
                )
        return tensor

    def key(self, tensor: DumpTensor) -> tuple[Key, bool]:
        """The model's tensor that this is, and whether a record says so and not just a name."""
        try:
            return self._key(tensor)
        except _Unpaired:
            for maker, place, name in self._compiled.outputs if self._compiled else ():
                is_it = (file_stem(maker), place) == (file_stem(tensor.node), tensor.index)
                if is_it and name in self._names.tensors:
                    return self._names.tensors[name], True
            raise

    def _key(self, tensor: DumpTensor) -> tuple[Key, bool]:
        if tensor.origin:
            return self._origin(tensor.origin), True
        if (plain := DECORATION.sub("", tensor.node)).endswith(_DIVIDING) and not self._node(
            tensor
        ):
            return self._origin((plain, 0)), True
        if tensor.operator == OUTPUT_TYPE:
            return self._output(tensor.index), True
        if tensor.kind in ("named", "result"):
            if key := self._by_tensor(tensor) or self._by_node(tensor, 0):
                return key, False
            if tensor.kind == "result":
                return self._output(tensor.index), True
        elif self._compiled and tensor.kind in ("raw", "converted"):
            if (node := self._chip_node(tensor)) is None:
                raise _Unpaired("the compiled model has no such node")
            return self._compiled_output(node, tensor.index)
        elif (
            key := self._by_input(tensor)
            or self._by_node(tensor, tensor.index)
            or self._by_tensor(tensor)
        ):
            return key, False
        elif is_inserted(tensor):
            raise _Unpaired("the compiler inserted this node")
        raise _Unpaired("the reference has no such tensor")

    def source(self, tensor: DumpTensor) -> Key:
        """What an input holds. Only the compiled model tells."""
        node = self._chip_node(tensor)
        edges = [edge for edge in node.inputs if edge] if node else []
        for name, index in edges[tensor.index : tensor.index + 1]:
            if name in self._chip:
                return self._compiled_output(self._chip[name], index)[0]
        raise _Unpaired("the compiled model has no such input")

    def node(self, tensor: DumpTensor) -> str:
        if (name := self._node(tensor)) is None:
            raise _Unpaired("the reference has no such node")
        return name

    def _node(self, tensor: DumpTensor) -> str | None:
        if tensor.kind in ("raw", "converted"):
            return self._by_atc_name(tensor.node, tensor.has_true_name)
        return self._nodes.find(tensor.node, tensor.has_true_name)

    def _by_atc_name(self, name: str, is_true: bool) -> str | None:
        return self._from_atc.get(self._atc_nodes.find(name, is_true) or "")

    def _chip_node(self, tensor: DumpTensor) -> ChipNode | None:
        return self._chip.get(self._chip_names.find(tensor.node, tensor.has_true_name) or "")

    def _compiled_output(self, node: ChipNode, index: int) -> tuple[Key, bool]:
        for each in node.output_tensors[index : index + 1]:
            if each.origin:
                return self._origin(each.origin), True
        if node.original_names is None:
            return self._origin((node.name, index)), False
        # One of several nodes that were made from one may hold a mere step of its work.
        is_state = index > 0 and node.type.startswith(("DynamicRNN", "DynamicGRU"))  # Of all steps.
        if len(node.original_names) == 1 == self._shares[_kin(node)] and not is_state:
            return self._origin((node.original_names[0], index)), False
        raise _Unpaired("the compiler made this node, and gave it no origin")

    def _origin(self, origin: Key) -> Key:
        name, index = origin
        node = self._by_atc_name(name, True) or self._by_atc_name(
            name.removesuffix(_DIVIDING), True
        )
        for key in (node, index), (self._inputs.find(name, True), INPUT):
            if key in self._keys:
                return key[0] or "", key[1]
        raise _Unpaired(f"the reference lacks its origin, output {index} of '{name}'")

    def _output(self, index: int) -> Key:
        # ATC's `--out_nodes` can choose other outputs, and the compiled model then names them.
        outputs = [self._names.outputs[name] for name in self._names.listed or self._names.outputs]
        if self._compiled and (named := self._compiled.outputs[index:]):
            node, place, name = named[0]
            if name in self._names.tensors:
                return self._names.tensors[name]
            if node in self._chip:
                return self._compiled_output(self._chip[node], place)[0]
        if index >= len(outputs):
            raise _Unpaired(f"the reference has no output {index}")
        return outputs[index]

    def _by_input(self, tensor: DumpTensor) -> Key | None:
        if tensor.operator != "Data":
            return None
        name = self._inputs.find(tensor.node, tensor.has_true_name)
        return None if name is None else (name, INPUT)

    def _by_node(self, tensor: DumpTensor, index: int) -> Key | None:
        key = self._node(tensor) or "", index
        return key if key in self._keys else None

    def _by_tensor(self, tensor: DumpTensor) -> Key | None:
        # A node's name in a dump of ours is no tensor's, nor is an operator's second output.
        if tensor.kind == "ortops" or (tensor.index and tensor.kind != "result"):
            return None
        name = self._tensors.find(tensor.node, tensor.has_true_name)
        return None if name is None else self._names.tensors[name]
