"""Standard operators at an opset that lacks them.

Huawei's parser takes these early, and each then means what its first version means.
"""

import onnx_ir as ir

_FIRST_VERSIONS = {
    9: "Acosh Asinh Atanh ConstantOfShape Cosh Erf EyeLike Sign Sinh Where",
    10: "RoiAlign",
    11: "CumSum Det GatherElements GatherND Range Round ScatterND",
    12: "Celu Einsum GreaterOrEqual LessOrEqual",
    16: "GridSample",
    20: "AffineGrid",
}
EARLY = {name: version for version, names in _FIRST_VERSIONS.items() for name in names.split()}


def opset_of(node: ir.Node, imported: int) -> int:
    """The opset that says what the node means, in a model that imports this one of its domain."""
    return imported if node.domain else max(imported, EARLY.get(node.op_type, 0))


def is_early(node: ir.Node, imported: int) -> bool:
    return opset_of(node, imported) != imported
