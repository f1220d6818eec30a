"""`compare` of a converted dump against one of ours."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ortops
from tests.support.command import ortops_command
from tests.support.deploy_network import FEEDS, network, tensors
from tests.support.integers import int8, pack
from tests.support.routes import parse
from tests.support.samples import normal


def device_layout(x):
    if x.ndim == 4:  # NC1HWC0
        block = 32 if x.dtype == np.int8 else 16
        x = np.pad(x, [(0, 0), (0, -x.shape[1] % block), (0, 0), (0, 0)])
        return np.stack(
            [np.moveaxis(x[:, c : c + block], 1, -1) for c in range(0, x.shape[1], block)], 1
        )
    x = np.pad(x, [(0, -size % 16) for size in x.shape])  # FRACTAL_NZ
    return np.array(
        [
            [x[r : r + 16, c : c + 16] for r in range(0, len(x), 16)]
            for c in range(0, x.shape[1], 16)
        ]
    )


def chip(folder, model, edit=lambda arrays: None):
    """A converted chip dump: float16, device layouts, and no tensor inside a fused node."""
    ortops.dump(model, FEEDS, folder / "exact")
    arrays = {
        key: x.astype(np.float16) if x.dtype == np.float32 else x
        for key, x in tensors(folder / "exact").items()
    }
    edit(arrays)
    deep = folder / "chip/20260101/0/model/1/0"
    deep.mkdir(parents=True)
    names = {"Conv_1": "partition0_rank1_new_sub_graph1_sgt_graph_0_Conv_1"}
    for task, ((node, index), x) in enumerate(arrays.items()):
        if node != "Sub_26":
            name = names.get(node, re.sub("[./]", "_", node))
            np.save(
                deep / f"Op.{name}.{task}.2.{1700000000 + task}.output.{index}.npy",
                device_layout(x),
            )
    np.save(deep / "TransData.trans_TransData_7.99.1700000099.output.0.npy", np.zeros(3))
    return folder / "chip"


def failing(comparison):
    return {row.node: bool(row.failures) for row in comparison.rows}


@pytest.fixture
def golden(tmp_path):
    ortops.dump(network(), FEEDS, tmp_path / "golden")
    return tmp_path / "golden"


@pytest.mark.parametrize("isolate", [False, True])
def test_float16_rounding_alone_passes(golden, tmp_path, isolate):
    found = ortops.compare(golden, chip(tmp_path, network()), model=network(), isolate=isolate)
    assert found.passed, found.verdict()
    assert len(found.rows) == 10
    assert ["Sub_26" in found.unmatched[0], "TransData" in found.unmatched[1]] == [True, True]


def overflow(arrays):
    arrays["Mul_28", 0][0, 3, 2, 1] = np.inf


def one_element(arrays):
    arrays["flat", 0][7, 11] += 0.5


@pytest.mark.parametrize(
    ("model", "edit", "node", "measure"),
    [
        (network(step=0.0025), None, "deq.0", "euclidean"),
        (network(epsilon=1e-6), None, "norm", "euclidean"),
        (network(), overflow, "Mul_28", "not_finite"),
        (network(), one_element, "flat", "outliers"),
    ],
)
def test_planted_faults_are_traced_to_their_node(golden, tmp_path, model, edit, node, measure):
    other = chip(tmp_path, model, *filter(None, [edit]))
    first = ortops.compare(golden, other).first_failure
    assert (first.node, measure in first.failures) == (node, True)
    isolated = ortops.compare(golden, other, model=network(), isolate=True)
    assert isolated.first_failure.node == node
    if edit is None:  # The fault is in the node, not in the file, so it reaches the later ones.
        assert {row.node for row in isolated.rows if row.failures} == {node}
        assert len({row.node for row in ortops.compare(golden, other).rows if row.failures}) > 1


def test_a_recorded_tensor_stands_in_for_random_numbers(golden, tmp_path):
    other = chip(tmp_path, network(seed=2))
    assert ortops.compare(golden, other).first_failure.node == "noise"
    for isolate in (False, True):
        assert ortops.compare(
            golden, other, model=network(), isolate=isolate, stand_ins=["noise"]
        ).passed
    recorded = {"noise": tensors(tmp_path / "exact")["noise", 0]}
    ortops.dump(network(), FEEDS, tmp_path / "again", stand_ins=recorded, nodes=["Add_3", "y"])
    again = ortops.compare(tmp_path / "again", tmp_path / "exact")
    assert [(row.node, row.metrics.max_error) for row in again.rows] == [
        ("Add_3", 0),
        ("Softmax_9", 0),
    ]


def test_isolating_uses_the_inputs_that_a_chip_dumped(golden, tmp_path):
    (tmp_path / "chip").mkdir()
    a = normal(1, 20, 6, 6)
    for side, x in (("input", a), ("output", a / 2)):
        np.save(tmp_path / f"chip/Mul.Mul_28.1.1700000000.{side}.0.npy", x)
    assert failing(ortops.compare(golden, tmp_path / "chip")) == {"Mul_28": True}
    isolated = ortops.compare(golden, tmp_path / "chip", model=network(), isolate=True)
    assert failing(isolated) == {"Sub_26": True, "Mul_28": False}  # That gives the input.


def test_matching_nothing_fails_and_says_why(golden, tmp_path):
    (tmp_path / "chip").mkdir()
    for name in (
        "Conv.Conv_12.1.170.output.0",
        "Mul.Mul_28.1.170.output.0",
        "Add.Add_3.1.170.output.0",
        "Add.Add_3.1.171.output.0",
    ):
        np.save(tmp_path / f"chip/{name}.npy", np.zeros((1, 6, 6, 20)))
    done = ortops_command("compare", golden, tmp_path / "chip")
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (
        1,
        "FAIL: no tensor could be compared",
    )
    for reason in (
        "Conv_12.*no such tensor",
        "Mul_28.*is no layout of",
        "Add_3.*another iteration",
    ):
        assert re.search(reason, done.stdout)


def test_the_commands(golden, tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", FEEDS["x"])
    command = ("dump", tmp_path / "m.onnx", "--input", f"x={tmp_path}/x.npy", "-o", tmp_path / "d")
    assert ortops_command(*command).stdout.startswith("wrote 11 tensors")
    assert "not an empty folder" in ortops_command(*command).stderr
    other = chip(tmp_path, network(step=0.0025))
    done = ortops_command("compare", tmp_path / "d", other, "--plot", tmp_path / "p.png")
    assert (done.exit_code, "first failing node is 'deq.0'" in done.stdout.splitlines()[-1]) == (
        1,
        True,
    )
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    loose = ("--euclidean", 1, "--rtol", 1, "--rmse", 9, "--divergence", 1, "--cosine", 0.5)
    assert json.loads(ortops_command("compare", golden, other, *loose, "--json").stdout)["passed"]
    with_model = ortops_command("compare", golden, other, *loose, "--model", tmp_path / "m.onnx")
    assert "'deq.0' (output 0): it is wrong for its own inputs, by 25%" in with_model.stdout
    assert ortops_command("compare", golden, other, "--isolate").exit_code == 2


CHAIN = parse(
    "g (float[n, c, h, w] x) => (y) { [Relu] a = Relu(x) [Relu_1] b = Neg(a) [Cast_1] y = Exp(b) }"
)
CUBE = normal(1, 16, 16, 16)


def against(tmp_path, files, nodes=(), x=CUBE, **keywords):
    ortops.dump(CHAIN, {"x": x}, tmp_path / "golden", nodes=nodes)
    (tmp_path / "chip").mkdir()
    for name, array in files.items():
        np.save(tmp_path / f"chip/Op.{name}.1.1700000000.output.0.npy", array)
    return ortops.compare(tmp_path / "golden", tmp_path / "chip", **keywords)


def test_a_layout_that_looks_like_a_reshape(tmp_path):
    assert failing(against(tmp_path, {"Relu": device_layout(CUBE.clip(0))})) == {"Relu": False}


@pytest.mark.parametrize("nodes", [["Relu"], ["Relu", "Cast_1"]])
def test_other_nodes_are_not_mistaken_for_the_dumped_ones(tmp_path, nodes):
    files = {"Relu": CUBE.clip(0), "Relu_1": -CUBE.clip(0), "trans_Cast_1": CUBE}
    found = against(tmp_path, files, nodes)
    assert (failing(found), found.missing_outputs) == ({"Relu": False}, ("y",))


@pytest.mark.parametrize("name", ["ReluRelu_1", "PartitionedCall_Relu_3", "Relu_Neg"])
def test_a_joined_name_is_listed_and_not_guessed_at(tmp_path, name):
    found = against(tmp_path, {name: -CUBE.clip(0)})
    assert (found.rows, name in found.unmatched[-1], "--om" in found.advice) == ([], True, True)


def test_isolating_reads_what_a_partial_reference_lacks(tmp_path):
    files = {"Relu": 2 * CUBE, "Relu_1": -2 * CUBE}
    found = against(tmp_path, files, ["Relu_1"], model=CHAIN, isolate=True)
    assert failing(found) == {"Relu_1": False}
    with pytest.raises(ortops.OrtOpsError, match="not the dumped one"):
        ortops.compare(tmp_path / "golden", tmp_path / "chip", model=network(), isolate=True)


def test_a_wrong_shape_fails(tmp_path):
    found = against(tmp_path, {"Relu": CUBE.clip(0), "Relu_1": -CUBE.clip(0)[:, :8]})
    assert (found.first_failure.node, found.first_failure.failures) == ("Relu_1", ("shape",))


def test_mask_values_hide_no_wrong_element(tmp_path):
    x = CUBE.copy()
    x[..., 0] = 10000
    wrong = x.clip(0)
    wrong[0, 1, 2, 3] += 20
    assert "outliers" in against(tmp_path, {"Relu": wrong}, x=x).first_failure.failures


def test_a_file_of_raw_records_is_listed(tmp_path):
    found = against(tmp_path, {"Relu": np.zeros(CUBE.shape, "V2")})
    assert (found.rows, "expected numbers" in found.unmatched[-1]) == ([], True)


def test_rounded_inputs_do_not_fail_an_accumulator(tmp_path):
    model = parse(
        """g (float[64, 64] x) => (y) {
        q = AscendQuant <scale = 30.0, offset = 0.0> (x) a = MatMul(q, w) y = AscendDequant(a, s) }"""
    )
    stored = {"w": int8(64, 32), "s": pack([1e-3] * 32)}
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in stored.items())
    for dtype in ("f4", "f2"):
        ortops.dump(model, {"x": normal(64, 64).astype(dtype).astype("f4")}, tmp_path / dtype)
    found = ortops.compare(tmp_path / "f4", tmp_path / "f2", model=model)
    assert found.cause_kind is None and found.rows[1].metrics.rmse > 1
    plain = ortops.compare(tmp_path / "f4", tmp_path / "f2")
    assert plain.verdict().endswith("without the model, only the plain measures apply")
    assert "rmse" in plain.first_failure.failures


def test_nothing_finite_is_no_perfect_match(tmp_path):
    row = against(tmp_path, {"Relu": CUBE * np.nan}).first_failure
    assert (row.failures, np.isnan(row.metrics.cosine)) == (("not_finite",), True)


@pytest.mark.parametrize("rtol", [np.nan, -1])
def test_a_tolerance_that_would_judge_nothing_is_refused(rtol):
    with pytest.raises(ortops.OrtOpsError, match="rtol"):
        ortops.Thresholds(rtol=rtol)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_mask_over_most_of_the_scores_hides_no_wrong_one(tmp_path, sign):
    model, mask = parse("g (float[64, 128] x) => (y) { [add] y = Add(x, m) }"), np.zeros(128, "f")
    mask[20:] = -10000
    model.graph.initializer.append(numpy_helper.from_array(mask, "m"))
    np.save(tmp_path / "y.npy", np.float16(mask + sign * (x := normal(64, 128))))
    assert ortops.compare(model, tmp_path, inputs={"x": x}).passed == (sign == 1)
