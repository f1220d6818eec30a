"""Small files in the dialect, each with an input and the output that NumPy gives."""

import numpy as np
from onnx import numpy_helper

from tests.support import integers
from tests.support.routes import parse
from tests.support.samples import normal


def _with_weights(model, **weights):
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    return model


def deploy_model():
    q, w, bias = integers.int8(2, 4, 4, 4), integers.int8(4, 4, 3, 3), np.int32([5, -700, 0, 9])
    text = """g (float[2, 4, 4, 4] x) => (float[2, 4, 2, 2] y) {
        [quant] q = AscendQuant <scale = 4.0, offset = -3.0> (x) [conv] sums = Conv(q, w, b)
        [dequant] scaled = AscendDequant(sums, s) [relu] y = Relu(scaled)
    }"""
    model = _with_weights(parse(text, 11, ""), w=w, b=bias, s=integers.pack(np.float32([0.25])))
    y = np.maximum(np.float32(integers.conv(q, w, bias, -3)) / 4, 0)
    return model, (np.float32(q) + 3) / 4, y


def float_model():
    """What `deploy_model` was quantised from."""
    text = """g (float[2, 4, 4, 4] x) => (float[2, 4, 2, 2] y) {
        [conv] scaled = Conv(x, w, b) [relu] y = Relu(scaled)
    }"""
    weights = {
        each.name: numpy_helper.to_array(each) for each in deploy_model()[0].graph.initializer
    }
    return _with_weights(
        parse(text, 11, ""), w=np.float32(weights["w"]), b=np.float32(weights["b"]) / 4
    )


def fused_model():
    x, gamma = normal(2, 6, 8), normal(8)
    text = """g (float[2, 6, 8] x) => (float[2, 6, 8] y) {
        [twice] doubled = Add(gamma, gamma) [norm] normed, rstd = npu.NPURmsNorm(x, doubled)
        [cut] top = ortops.Slice <offsets = [0, 0, 0], size = [-1, 3, -1]> (normed)
        [join] y = PhonyConcat <concat_dim = [1], N = [2]> (top, top)
    }"""
    y = 2 * gamma * x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6)
    return _with_weights(parse(text, 17), gamma=gamma), x, np.tile(y[:, :3], (1, 2, 1))
