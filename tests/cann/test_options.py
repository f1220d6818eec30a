"""ATC's options for shapes, as the guide to ATC describes them."""

import re
import warnings

import pytest

import ortops
from tests.support.atc import assert_mended, found, model
from tests.support.atc_cases import branching, ints
from tests.support.findings import assert_findings

OPEN = model("float[n, 3, h, w] x, float[n, 4] t", "y = Relu(x) z = Relu(t)", outputs="y, z")
BATCH, IMAGE = "x:-1,3,8,8;t:-1,4", "x:1,3,-1,-1;t:1,4"
MANY = ",".join(map(str, range(1, 102)))


@pytest.mark.parametrize(
    "options",
    [
        {"input_shape": "x:1,3,8,8;t:1,4"},
        {"input_shape": " x : 1, 3, 8, 8 ; t:1,4; "},
        {"input_shape": {"x": [1, 3, (8, 16), None], "t": [1, 4]}},
        {"input_shape": "x:1,5,8,8;t:2,7"},
        {"input_shape": "x:1~8,3,-1,-1;t:[1~8,4]"},
        {"input_shape": BATCH, "dynamic_batch_size": "1,2,4", "soc": "ascend310b1"},
        {"input_shape": BATCH, "dynamic_batch_size": MANY, "soc": "Ascend950"},
        {"input_shape": IMAGE, "dynamic_image_size": "8,8;16,12"},
        {"input_shape": "x:-1,3,-1,8;t:-1,4", "dynamic_dims": "1,8,1;2,16,2"},
    ],
)
def test_good_options(options):
    assert ortops.check(OPEN, "cann", **options) == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"input_shape": "x:1,3,8,8"}, "'t' has the open shape.*E10001"),
        ({"input_shape": "X:1,3,8,8;t:1,4"}, "E10016.*did you mean x"),
        ({"input_shape": "x:1,3,8;t:1,4"}, "3 axes, but it has 4"),
        ({"input_shape": "x:0,3,8,8;t:1,4"}, "'x' 0, expected a positive"),
        ({"input_shape": "x:8~1,3,8,8;t:1,4"}, "8~1, expected"),
        ({"input_shape": "x=1,3,8,8"}, "names no input"),
        ({"input_format": "CHW"}, "'CHW', expected one of NCHW"),
        ({"input_shape": {"x": 5}}, "expected ATC's text"),
        ({"input_shape": BATCH, "soc": "Ascend310B4"}, "Ascend310B4 takes no ranges"),
        ({"dynamic_batch_size": "1,2"}, "needs a -1"),
        ({"input_shape": "x:1~2,3,8,8;t:-1,4", "dynamic_batch_size": "1,2"}, "no range"),
        ({"input_shape": BATCH, "dynamic_batch_size": "1,2", "dynamic_dims": "1,1;2,2"}, "exclude each other"),
        ({"input_shape": BATCH, "dynamic_batch_size": "4"}, "2 to 100 gears, but lists 1"),
        ({"input_shape": BATCH, "dynamic_batch_size": MANY}, "but lists 101"),
        ({"input_shape": BATCH, "dynamic_batch_size": "1;2"}, "semicolon"),
        ({"input_shape": BATCH, "dynamic_batch_size": "0,two"}, "positive whole numbers"),
        ({"input_shape": IMAGE, "dynamic_batch_size": "1,2"}, "axis 2 of 'x' is -1"),
        ({"input_shape": BATCH, "dynamic_image_size": "8,8;9,9"}, "axes 2 and 3 of four"),
        ({"input_shape": IMAGE, "dynamic_image_size": "8,8;9"}, "a height and a width"),
        ({"input_shape": IMAGE, "dynamic_image_size": "8,8;9,9", "input_format": "ND"}, "needs the format NCHW"),
        ({"input_format": "NHWC"}, "E10001.*--dynamic_dims"),
        ({"input_shape": IMAGE, "dynamic_dims": "8,8;9,9,9"}, "3 numbers, expected 2"),
        ({"input_shape": IMAGE, "dynamic_dims": "8,8;9,9", "input_format": "NCHW"}, "input_format=ND"),
    ],
)  # fmt: skip
def test_bad_options(options, cause):
    errors = [each for each in ortops.check(OPEN, "cann", **options) if each.severity == "error"]
    assert re.search(cause, errors[0].message)
    if errors[0].rule == "shape-options":
        with pytest.raises(ortops.OrtOpsError, match=cause):
            ortops.fix(OPEN, **options)


def test_open_inputs_are_a_warning_until_an_option_leaves_one_out():
    assert_findings(ortops.check(OPEN, "cann"), "warning.*'x'.*--input_shape", "warning.*'t'")
    assert found(OPEN, soc="Ascend310B1") == [("open-input", "error")] * 2


def test_a_name_ends_at_the_last_colon_and_a_scalar_must_be_listed_with_gears():
    source = model('float[n] "x:0", float s', 'y = Add("x:0", s)')
    (refusal,) = ortops.check(source, "cann", input_shape="x:0:-1;s:", dynamic_batch_size="1,2")[:1]
    assert "takes no scalar input such as 's' (E10012)" in refusal.message
    gears = {"dynamic_dims": "1;2"}
    assert ortops.check(source, "cann", input_shape="x:0:-1;s:", **gears) == []
    findings = ortops.check(source, "cann", input_shape="x:0:-1", **gears)
    assert "must list the scalar input too, as 's:'" in findings[0].message


def test_each_size_is_held_against_the_model():
    source = model("float[n, 4] x", "y = Reshape(x, s)", "int64[2] s = {-1, 8}")
    assert found(source, input_shape="x:-1,4", dynamic_batch_size="2,4") == []
    findings = ortops.check(source, "cann", input_shape="x:-1,4", dynamic_batch_size="2,3,4")
    assert_findings(findings, "error.*Reshape.*at x:3,4")
    assert_findings(ortops.check(source, "cann", input_shape="x:3,4"), "error.*Reshape")
    assert_findings(ortops.check(source, "cann", input_shape="x:2~7,4"), "warning.*at x:7,4")


@pytest.mark.parametrize(
    ("nodes", "culprit"),
    [
        ("i = NonZero(x) y = Transpose <perm = [1, 0]> (i)", "NonZero"),
        ("k = Cast <to = 7> (v) y = Slice(x, zero, k)", "Slice"),
        ("k = Cast <to = 7> (v) y, i = TopK(x, k)", "TopK"),
        ("s = Shape(x) c = ConstantOfShape <value = float[1] {1}> (s) y = NonZero(c)", None),
        (
            "s = Shape(x) f = Cast <to = 1> (s) r = Sqrt(f) k = Cast <to = 7> (r) y = ConstantOfShape(k)",
            None,
        ),
    ],
)
def test_gears_allow_no_shape_that_depends_on_data(nodes, culprit):
    source = model("float[n, 4] x, float[1] v", nodes, "int64[1] zero = {0}")
    assert found(source, input_shape="x:-1,4") == []
    findings = ortops.check(source, "cann", input_shape="x:-1,4", dynamic_batch_size="1,2")
    assert [(f.rule, f.operator) for f in findings] == [("data-dependent-shape", culprit)] * bool(
        culprit
    )


def test_a_gear_decides_what_open_sizes_leave_undecided():
    source = model(
        "float[1, 1, n] x",
        'y = MaxPool <kernel_shape = [3], strides = [2], auto_pad = "SAME_LOWER"> (x)',
    )
    findings = ortops.check(source, "cann", input_shape="x:1,1,-1", dynamic_dims="5;6")
    assert_findings(findings, "error.*at x:1,1,6, SAME_LOWER.*fix` mends it")


def test_fixed_sizes_become_the_models_and_let_more_be_mended():
    source = model("float[1, 1, h, w] x", 'y = Resize(x, "", "", s)', "int64[4] s = {1, 1, 4, 4}")
    mended = ortops.fix(source, input_shape="x:1,1,6,8")
    assert [dim.dim_value for dim in mended.graph.input[0].type.tensor_type.shape.dim] == [
        1,
        1,
        6,
        8,
    ]
    assert ortops.check(mended, "cann") == []


def test_a_fixed_size_may_be_overridden():
    source = model(
        "float[1, 3] x", "h = Transpose(x) y = Relu(h)", "float[3, 1] h", outputs="float[3, 1] y"
    )
    mended = ortops.fix(source, input_shape="x:4,3")
    assert [dim.dim_value for dim in mended.graph.output[0].type.tensor_type.shape.dim] == [3, 4]
    assert_mended(mended)


def test_a_branch_that_does_not_fit_the_fixed_sizes_does_not_stop_the_comparison():
    """PyTorch writes this for `squeeze` on an open axis."""
    test = "s = Shape(w) n = Gather(s, zero) c = Equal(n, one) "
    nodes = test + branching("y", "y1 = Squeeze(w, zero)")
    source = model("float[n, 3] w", nodes, f"{ints('zero', 0)}, {ints('one', 1)}")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mended = ortops.fix(source, input_shape="w:2,3")
    assert [node.op_type for node in mended.graph.node] == ["Neg"]


@pytest.mark.parametrize("keywords", [{"soc": "Ascend310P9000"}, {"soc": "A100"}])
def test_an_unknown_chip_is_refused(keywords):
    with pytest.raises(ortops.OrtOpsError, match="such as Ascend310"):
        ortops.check(OPEN, "cann", **keywords)


def test_the_options_are_not_for_onnx_runtime():
    with pytest.raises(ortops.OrtOpsError, match="target cann"):
        ortops.check(OPEN, input_shape="x:1,3,8,8")


@pytest.mark.parametrize(("count", "is_refused"), [(32, False), (33, True)])
def test_a_program_chooses_a_gear_by_at_most_128_axes(count, is_refused):
    inputs = ", ".join(f"float[1, 2, past, 4] x{at}" for at in range(count))
    source = model(inputs, f"y = Sum({', '.join(f'x{at}' for at in range(count))})", opset=17)
    messages = [each.message for each in ortops.check(source, "cann", dims={"past": [3, 7, 9]})]
    assert any("by at most 128" in each for each in messages) == is_refused


def test_what_needs_one_size_does_not_ask_gears_for_their_sizes():
    source = model(
        "float[1, 3, h, w] x",
        'y = Resize <mode = "linear", antialias = 1> (x, "", "", s)',
        "int64[4] s = {1, 3, 3, 3}",
        opset=18,
    )
    found = ortops.check(source, "cann", input_shape="x:1,3,-1,-1", dynamic_image_size="8,8;16,12")
    assert {each.advice for each in found if each.rule == "resize-filter"} == {
        "`ortops fix` cannot mend it: it needs one size; make a model for each gear"
    }
