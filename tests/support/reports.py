"""For each command that reports, a chain of nodes with given names, in which one is the first bad one.

Each function writes its files into the working folder, and gives the command's arguments.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import ortops
from tests.support.integers import pack

SHAPE, SPOT = (1, 4, 6, 5), (0, 2, 3, 1)
X = np.linspace(1, 2, 120, dtype=np.float32).reshape(SHAPE)
LONG = [f"/model/encoder/layers.{n}/self_attention/output_projection/MatMul" for n in range(40)]
FAULT = 30
ODD = [
    "<img src=x onerror=document.title=1>",
    "</script></template><script>document.title=1</script>",
    "\"'><b>&amp;{{ 7 * 7 }}",
    "[bold red]a[/]:smile:",
    "two\nlines",
    "=1+1",
    "+1",
    "-1",
    "@SUM(1,1)",
    "\t=1",
    "\x1b[2Jwipe\x07\rback\u202e<i>",
    "卷积层" * 12,
]
"""Names that a browser, a terminal or a spreadsheet might act on."""
SHOWN = [name if name.isprintable() else name.encode("unicode_escape").decode() for name in ODD]


def _node(operator, name, place, *more, **attributes):
    return helper.make_node(operator, [f"t{place}", *more], [f"t{place + 1}"], name, **attributes)


def _save(path, nodes, first="t0", **arrays):
    graph = helper.make_graph(
        nodes,
        "chain",
        [helper.make_tensor_value_info(first, TensorProto.FLOAT, SHAPE)],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, SHAPE)],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path
    )
    np.savez("x.npz", t0=X)
    return path


def compare(names, fault):
    """From the fault on, the element at SPOT is 9 too large."""
    source = _save("m.onnx", [_node("Relu", name, n) for n, name in enumerate(names)])
    spoilt = X.copy()
    spoilt[SPOT] += 9
    ortops.dump(source, {"t0": X}, "golden")
    ortops.dump(source, {"t0": X}, "chip", stand_ins={f"t{fault + 1}": spoilt})
    return ["compare", "golden", "chip"]


def precision(names, fault):
    """The fault scales up beyond float16, and the last node scales down again."""
    scaling = {fault: "Mul", len(names) - 1: "Div"}
    nodes = [
        _node(scaling[n], name, n, "big") if n in scaling else _node("Abs", name, n)
        for n, name in enumerate(names)
    ]
    return ["precision", _save("m.onnx", nodes, big=np.float32(60000)), "-i", "x.npz"]


def layers(names, fault):
    """Each layer hands its input on. The quantiser of the fault clips at 1.27."""
    eye = np.eye(4).reshape(4, 4, 1, 1)
    exact = [_node("Conv", name, n, "w") for n, name in enumerate(names)]
    nodes, scales = [], {}
    for n, name in enumerate(names):
        scale = 100.0 if n == fault else 50.0
        scales[f"s{n}"] = pack(np.full(4, 1 / scale, np.float32))
        nodes += [
            helper.make_node("AscendQuant", [f"t{n}"], [f"q{n}"], scale=scale, offset=0.0),
            helper.make_node("Conv", [f"q{n}", "w"], [f"c{n}"], name),
            helper.make_node("AscendDequant", [f"c{n}", f"s{n}"], [f"t{n + 1}"]),
        ]
    _save("m.onnx", exact, w=eye.astype(np.float32))
    _save("int8.onnx", nodes, w=eye.astype(np.int8), **scales)
    return ["layers", "m.onnx", "int8.onnx", "-i", "x.npz"]


def check(names, fault):
    """Only ortops runs the other nodes, and nothing runs the fault."""
    operators = ["Unheard" if n == fault else "PhonyConcat" for n in range(len(names))]
    return ["check", _save("m.onnx", list(map(_node, operators, names, range(len(names)))))]


def check_cann(names, fault):
    """ATC has no plugin for the fault, and nothing can stand in for it."""
    operators = ["Unheard" if n == fault else "Relu" for n in range(len(names))]
    source = _save("m.onnx", list(map(_node, operators, names, range(len(names)))))
    return ["check", source, "--target", "cann"]


def fix(names, fault):
    return ["fix", check_cann(names, fault)[1], "-o", "mended.onnx"]


def shapes(names, fault):
    """Here the names are those of the values."""
    nodes = [
        helper.make_node("Relu", [x], [y]) for x, y in zip(["t0", *names], names, strict=False)
    ]
    return ["shapes", _save("m.onnx", nodes), "--input-shape", "t0:1,4,6,5"]


PAGED = (compare, precision, layers, check, check_cann)
