"""Joins the slices in which FFTS+ chips compute and dump a large tensor."""

import dataclasses
import functools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ortops.chip.dump.contents import Contents, DumpTensor, FileError
from ortops.chip.dump.raw import Payload
from ortops.chip.layouts import Shape, is_plain
from ortops.definition import Array
from ortops.errors import InputError

_MARK = re.compile(r"_lxslice(\d+)")

Region = list[tuple[int, int]]


class DumpSlice(NamedTuple):
    """The part of a tensor that one thread dumped."""

    tensor: DumpTensor
    thread: int
    attribute: str
    """JSON that says how the node was cut."""


def joined(slices: Iterable[DumpSlice]) -> Contents:
    groups, contents = defaultdict(list), Contents()
    for each in slices:
        mark, tensor = _MARK.search(each.tensor.node), each.tensor
        numbered = each._replace(thread=int(mark[1])) if mark else each
        groups[_MARK.sub("", tensor.node), tensor.side, tensor.index].append(numbered)
    for (node, side, index), group in groups.items():
        group.sort(key=lambda each: each.thread)
        try:
            contents.tensors.append(dataclasses.replace(_whole(group), node=node))
        except (InputError, ValueError, LookupError, TypeError, RecursionError) as error:
            cause = error if isinstance(error, InputError) else "their description is damaged"
            cause = f"the slices of {side} {index} cannot be joined: {cause}"
            contents.unread.append(FileError(group[0].tensor.file, cause))
    return contents


def _whole(group: Sequence[DumpSlice]) -> DumpTensor:
    first, tensors = group[0].tensor, [each.tensor for each in group]
    plan: dict[str, Any] = dict(json.loads(group[0].attribute or "{}"))
    threads, count = [each.thread for each in group], plan.get("slice_instance_num", 1)
    if len(threads) != count or len(set(threads)) != count:
        raise InputError(f"expected {count} different ones, but found those of threads {threads}")
    shape = first.shape
    if plan.get("threadMode"):
        cuts = plan[f"{first.side}_tensor_slice"]
        boxes = [
            [(int(axis.get("lower", 0)), int(axis["higher"])) for axis in map(dict, cut)]
            for cut in (cuts[thread][first.index] for thread in threads)
        ]
    elif count == 1:
        return first
    else:
        boxes = _in_a_row(tensors, plan[f"{first.side}CutList"][first.index])
    if any(not 0 <= low <= high for box in boxes for low, high in box):
        raise ValueError
    extents = tuple(max(high for _, high in axis) for axis in zip(*boxes, strict=True))
    if extents != first.device_shape and _is_of_one_slice(first):
        shape = extents if is_plain(first.layout) else None
    load = functools.partial(_assembled, tensors, boxes, extents)
    return dataclasses.replace(first, load=load, device_shape=extents, shape=shape)


def _in_a_row(tensors: Sequence[DumpTensor], cuts: Sequence[int]) -> list[Region]:
    # Slices cut by hand have shapes of their own, and follow each other along one axis.
    axes = [axis for axis, parts in enumerate(cuts) if parts != 1]
    if len(axes) > 1:
        raise InputError("they are cut along several axes")
    boxes, start = [], 0
    for tensor in tensors:
        boxes.append([(0, extent) for extent in tensor.device_shape or ()])
        for axis in axes:
            boxes[-1][axis] = (start, start := start + boxes[-1][axis][1])
    return boxes


def _is_of_one_slice(tensor: DumpTensor) -> bool:
    """Whether the original shape in a slice's header is that of the slice, and not of the whole."""
    return math.prod(tensor.shape or ()) <= math.prod(tensor.device_shape or ())


def _assembled(tensors: Sequence[DumpTensor], boxes: Sequence[Region], extents: Shape) -> Array:
    parts = [
        cast(Payload, tensor.load)(tuple(high - low for low, high in box))
        for tensor, box in zip(tensors, boxes, strict=True)
    ]
    if math.prod(extents) <= sum(part.size for part in parts) and all(extents):
        whole, covered = np.empty(extents, parts[0].dtype), np.zeros(extents, bool)
        for part, box in zip(parts, boxes, strict=True):
            place = tuple(slice(*ends) for ends in box)
            whole[place], covered[place] = part, True
        if covered.all():
            return whole
    raise InputError(f"its slices do not fill the shape {list(extents)}")
