"""Models out: as a ModelProto, or as files."""

import filecmp
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx_ir as ir

from ortops.definition.nesting import all_nodes, graphs_in
from ortops.errors import InputError
from ortops.model.io.atomic import atomic_write, flush_to_disk, provisional, scratch_in
from ortops.model.io.external import FileTensor, SuppliedTensor
from ortops.model.io.overwrite_guard import is_input_file, real_path
from ortops.model.passes.yolo import is_linked, unlink_heads
from ortops.model.tensors import PROTOBUF_LIMIT, external_tensors, stored_tensors, tensors_of

Progress = Callable[[int, int], None]
"""Takes the amount of work done so far, and the total."""

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext", ".txt")
_SMALL = 1024  # Shape inference cannot read external tensors, so shapes and axes stay inside.
_ALIGNMENT = 4096


def fits_protobuf(model: ir.Model) -> bool:
    tensors = (tensor for tensor, _ in stored_tensors(model) if tensor.dtype != ir.DataType.STRING)
    return sum(t.nbytes for t in tensors if not isinstance(t, SuppliedTensor)) < PROTOBUF_LIMIT


def to_proto(
    model: ir.Model, *, self_contained: bool = True, for_session: bool = False
) -> onnx.ModelProto:
    """The model as a ModelProto, which holds its external data too if `self_contained`.

    Data that stays outside keeps its location, unless `for_session`: see `share_external_data`.
    """
    if self_contained and not fits_protobuf(model):
        raise InputError("the model's weights exceed protobuf's 2 GB; write it to an .onnx file")
    with _reading_weights():
        for tensor, replace in stored_tensors(model):
            if isinstance(tensor, SuppliedTensor):
                continue  # ONNX Runtime supplies only tensors that are external.
            if isinstance(tensor, ir.ExternalTensor) and (self_contained or tensor.nbytes < _SMALL):
                replace(ir.external_data.convert_tensors_from_external([tensor])[0])
            elif isinstance(tensor, FileTensor) and not for_session:
                replace(tensor.as_written())
        for value in model.graph.initializers.values():
            if not value.is_graph_input() and not value.is_graph_output():
                value.type = value.shape = None  # Or onnx-ir would declare each a second time.
        proto = ir.serde.serialize_model(model)
    if any(map(is_linked, all_nodes(model.graph))):
        unlink_heads(proto.graph)
    return proto


def save(model: ir.Model, path: Path, progress: Progress | None = None) -> onnx.ModelProto:
    """Write a model, as text if the suffix asks for it. Returns what the file holds.

    Weights go to a file beside it if they were external or are too large for protobuf. No file but
    `path` is ever replaced, so the model that was there stays whole until the last step.
    `ir.save` would replace the data file first, and write the model in place.
    """
    text = path.suffix.lower() in TEXT_SUFFIXES
    # A model that is rewritten through a link into another folder may share its file with others.
    shared = is_input_file(path) and real_path(path).parent != real_path(path.parent)
    with provisional() as created, atomic_write(path, follow_link=not shared) as file:
        external = not text and (bool(external_tensors(model)) or not fits_protobuf(model))
        if external:
            _write_weights(model, real_path(path.parent) / path.name, created, progress)
        proto = to_proto(model, self_contained=not external)
        file.write(onnx.printer.to_text(proto).encode() if text else proto.SerializeToString())
        flush_to_disk(file)
        created.clear()
    return proto


def _write_weights(
    model: ir.Model, path: Path, created: list[Path], progress: Progress | None
) -> None:
    """Stream the large tensors into one file, which joins `created` unless an equal one was there."""
    # Huawei's compiler does not find the external data of a subgraph, so none is added.
    nested = [tensor for body in graphs_in(model.graph)[1:] for tensor, _ in tensors_of(body)]
    nested = [tensor for tensor in nested if not isinstance(tensor, ir.ExternalTensor)]
    fits = sum(tensor.nbytes for tensor in nested) < PROTOBUF_LIMIT
    staying = {id(tensor) for tensor in nested if fits}
    large = [
        (tensor, replace)
        for tensor, replace in stored_tensors(model)
        if tensor.dtype != ir.DataType.STRING
        and tensor.nbytes >= _SMALL
        and id(tensor) not in staying
    ]
    total, offsets = sum(tensor.nbytes for tensor, _ in large), []
    with provisional() as leftovers:
        leftovers.append(scratch := scratch_in(path.parent))
        with scratch.open("xb") as file, _reading_weights():
            for tensor, _ in large:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offsets.append(file.tell())
                tensor.tofile(file)  # type: ignore[attr-defined]
                if progress:
                    progress(min(file.tell(), total), total)
            flush_to_disk(file)
        names = (f"{path.name}.{n}.data" if n else f"{path.name}.data" for n in itertools.count())
        data = next(
            candidate
            for candidate in map(path.with_name, names)
            if not os.path.lexists(candidate) or _serves_for(candidate, scratch)
        )
        if not data.exists():
            created.append(data)
            scratch.rename(data)
    for (tensor, replace), offset in zip(large, offsets, strict=True):
        shape, name = ir.Shape(tensor.shape.numpy()), tensor.name or ""
        replace(
            ir.ExternalTensor(
                data.name, offset, tensor.nbytes, tensor.dtype, shape=shape, name=name
            )
        )


def _serves_for(existing: Path, new: Path) -> bool:
    """Whether the files are equal. A link never is, as ONNX Runtime follows none out of the model's folder."""
    return not existing.is_symlink() and filecmp.cmp(existing, new, shallow=False)


@contextmanager
def _reading_weights() -> Iterator[None]:
    try:
        yield
    except (ValueError, ir.serde.SerdeError) as error:
        cause = error
        while isinstance(cause.__cause__, ValueError | ir.serde.SerdeError):
            cause = cause.__cause__
        raise InputError(f"cannot write out the model: {str(cause)[:500]}") from error
