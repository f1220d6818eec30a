"""The rules of Huawei's compiler. Each stands together with its rewrite.

`fix` fixes one match of a node at a time, in the order in which the rules are defined.
"""

import importlib

FAMILIES = {
    "files": "The file",
    "inputs": "Inputs and their shapes",
    "quantised": "Quantised models of ONNX",
    "operators": "Which operators ATC has",
    "dialect": "Dialect nodes",
    "deploy": "Quantised layers",
    "ports": "Inputs and outputs of nodes",
    "tensors": "Constants, types and random numbers",
    "branches": "Control flow",
    "arithmetic": "Arithmetic",
    "reductions": "Reductions",
    "indexing": "Shapes and indices",
    "einsum": "Einsum",
    "pools": "Pools",
    "convolutions": "Convolutions",
    "resize": "Resizing and sampling",
    "recurrent": "Recurrent layers",
    "kernels": "Kernels",
    "values": "Found by a run",
    "reported": "What one user has reported",
}

for _name in FAMILIES:
    importlib.import_module(f"{__name__}.{_name}")
