"""A small int8 network with a random node, and the tensors of a dump of ours."""

import json

import numpy as np
from onnx import numpy_helper

from tests.support.integers import int8, pack
from tests.support.routes import parse
from tests.support.samples import normal

FEEDS = {"x": normal(1, 5, 6, 6)}
ORDER = [
    "/q/Quant",
    "Conv_1",
    "deq.0",
    "Sub_26",
    "Mul_28",
    "norm",
    "noise",
    "Add_3",
    "flat",
    "Softmax_9",
]


def network(step=0.002, epsilon=0.5, seed=1):
    model = parse(
        f"""g (float[1, 5, 6, 6] x) => (y) <float half = {{0.5}}, float[6] gamma = {{1, 2, 3, 1, 2, 3}}> {{
        ["/q/Quant"] q = AscendQuant <scale = 30.0, offset = 3.0> (x)
        [Conv_1] acc = Conv <pads = [1, 1, 1, 1]> (q, w)
        ["deq.0"] d = AscendDequant(acc, s)
        [Sub_26] a = Sub(d, half)
        [Mul_28] b = Mul(a, half)
        [norm] c, rstd = npu.NPURmsNorm <epsilon = {epsilon}> (b, gamma)
        [noise] u = RandomUniformLike <seed = {seed}.0> (c)
        [Add_3] e = Add(c, u)
        [flat] f = Flatten <axis = 2> (e)
        y = Softmax(f) }}""",
        13,
    )
    stored = {"w": int8(20, 5, 3, 3) // 8, "s": pack([step] * 20)}
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in stored.items())
    return model


def tensors(folder):
    listed = json.loads((folder / "manifest.json").read_text())["tensors"]
    return {(t["node"], t["index"]): np.load(folder / t["file"]) for t in listed}
