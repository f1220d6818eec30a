"""Chooses among the files that all seem to hold one tensor of the model."""

import re
from contextlib import suppress
from typing import NamedTuple

from ortops.chip.dump.contents import DumpTensor, FileError
from ortops.chip.om.compiled import OUTPUT_TYPE

# What the compiler adds to the names in a subgraph, and to those of each gear.
DECORATION = re.compile(r"^partition\w*?_sgt_graph_\d+[/_]|_ascend_mbatch_batch_\d+$")


class Claim(NamedTuple):
    """A file that seems to hold a tensor of the model."""

    is_stated: bool
    """Whether a record says so, and not just a name."""
    tensor: DumpTensor


def is_inserted(tensor: DumpTensor) -> bool:
    """Whether it is from a Cast or a TransData that the compiler added."""
    return DECORATION.sub("", tensor.node).startswith("trans_")


def copies_among(
    rivals: list[Claim], node: str, end: int | None, left: list[str]
) -> list[DumpTensor]:
    """The files that hold a tensor. The reasons against the others are added to `left`.

    The node has not finished before the time `end`, which is None for an input.
    """
    rivals = _with_one_data_node(rivals)
    stated = [tensor for is_stated, tensor in rivals if is_stated]
    named = [tensor for is_stated, tensor in rivals if not is_stated]
    # A fused node may be named after a part, while another holds that part's result.
    if not all(map(is_only_copy, stated)):
        left += [f"{each.file.name}: another node holds the result of '{node}'" for each in named]
        named = []
    found = named + stated
    if len(named) > 1 or len({(x.node, x.side, x.index) for x in found}) < len(found):
        twice = f"another file is also '{node}', from another iteration perhaps"
        left += [f"{each.file.name}: {twice}" for each in found]
        return []
    found.sort(key=is_only_copy)
    # The compiler also gives a node's origin to the conversions of its inputs, and to those inside it.
    end = 0 if end is None else max(end, found[0].time)
    early = [each for each in found if is_inserted(each) and each.time < end]
    left += [f"{each.file.name}: it runs before '{node}', its origin" for each in early]
    return [each for each in found if each not in early]


def is_only_copy(tensor: DumpTensor) -> bool:
    """Whether it is from a conversion or from the model's end, and not from the node that computes it."""
    return is_inserted(tensor) or tensor.kind == "result" or tensor.operator == OUTPUT_TYPE


def _with_one_data_node(rivals: list[Claim]) -> list[Claim]:
    """An input is dumped anew for each edge to a kernel. A gear's own has its true shape."""
    data = [each for each in rivals if each.tensor.operator == "Data"]
    if len(data) < 2:
        return rivals
    first = min(data, key=lambda x: (not DECORATION.search(x.tensor.node), x.tensor.time))
    with suppress(FileError):  # Files that differ are from several inferences.
        if len({x.stored.tobytes() for _, x in data if x.node == first.tensor.node}) == 1:
            return [first, *(each for each in rivals if each not in data)]
    return rivals
