"""The side of a comparison that is taken for true, and a dump's tensors in the shapes that it needs."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.analysis.tensor_keys import key_of, output_keys, results_by_key, varying
from ortops.cann.line.outputs import output_places, stated_types
from ortops.cann.line.table import Further
from ortops.chip.dump.choice import choose
from ortops.chip.dump.claims import is_inserted
from ortops.chip.dump.contents import DumpTensor, FileError, Key, ShapeError
from ortops.chip.dump.folders import find_runs
from ortops.chip.dump.manifest import MANIFEST, Manifest, read_manifest
from ortops.chip.dump.matching import INPUT, Matching, ModelNames, match
from ortops.definition import Array
from ortops.errors import InputError
from ortops.model.graph import branches_of, made_by
from ortops.runtime.feeds import Input, as_batch, fits

_WITHOUT_A_KERNEL = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


class Reference(NamedTuple):
    """The tensors that a dump is compared with."""

    names: ModelNames
    operators: Mapping[Key, str]
    """Of the tensors that it has, in graph order."""
    wanted: list[Key]
    """Those that a chip may have as well. It has no constants."""
    stored: Mapping[Key, Callable[[], Array]]
    """Empty for a model, whose tensors are computed."""
    inputs: Mapping[str, Callable[[], Array]]
    unread: list[FileError]
    knows_outputs: bool = True
    """If not, any tensor may be an output beside those that it names."""
    output_types: Mapping[str, np.dtype[Any] | None] = {}
    """Those of `--output_type`."""


def model_reference(graph: ir.Graph, inputs: Mapping[str, Array]) -> Reference:
    values = [*graph.inputs, *results_by_key(graph).values()]
    keys, changing = {value: key_of(value) for value in values}, varying(graph)
    operators = {
        key: node.op_type if (node := value.producer()) else "Data" for value, key in keys.items()
    }
    counts = Counter(value.name for value in values)  # Two branches may share a name.
    tensors = {
        y.name or "": key for y, key in keys.items() if counts[y.name] == 1 or y.graph is graph
    }
    return Reference(
        ModelNames(list(operators), tensors, output_keys(graph)),
        operators,
        [key for value, key in keys.items() if value in changing and key[1] != INPUT],
        {},
        {name: partial(inputs.__getitem__, name) for name in inputs},
        [],
    )


def folder_reference(folder: Path) -> Reference:
    runs = find_runs(folder)
    if (folder / MANIFEST).exists():
        return _own(read_manifest(folder))
    contents = choose(folder, runs, _each_its_own, lambda _: True).contents
    tensors = {key: first for key, (first,) in _each_its_own(contents.tensors).outputs.items()}
    keys = list(tensors)
    are_true = all(each.has_true_name for each in tensors.values())
    results = sorted((each.index, key) for key, each in tensors.items() if each.kind == "result")
    outputs = {key[0]: key for _, key in results} if len(results) == len(keys) else _last(keys)
    return Reference(
        ModelNames(keys, {}, outputs, are_true),
        {key: each.operator for key, each in tensors.items()},
        keys,
        _loaders(tensors),
        {},
        contents.unread,
        knows_outputs=False,
    )


def _own(manifest: Manifest) -> Reference:
    inputs = {(each.node, INPUT): each for each in manifest.inputs}
    tensors = {(each.node, each.index): each for each in manifest.tensors}
    called = {name: key for key, name in manifest.tensor_names.items()}
    outputs = _last(manifest.graph) if manifest.outputs is None else manifest.outputs
    return Reference(
        ModelNames([*inputs, *manifest.graph], called | {key[0]: key for key in inputs}, outputs),
        {key: each.operator for key, each in (inputs | tensors).items()},
        [key for key, each in tensors.items() if each.operator != "Constant"],
        _loaders(tensors),
        {name: load for (name, _), load in _loaders(inputs).items()},
        [],
    )


def _each_its_own(tensors: Iterable[DumpTensor]) -> Matching:
    """Matches each tensor to itself, but for those of inserted nodes, which each compilation numbers anew."""
    results = (each for each in tensors if each.side == "output" and not is_inserted(each))
    # A file of ais_bench has the output's number in its name.
    keys = ((x.origin or (x.node, 0 if x.kind == "result" else x.index), x) for x in results)
    return Matching({key: [each] for key, each in keys})


def _last(keys: list[Key]) -> dict[str, Key]:
    """The last node's result, for a dump that does not name the model's outputs."""
    return {node: (node, 0) for node, _ in keys[-1:] if (node, 0) in keys}


def _loaders(tensors: Mapping[Key, DumpTensor]) -> dict[Key, Callable[[], Array]]:
    return {key: partial(getattr, each, "array") for key, each in tensors.items()}


# ATC's `--output_type` can narrow an output, and a file of plain bytes does not say so.
_NARROWER = {"float32": "float16", "float64": "float32", "int64": "int32"}


def in_shape_of(tensor: DumpTensor, like: Array) -> Array:
    """A dumped tensor in the shape of `like`, and in the type that the chip gave it."""
    if not tensor.is_plain_bytes:
        return tensor.in_shape(like.shape)
    data, narrower = tensor.stored, np.dtype(_NARROWER.get(like.dtype.name, like.dtype))
    for dtype in (dtypes := [np.dtype(tensor.dtype)] if tensor.dtype else [like.dtype, narrower]):
        if data.size == like.size * dtype.itemsize and not dtype.hasobject:
            return data.view(dtype).reshape(like.shape)
    cause = f"its {data.size} bytes are no {dtypes[0]}{list(like.shape)}"
    hint = "; it may be of another gear or --output_type, or the whole buffer of the largest gear"
    raise ShapeError(tensor.file, cause + hint)


def as_handed_over(reference: Reference, further: Further) -> Reference:
    """The reference with the outputs that ATC's options give the compiled model."""
    outputs = list(reference.names.outputs)
    listed = [outputs[place] for place in output_places(further, len(outputs))]
    return reference._replace(names=reference.names._replace(listed=listed))


def aliases_of(graph: ir.Graph, dumped: Container[Key]) -> dict[Key, list[Key]]:
    """For dumped tensors, the outputs that were not dumped and that an If or nodes without a kernel make of them.

    A tensor stands for an If only if it lies in a branch, since only then does it show that this has run.
    """

    def sources(value: ir.Value | None, within: ir.Graph | None) -> Iterator[Key]:
        while value and (node := value.producer()) and within in (None, node.graph):
            if key_of(value) in dumped:
                yield key_of(value)
                return
            for branch in branches_of(node).values():
                yield from sources(branch.outputs[value.index() or 0], branch)
            value = node.inputs[0] if made_by(value, *_WITHOUT_A_KERNEL) else None

    found = defaultdict[Key, list[Key]](list)
    for y in (each for each in graph.outputs if key_of(each) not in dumped):
        for key in sources(y, None):
            found[key].append(key_of(y))
    return found


def flattened(tensor: DumpTensor, like: Array) -> DumpTensor:
    """The tensor without its layout and its shape, so that it fits whatever is reshaped from `like`."""

    def load() -> Array:
        try:
            return tensor.in_shape(like.shape).ravel()
        except ShapeError:
            return tensor.array

    return tensor if tensor.is_plain_bytes else replace(tensor, load=load, layout="", shape=None)


def state_types(matching: Matching, outputs: Mapping[Key, DataType], further: Further) -> None:
    """Give the files of plain bytes the types of `--output_type`. The `outputs` are the model's, in order."""
    for key, wanted in zip(outputs, stated_types(further, len(outputs)), strict=True):
        if wanted is not None and (wanted.kind == "f" or not outputs[key].is_floating_point()):
            for at, tensor in enumerate(copies := matching.outputs.get(key, [])):
                copies[at] = (
                    replace(tensor, dtype=wanted.name) if tensor.kind == "result" else tensor
                )


def recorded_inputs(inputs: Mapping[str, Input], matching: Matching) -> dict[str, Array]:
    """The model's inputs, as far as the dump's Data nodes hold them."""
    found = {name: matching.outputs.get((name, INPUT)) for name in inputs}
    return {name: _feed(inputs[name], copies[0]) for name, copies in found.items() if copies}


def dumped_inputs(folder: Path, inputs: Mapping[str, Input]) -> dict[str, Array]:
    """The same for a folder that may hold a dump."""
    names = ModelNames([(name, INPUT) for name in inputs], {}, {})
    choice = choose(folder, find_runs(folder), lambda each: match(names, each, None), bool)
    return recorded_inputs(inputs, choice.matching)


def _feed(wanted: Input, tensor: DumpTensor) -> Array:
    array, dims = tensor.array, wanted.shape
    fixed = [dim for dim in dims or () if isinstance(dim, int)]
    open_axes = len(dims or ()) - len(fixed)
    if dims is not None and (open_axes == 0 or (open_axes == 1 and not fits(array.shape, wanted))):
        rest = array.size // max(math.prod(fixed), 1)  # The extent of the one open axis.
        with suppress(ShapeError):
            array = tensor.in_shape(tuple(dim if isinstance(dim, int) else rest for dim in dims))
    dtype, is_float = wanted.dtype.numpy(), wanted.dtype.is_floating_point()
    # With AIPP the chip is fed an image, and computes the model's input itself.
    if wanted.is_image and array.dtype == dtype:
        array = as_batch(
            array
            if array.ndim > 2 and not all(isinstance(x, int) for x in dims or ())
            else array.ravel(),
            wanted,
            tensor.file,
        )
    is_other_kind = (
        array.dtype != dtype if wanted.is_image else array.dtype.kind in "iu" and is_float
    )
    if not fits(array.shape, wanted) or is_other_kind:
        raise InputError(
            f"{tensor.file}: holds {array.dtype}{list(array.shape)}, expected {wanted};"
            " give that input with --input, or the chip's AIPP file with --insert_op_conf"
        )
    return array.astype(dtype)
