"""`bind`: a dialect model for a plain ONNX Runtime session."""

from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime

from ortops.definition.base import faults_of
from ortops.definition.builder import Target
from ortops.errors import OrtOpsError, blame
from ortops.lowering.rewrite import rewrite
from ortops.model.collector import collector_paused
from ortops.model.load import load
from ortops.model.nodes import BOUND_DOMAIN, label
from ortops.model.save import fits_protobuf, to_proto
from ortops.model.source import ModelSource
from ortops.model.support import require_runnable_opset
from ortops.model.tensors import external_tensors
from ortops.runtime.python_op import computed, python_op
from ortops.runtime.spec import ATTRIBUTE, Spec
from ortops.shapes.inference import Inference

SESSION = Target("kernel", python_op)
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


@collector_paused()
def bind(model: ModelSource, options: onnxruntime.SessionOptions | None = None) -> onnx.ModelProto:
    """Turn each dialect node into a Python op, and load the custom-op library into `options`.

    A bound model can be saved. Bind it again in each new process, which registers its ops.
    """
    loaded = load(model, data_folder(options))
    require_runnable_opset(loaded.opset_imports[""])
    rewrite(Inference(loaded), computed, SESSION)
    specs = register_python_ops(loaded)
    whole = fits_protobuf(loaded)
    if options is not None:
        load_library(options, specs)
        if not whole:
            share_external_data(external_tensors(loaded), options)
    return to_proto(loaded, self_contained=whole)


def get_library_path() -> str:
    """The library for `SessionOptions.register_custom_ops_library`. Load it after `bind`."""
    from ortops.runtime import bridge

    return bridge.library_path()


def register_python_ops(model: ir.Model) -> dict[ir.Node, Spec]:
    """Register the op of each bound node, whether it was bound just now or in another process."""
    specs = {}
    for node in model.graph.all_nodes():
        if node.domain.startswith(BOUND_DOMAIN):
            from ortops.runtime import bridge

            with blame(label(node), node.op_type):
                attribute = node.attributes.get(ATTRIBUTE)
                specs[node] = spec = Spec.decode(attribute.value if attribute else "")
                found = (node.domain, node.op_type, len(node.inputs), len(node.outputs))
                if found != (spec.domain, spec.op.name, len(spec.sent), len(spec.returned)):
                    raise OrtOpsError("it was edited after `bind`; bind the original model again")
            with faults_of(spec.op, "registering its Python op"):
                bridge.register(spec)
    return specs


def load_library(options: onnxruntime.SessionOptions, specs: dict[ir.Node, Spec]) -> None:
    if specs:
        from ortops.runtime import bridge

        bridge.load_library(options, {spec.domain for spec in specs.values()})


def data_folder(options: onnxruntime.SessionOptions | None) -> Path | None:
    """Where `options` say that a model given as bytes keeps its external data."""
    try:
        return Path(options.get_session_config_entry(_DATA_FOLDER)) if options else None
    except RuntimeError:
        return None


def share_external_data(
    tensors: Sequence[ir.ExternalTensor], options: onnxruntime.SessionOptions
) -> None:
    """Let ONNX Runtime read the weights from where they lie."""
    if tensors:
        folder = Path(tensors[0].base_dir)
        if data_folder(options) != folder:
            options.add_session_config_entry(_DATA_FOLDER, str(folder))
