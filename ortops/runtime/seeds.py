"""Seeds for random nodes, so that two runs can be compared."""

import zlib

import onnx_ir as ir

from ortops.model.nodes import is_random, label


def pin_seeds(model: ir.Model) -> None:
    """Each random node without a seed gets one that follows from its name."""
    for node in filter(is_random, model.graph.all_nodes()):
        if "seed" not in node.attributes or not node.attributes["seed"].value:
            seed = 1 + zlib.crc32(label(node).encode()) % 2**20
            given = seed if node.op_type == "Dropout" else float(seed)
            node.attributes.add(ir.convenience.convert_attribute("seed", given))
