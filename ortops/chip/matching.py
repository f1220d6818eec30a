"""Pairs the tensors of two dumps, whose nodes a compiler may have renamed and fused."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from ortops.chip.folders import Entry, Folder, file_stem

Key = tuple[str, int]
"""A node of the reference, and the place of a tensor among its outputs or inputs."""

_INSERTED = "trans_"  # How the compiler names the Cast and TransData nodes that it adds.


class Matching(NamedTuple):
    outputs: dict[Key, Entry]
    inputs: dict[Key, Entry]
    unmatched: list[str]
    """What is left of the other dump, with the reason."""


def match(reference: Folder, other: Folder) -> Matching:
    exact = reference.exact_names and other.exact_names
    # A partial dump still knows the whole graph, or a chip's Relu_1 would pass for its Relu.
    keys = reference.graph or [(entry.node, entry.place) for entry in reference.entries]
    order = {node: index for index, node in enumerate(dict(keys))}
    by_name = defaultdict(list)
    for node in order:
        by_name[node if exact else file_stem(node)].append(node)
    wanted, lengths = set(keys), set(map(len, by_name))
    claims: dict[tuple[bool, Key], list[tuple[bool, Entry]]] = defaultdict(list)
    left = [f"{path.name}: its name is in no known form" for path in other.strays]
    for entry in other.entries:
        name = entry.node if exact else file_stem(entry.node)
        whole = exact or name in by_name or name.startswith(_INSERTED)
        parts = [name] * (name in by_name) if whole else _parts(name, by_name.keys(), lengths)
        # What a fused node gives is the result of its last part.
        nodes = max((by_name[part] for part in parts), key=lambda each: order[each[-1]], default=[])
        if entry.is_input:
            if len(parts) == len(nodes) == 1:
                claims[True, (nodes[0], entry.place)].append((name not in by_name, entry))
        elif len(nodes) > 1:
            left.append(f"{entry.path.name}: its name fits several nodes, {nodes}")
        elif nodes and (nodes[0], entry.place) in wanted:
            claims[False, (nodes[0], entry.place)].append((name not in by_name, entry))
        else:
            left.append(f"{entry.path.name}: the reference has no such tensor")
    matching = Matching({}, {}, left)
    for (is_input, key), rivals in claims.items():
        inexact = Counter(loose for loose, _ in rivals)
        for loose, entry in rivals:
            if inexact[loose] == 1 and not (loose and inexact[False]):
                (matching.inputs if is_input else matching.outputs)[key] = entry
            elif not is_input:
                left.append(
                    f"{entry.path.name}: another file is also '{key[0]}', from another iteration perhaps"
                )
    return matching


def _parts(name: str, known: Collection[str], lengths: set[int]) -> list[str]:
    """The known names in a joined one: `Sub_26Mul_28`, or `PartitionedCall_Conv_3_1`."""
    spans = [
        (at, at + n)
        for at in range(len(name))
        for n in lengths
        if at + n <= len(name) and name[at : at + n] in known
    ]
    spans = [a for a in spans if not any(b != a and b[0] <= a[0] and a[1] <= b[1] for b in spans)]
    starts, ends = {a for a, _ in spans} | {len(name)}, {b for _, b in spans} | {0}
    return [
        name[a:b]
        for a, b in spans
        if (a in ends or "_" in name[a - 1 : a + 1]) and (b in starts or name[b] == "_")
    ]
