"""Any model source, as a tidy onnx-ir model."""

from pathlib import Path

import onnx_ir as ir

from ortops.errors import OrtOpsError
from ortops.model.source import ModelSource, naming, path_of, read_proto
from ortops.model.tensors import locate_external_data
from ortops.model.tidy import tidy


def load(source: ModelSource, data_folder: Path | None = None) -> ir.Model:
    """Read and tidy a model. Weights in external data stay on disk.

    `data_folder` says where the external data of a model without a path lies.
    """
    with naming(source):
        proto = read_proto(source)
        if proto.graph.sparse_initializer:
            raise OrtOpsError("has sparse initializers, which ortops does not read")
        try:
            model = ir.serde.deserialize_model(proto)
        except (ir.serde.SerdeError, ValueError, TypeError) as error:
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            raise OrtOpsError(f"is malformed: {str(cause)[:500]}") from error
        for value, declared in zip(model.graph.inputs, proto.graph.input, strict=True):
            if value.is_graph_output():  # onnx-ir lets the output's missing type erase the input's.
                ir.serde.deserialize_value_info_proto(declared, value)
        path = path_of(source)
        locate_external_data(model, path.parent if path else data_folder or Path())
        tidy(model)
    return model
