"""Whether an ONNX model is the source of a compiled one. The compiled side is written by hand."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from ortops.analysis.inspect.source import check_source
from ortops.chip.om.compiled import read_compiled
from tests.support.om_writer import Model, Node, Tensor, write_json, write_om
from tests.support.routes import parse

RNG = np.random.default_rng(0)
W, B = RNG.normal(size=(4, 3, 2, 2)), RNG.normal(size=4)
GAIN, SHIFT, MEAN, VARIANCE, FACTOR = RNG.uniform(0.5, 2, (5, 4))
SCALE = GAIN / np.sqrt(VARIANCE + 1e-5)
WEIGHTS = {"w": W, "b": B, "gain": GAIN, "shift": SHIFT, "mean": MEAN, "variance": VARIANCE}
WEIGHTS |= {"factor": FACTOR.reshape(4, 1, 1), "low": np.array(0.0), "high": np.array(6.0)}
CONV, RELU = "[conv] c = Conv(x, w, b)", "[relu] y = Relu(c)"
NORM = "[norm] y = BatchNormalization(c, gain, shift, mean, variance)"
SHAPE = (1, 4, 4, 4)


def fractal_z(filters):
    n, c, h, w = filters.shape
    laid = np.zeros((h * w, 1, 16, 16))
    for i, j, k, m in np.ndindex(n, c, h, w):
        laid[k * w + m, 0, i, j] = filters[i, j, k, m]
    return laid


def kernel(names, reads, *constants, shape=SHAPE, kind="Conv2D"):
    """The nodes of one kernel, which is called after the last of `names`."""
    nodes = []
    for place, array in enumerate(constants):
        layout, laid = ("FRACTAL_Z", fractal_z(array)) if array.ndim == 4 else ("ND", array)
        tensor = Tensor("float16", laid.shape, layout, array.shape)
        data = laid.astype(np.float16).tobytes()
        nodes.append(Node(f"dynamic_const_1_{names[-1]}{place}", "Const", [], [tensor], [], data))
    edges = [f"{name}:0" for name in (*reads, *(node.name for node in nodes))]
    result = Tensor("float16", shape, origin=(names[-1], 0))
    # As in real files, a fused Relu is recorded, but not a Clip or a folded BatchNormalization.
    merged = ["Relu"] if names[-1].lower().startswith("relu") else []
    return [*nodes, Node(names[-1], kind, edges, [result], names, merged_types=merged)]


def compiled(*kernels):
    nodes = [
        Node("x", "Data", [], [Tensor("float32", (1, 3, 5, 5))]),
        Node(
            "trans_Cast_0", "Cast", ["x:0"], [Tensor("float16", (1, 3, 5, 5), origin=("x", 0))], []
        ),
        *(node for each in kernels for node in each),
    ]
    return Model(nodes, {"y": f"{nodes[-1].name}:0"})


def first(names, *constants, **keywords):
    return kernel(names, ["trans_Cast_0"], *constants, **keywords)


FUSED = compiled(first(["conv", "relu"], W, B))
FOLDED = compiled(
    first(["conv", "norm"], W * SCALE[:, None, None, None], (B - MEAN) * SCALE + SHIFT)
)
APART = compiled(
    first(["conv"], W, B),
    kernel(["norm"], ["conv"], SHIFT / SCALE - MEAN, SCALE, kind="BNInferenceD"),
)
CLIPPED = compiled(first(["conv", "clip"], W, B, np.array(0.0), np.array(6.0)))
CLIP = "[clip] y = Clip(c, low, high)"


@pytest.fixture
def check(tmp_path):
    def run(chip, *nodes, head="(float[n,3,5,5] x) => (y)", write=write_om, **weights):
        model = parse(f"g {head} {{ {' '.join(nodes)} }}")
        stored = (from_array(np.float32(x), name) for name, x in (WEIGHTS | weights).items())
        model.graph.initializer.extend(stored)
        onnx.save(model, tmp_path / "m.onnx")
        return check_source(read_compiled(write(tmp_path / "m.om", chip)), tmp_path / "m.onnx")

    return run


def nudged(array, by=1.02):
    changed = array.copy()
    changed.flat[-1] *= by
    return changed


def test_the_source_is_confirmed_and_counted(check):
    found = check(FUSED, CONV, RELU)
    assert (found.answer, found.conflicts, found.doubts) == ("yes", [], [])
    assert (found.nodes, found.nodes_found) == (2, 2)
    assert (found.nodes_with_weights, found.nodes_with_equal_weights) == (1, 1)


def test_what_the_compiler_drops_is_not_missed(check):
    folded = "[id] v = Identity(w) [conv] c = Conv(x, v, b) [dead] d = Neg(c)"
    reshaped = "[size] s = Shape(c) [same] r = Reshape(c, s) [relu] y = Relu(r)"
    assert check(FUSED, folded, reshaped).answer == "yes"


def test_unnamed_nodes_are_counted_among_themselves(check):
    chip = compiled(first(["conv", "Relu_0"], W, B))
    assert check(chip, CONV, "y = Relu(c)").answer == "yes"


@pytest.mark.parametrize(
    ("chip", "last", "name"),
    [
        *((FUSED, RELU, name) for name in ("w", "b")),
        *((FOLDED, NORM, name) for name in ("w", "b", "gain", "shift", "mean", "variance")),
        *((APART, NORM, name) for name in ("gain", "shift", "mean", "variance")),
        (CLIPPED, CLIP, "high"),
    ],
)
def test_one_changed_value_is_a_difference(check, chip, last, name):
    assert check(chip, CONV, last).answer == "yes"
    found = check(chip, CONV, last, **{name: nudged(WEIGHTS[name], 1.2)})
    assert found.answer == "no"
    assert "values differ" in found.conflicts[0]


def test_a_difference_gives_both_values(check):
    found = check(FUSED, CONV, RELU, b=[B[0], 7, *B[2:]])
    assert found.conflicts == [
        "weight 'b' of node 'conv': 1 of 4 values differ, "
        f"the first being 7 here and {float(np.float16(B[1])):.6g} compiled"
    ]


def test_a_change_in_a_large_weight_is_not_taken_for_a_shuffle(check):
    dense = np.linspace(1, 2, 4096).reshape(16, 16, 4, 4)
    changed = dense.copy()
    changed[0, 0, 0, 0] = 1.5
    assert check(compiled(first(["conv", "relu"], dense, B)), CONV, RELU, w=changed).answer == "no"


def test_a_grouped_transposed_convolution_folds_along_its_outputs(check):
    filters, scaled = RNG.normal(size=(6, 2, 1, 1)), np.empty((6, 2, 1, 1))
    for channel, output in np.ndindex(6, 2):
        scaled[channel, output] = filters[channel, output] * SCALE[channel // 3 * 2 + output]
    chip = compiled(first(["conv", "norm"], scaled, SHIFT - MEAN * SCALE, shape=(1, 4, 5, 5)))
    conv = "[conv] c = ConvTranspose<group = 2>(x, w)"
    found = check(chip, conv, NORM, w=filters)
    assert (found.nodes_with_equal_weights, found.conflicts) == (2, [])


@pytest.mark.parametrize("stored", [65504.0, np.inf])
def test_a_weight_beyond_float16_may_be_saturated_or_infinite(check, stored):
    chip = compiled(first(["conv", "clip"], W, B, np.array(0.0), np.array(stored)))
    assert check(chip, CONV, CLIP, high=3e38).answer == "yes"


def test_other_ends_or_another_framework_are_differences(check):
    renamed = check(FUSED, "[conv] c = Conv(z, w, b)", RELU, head="(float[1,3,5,5] z) => (y)")
    assert renamed.conflicts == ["the compiled model has an input 'x' that is not here"]
    renamed = check(FUSED, CONV, "[relu] z = Relu(c)", head="(float[1,3,5,5] x) => (z)")
    assert renamed.conflicts == ["the compiled model has an output 'y' that is not here"]
    caffe = replace(FUSED, attributes={"framework_type": "Caffe"})
    assert check(caffe, CONV, RELU).conflicts == ["the compiled model comes from Caffe"]


def test_another_export_of_the_same_weights_is_not_the_source(check):
    found = check(FUSED, "[Conv_0] c = Conv(x, w, b) [Relu_1] y = Relu(c)")
    assert (found.answer, found.conflicts) == ("no", ["most nodes have other names"])


SCALED = W * FACTOR[:, None, None, None], B * FACTOR
MUL = "[mul] y = Mul(c, factor)"
TWO = compiled(
    first(["conv"], W, B),
    kernel(["relu"], ["conv"], kind="Relu"),
    kernel(["neg"], ["relu"], kind="Neg"),
    kernel(["add"], ["neg", "relu"], kind="Add"),
)
BRANCHES = "[relu] r = Relu(c) [neg] n = Neg({}) [add] y = Add(n, r)"
DOUBTS = {
    "an added node": (
        FUSED,
        f"{CONV} [relu] r = Relu(c) [neg] y = Neg(r)",
        {},
        "'neg' is not named",
    ),
    "a removed node": (
        FUSED,
        "[conv] y = Conv(x, w, b)",
        {},
        "a node 'relu' that does not run here",
    ),
    "a removed bias": (FUSED, f"[conv] c = Conv(x, w) {RELU}", {}, "a constant of 4 values"),
    "a bound of 0 raised to the other": (
        CLIPPED,
        CONV + CLIP,
        {"low": 6},
        "a constant of 1 values",
    ),
    "a bound of 0 left out": (
        CLIPPED,
        CONV + CLIP.replace("low", '""'),
        {},
        "a constant of 1 values",
    ),
    "a bound equal to the other": (CLIPPED, CONV + CLIP, {"high": 0}, "a constant of 1 values"),
    "other strides": (
        FUSED,
        f"[conv] c = Conv<strides = [2, 2]>(x, w, b) {RELU}",
        {},
        "[1, 4, 2, 2] here and [1, 4, 4, 4] compiled",
    ),
    "other wiring": (TWO, CONV + BRANCHES.format("c"), {}, "'neg' follows 'relu'"),
    "a bypassed node": (
        FUSED,
        "[conv] y = Conv(x, w, b) [relu] r = Relu(y)",
        {},
        "'relu' that does not run here",
    ),
    "a removed activation": (FUSED, CONV + "[relu] y = Identity(c)", {}, "has Relu, which no node"),
    "another input size": (
        FUSED,
        CONV + RELU,
        {"head": "(float[2,3,5,5] x) => (y)"},
        "input 'x' is [2,3,5,5] here and [1, 3, 5, 5] compiled",
    ),
    "a further output": (
        FUSED,
        CONV + RELU,
        {"head": "(float[1,3,5,5] x) => (y, c)"},
        "output 'c'",
    ),
    "no weights": (FUSED, CONV + RELU, {"write": write_json}, "no weights in this file"),
    "a step of float16": (FUSED, CONV + RELU, {"b": nudged(B, 1.001)}, "no more than rounding"),
    "flipped filters": (FUSED, CONV + RELU, {"w": W[:, :, ::-1]}, "may have rewritten"),
    "a folded Mul": (
        compiled(first(["conv", "mul"], *SCALED)),
        CONV + MUL,
        {},
        "may have rewritten",
    ),
    "a lost Mul": (compiled(first(["conv"], *SCALED)), CONV + MUL, {}, "may have rewritten"),
}


@pytest.mark.parametrize("case", DOUBTS)
def test_what_the_compiler_may_have_done_is_neither_yes_nor_no(check, case):
    chip, nodes, keywords, doubt = DOUBTS[case]
    found = check(chip, nodes, **keywords)
    assert found.answer == "unsure"
    assert doubt in "\n".join(found.doubts)


@pytest.mark.parametrize(
    ("chip", "nodes", "answer", "cause"),
    [
        (
            FUSED,
            CONV + RELU.replace("= Relu", "= Sigmoid"),
            "no",
            "'relu' is Sigmoid here and Relu",
        ),
        (
            TWO,
            CONV + BRANCHES.format("r").replace("Neg(", "Exp("),
            "no",
            "'neg' is Exp here and Neg",
        ),
        (TWO, CONV + BRANCHES.format("r").replace("Add(", "Sub("), "unsure", "is Sub here and Add"),
        (
            CLIPPED,
            CONV + CLIP.replace("= Clip", "= Max"),
            "unsure",
            "Max here and of no recorded type",
        ),
    ],
)
def test_another_operator_under_the_same_name_is_not_confirmed(check, chip, nodes, answer, cause):
    found = check(chip, nodes)
    assert found.answer == answer
    assert cause in "".join(found.conflicts + found.doubts)


def test_the_same_wiring_is_confirmed(check):
    assert check(TWO, CONV, BRANCHES.format("r")).answer == "yes"


def test_the_copies_of_a_node_for_several_batch_sizes_are_that_node(check):
    gears = [[f"{name}_ascend_mbatch_batch_{at}" for name in ("conv", "relu")] for at in (0, 1)]
    chip = compiled(*(first(names, W, B) for names in gears))
    assert check(chip, CONV, RELU).answer == "yes"
    assert check(chip, CONV, RELU, w=nudged(W)).answer == "no"
