"""A dialect model, made into the bytes and options of a plain ONNX Runtime session."""

import dataclasses
import secrets
from typing import Literal, NamedTuple

import onnx_ir as ir
import onnxruntime

from ortops.errors import OrtOpsError
from ortops.lowering.fragments import Emit, accelerated, decomposed
from ortops.lowering.opsets.convert import ConversionError
from ortops.lowering.rewrite import rewrite
from ortops.model.collector import collector_paused
from ortops.model.nodes import BOUND_DOMAIN, all_graphs
from ortops.model.save import to_proto
from ortops.model.support import require_runnable_opset, trivial_model
from ortops.model.tensors import external_tensors
from ortops.runtime import state
from ortops.runtime.bind import SESSION, load_library, register_python_ops, share_external_data
from ortops.runtime.failures import Failures
from ortops.runtime.kernel import Kernel
from ortops.runtime.python_op import computed
from ortops.runtime.spec import ATTRIBUTE, Spec
from ortops.shapes.inference import Inference

Backend = Literal["auto", "graph", "python"]
BACKENDS: dict[str, Emit] = {"auto": accelerated, "graph": decomposed, "python": computed}

_BUILT_IN = ("", "ai.onnx.ml", "com.microsoft")


class Prepared(NamedTuple):
    content: bytes
    options: onnxruntime.SessionOptions
    failures: Failures
    kernels: list[Kernel]
    """The session's Python kernels, with their state. They last as long as this list."""


@collector_paused()
def prepare(model: ir.Model, options: onnxruntime.SessionOptions | None, backend: str) -> Prepared:
    require_runnable_opset(model.opset_imports[""])
    try:
        rewritten = rewrite(Inference(model), BACKENDS[backend], SESSION)
    except ConversionError:
        if backend != "auto":
            raise
        # Python ops work at the opset that the model has.
        rewritten = rewrite(Inference(model), computed, SESSION)
    specs, kernels = register_python_ops(model), []
    options = _own_options(model, options)
    for node, spec in specs.items():
        text = dataclasses.replace(spec, token=secrets.token_hex(8)).encode()
        node.attributes.add(ir.AttrString(ATTRIBUTE, text))
        kernels.append(Kernel(Spec.decode(text, options.intra_op_num_threads)))
        state.pinned[text] = kernels[-1]
    load_library(options, specs)
    share_external_data(external_tensors(model), options)
    try:
        content = to_proto(model, self_contained=False).SerializeToString()
    except ValueError as error:
        raise OrtOpsError(
            "the model exceeds protobuf's 2 GB; save it with external data"
        ) from error
    return Prepared(content, options, Failures(rewritten.origins), kernels)


def _own_options(
    model: ir.Model, options: onnxruntime.SessionOptions | None
) -> onnxruntime.SessionOptions:
    """A copy, since options that have loaded the library can serve no other model."""
    if options is None:
        return onnxruntime.SessionOptions()
    domains = {node.domain for graph in all_graphs(model) for node in graph}
    domains -= {*_BUILT_IN, *(function.domain for function in model.functions.values())}
    # A copy would lose added providers and the caller's own custom ops.
    if options.has_providers() or any(not each.startswith(BOUND_DOMAIN) for each in domains):
        return options
    # Only a session copies options. One that is never initialised has no effect but this file.
    profiling, options.enable_profiling = options.enable_profiling, False
    try:
        session = onnxruntime.capi._pybind_state.InferenceSession
        copy = session(options, trivial_model(13), False, False).session_options
    finally:
        options.enable_profiling = profiling
    copy.enable_profiling = profiling
    return copy
