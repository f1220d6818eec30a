"""A model that `check` passes opens, and one in which it finds an error does not."""

import ml_dtypes
import numpy as np
import pytest

import ortops
from tests.support.routes import BACKENDS, ROUTES, open_session, parse, run_session

pytestmark = pytest.mark.filterwarnings("ignore:raised the opset")

PADS = "value = int64[4] {0, 0, 1, 1}"
PRODUCT = "int8[2, 3] a, int8[3, n] b, float[{}] scale, int32[4] bias"
SCALED = 'y = QuantBatchMatMul <dtype = 0> (a, b, scale, "", bias)'


def branching(then="z = Neg(x)", attributes="", results="y"):
    branches = f"then_branch = a () => (z) {{ {then} }}, else_branch = b () => (z) {{ z = Abs(x) }}"
    return f"{results} = If <{branches}{attributes}> (c)"


def looping(inputs="i, go, s", step="t = Neg(s)", trips="n"):
    body = f"b ({inputs}) => (on, t) {{ on = Identity(go) {step} }}"
    return f'y = Loop <body = {body}> ({trips}, "", x)'


IF, LOOP = "bool c, float[2] x", "int64 n, float[2] x"
REFUSED = {
    "an If with a stray attribute": (IF, branching(attributes=", stray = 1"), "stray"),
    "an If on a float": ("float c, float[2] x", branching(), "tensor(float)"),
    "an If with more results than its branches": (IF, branching(results="y, w"), "If"),
    "a stray attribute in a branch": (IF, branching("z = Neg <stray = 1> (x)"), "stray"),
    "a wrong type in a branch": (IF, branching("z = Add(x, c)"), "Add"),
    "a Loop that counts in floats": (LOOP, looping(trips="x"), "tensor(float)"),
    "a body with an input too many": (LOOP, looping("i, go, s, float more"), "Loop"),
    "a body that declares a false type": (LOOP, looping("float i, go, s"), "Loop"),
    "a body that changes a type": (LOOP, looping(step="t = Cast <to = 7> (s)"), "Loop"),
    "a Constant with two outputs": ("", "y, z = Constant <value_int = 1> ()", "Constant"),
    "wrong pads in a Constant with a stray attribute": (
        "float[2] x",
        f"p = Constant <{PADS}, stray = 1> () y = Pad(x, p)",
        "Pads has incorrect",
    ),
    "the open shape of a type without kernels": (
        "float4e2m1[n] x",
        "y = RandomUniformLike(x)",
        "open shape",
    ),
    "two numbers for one open extent": (
        PRODUCT.format(6),
        SCALED,
        "axis 0 of bias is 4, expected 6",
    ),
}
TAKEN = {
    "an If": (IF, branching()),
    "an If with an unnamed last result": (IF, branching(results='y, ""')),
    "a Constant with an unnamed last result": ("", 'y, "" = Constant <value_int = 1> ()'),
    "a Loop whose body declares no types": (LOOP, looping()),
    "a Constant with a stray attribute": (
        "float[2, 2] x",
        f"p = Constant <{PADS}, stray = 1> () y = Pad(x, p)",
    ),
    "the fixed shape of a type without kernels": ("float4e2m1[2] x", "y = RandomUniformLike(x)"),
    "one number for an open extent": (PRODUCT.format(4), SCALED),
}


def errors(model):
    return [str(each) for each in ortops.check(model) if each.severity == "error"]


@pytest.mark.parametrize(("inputs", "body", "says"), REFUSED.values(), ids=REFUSED)
def test_what_does_not_open_is_an_error(inputs, body, says):
    model = parse(f"g ({inputs}) => (y) {{ {body} }}", 23)
    assert says in "".join(errors(model))
    with pytest.raises(ortops.OrtOpsError):
        open_session("auto", model)


@pytest.mark.parametrize(("inputs", "body"), TAKEN.values(), ids=TAKEN)
def test_what_opens_is_none(inputs, body):
    model = parse(f"g ({inputs}) => (y) {{ {body} }}", 23)
    assert errors(model) == []
    for backend in BACKENDS:
        open_session(backend, model)


@pytest.mark.parametrize(
    "data", [{"raw_data": bytes(4)}, {"float_data": [1] * 5}, {"int64_data": [1] * 2000}]
)
def test_weights_that_are_too_large_for_inference_to_read(data):
    model = parse("g (float[2000] x) => (y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=1, dims=[2000], **data)
    assert "the data of tensor 'w' is damaged" in errors(model)[0]
    with pytest.raises(ortops.OrtOpsError):
        open_session("auto", model)


def test_a_graph_without_outputs():
    assert "no outputs" in errors(parse("g (float[2] x) => () { y = npu.NPUMish(x) }"))[0]


@pytest.mark.parametrize("route", ROUTES)
def test_the_open_shape_of_float8_at_an_opset_whose_shape_kernel_lacks_it(route):
    model = parse("g (float8e5m2[n] x) => (y) { y = ortops.Slice <offsets = [1], size = [3]> (x) }")
    x = np.array([1, np.nan, -np.inf, -0.0], ml_dtypes.float8_e5m2)
    (y,) = run_session(open_session(route, model), {"x": x})
    assert str(y.tolist()) == "[nan, -inf, -0.0]"
