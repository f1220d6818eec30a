"""`bind`: a dialect model for a plain ONNX Runtime session."""

import onnx
import onnx_ir as ir
import onnxruntime

from ortops.definition.base import faults_of
from ortops.definition.builder import Target
from ortops.errors import OrtOpsError, blame
from ortops.lowering.fragments import decomposed
from ortops.lowering.rewrite import rewrite
from ortops.model.collector import collector_paused
from ortops.model.nodes import label
from ortops.model.save import fits_protobuf, to_proto
from ortops.model.source import ModelSource
from ortops.model.support import require_runnable_opset
from ortops.model.tensors import external_tensors
from ortops.names import BOUND_DOMAIN
from ortops.runtime.options import holds_library, share_external_data
from ortops.runtime.python_op import computed, python_op
from ortops.runtime.shield import shield_plain_sessions
from ortops.runtime.spec import ATTRIBUTE, Spec
from ortops.runtime.supplied import keep_supplied, load_for
from ortops.shapes.inference import Inference

SESSION = Target("kernel", python_op)


@collector_paused()
def bind(model: ModelSource, options: onnxruntime.SessionOptions | None = None) -> onnx.ModelProto:
    """Turn each dialect node into a Python op, and load the custom-op library into `options`.

    A bound model can be saved. Bind it again in each new process, which registers its ops.
    """
    loaded = load_for(model, options)
    bound = loaded.model
    require_runnable_opset(bound.opset_imports[""])
    rewrite(Inference(bound), computed if takes_python_ops(options) else decomposed, SESSION)
    keep_supplied(loaded)
    if specs := register_python_ops(bound):
        shield_plain_sessions()
    whole = fits_protobuf(bound)
    if options is not None:
        load_library(options, specs)
        if not whole:
            share_external_data(external_tensors(bound), options)
    return to_proto(bound, self_contained=whole, for_session=options is not None)


def get_library_path() -> str:
    """The library for `SessionOptions.register_custom_ops_library`. See `install` and `bind`."""
    from ortops.runtime import bridge

    shield_plain_sessions()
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

        bridge.load_library(options, {(spec.domain, spec.op.name) for spec in specs.values()})


def takes_python_ops(options: onnxruntime.SessionOptions | None) -> bool:
    """Options into which the caller has loaded the library know no op that is registered later."""
    if options is None or not holds_library(options):
        return True
    from ortops.runtime import bridge

    return bridge.has_set_up(options)
