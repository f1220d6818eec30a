import itertools
import math

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import ortops
from tests.support.routes import ROUTES, assert_same, lower_quietly, run, stock
from tests.support.samples import FLOATS, INTEGERS, Invalid, Sample, constant, counting


def positions(image, block, strides=None, dilations=None, pads=None):
    rank = len(image)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads or [0] * 2 * rank
    return [
        (image[i] + pads[i] + pads[rank + i] - dilations[i] * (block[i] - 1) - 1) // strides[i] + 1
        for i in range(rank)
    ]


def loop(x, image, block, strides=None, dilations=None, pads=None):
    """The definition, one entry at a time."""
    rank, taps = len(image), math.prod(block)
    grid = positions(image, block, strides, dilations, pads)
    wide = x.astype(x.dtype if x.dtype.kind in "iu" else np.float64)
    y = np.zeros((len(x), x.shape[1] // taps, *image), wide.dtype)
    for (t, tap), (p, at) in itertools.product(
        enumerate(np.ndindex(*block)), enumerate(np.ndindex(*grid))
    ):
        pixel = np.multiply(at, strides or 1) + np.multiply(tap, dilations or 1)
        pixel -= (pads or [0] * rank)[:rank]
        if (pixel >= 0).all() and (pixel < image).all():
            y[:, :, *pixel] += wide[:, t::taps, p]
    return y.astype(x.dtype)


def sample(
    name, image, block, planes=(2, 2), fed=False, dtypes=(np.float32,), graph="", **attributes
):
    length = math.prod(positions(image, block, **attributes))
    x = counting(planes[0], planes[1] * math.prod(block), length) % 23
    shapes = [np.array(each) if fed else constant(each) for each in (image, block)]
    return Sample(
        name,
        "Col2Im",
        [x, *shapes],
        attributes,
        dtypes=dtypes,
        graph=graph,
        expected=lambda x, *_: [loop(x, image, block, **attributes)],
    )


NUMBERS = (*FLOATS, *INTEGERS)
X, EXAMPLE = counting(1, 4, 6, start=1), np.float32([[[[16, 46, 30], [20, 54, 34]]]])
IMAGE, BLOCK = constant([2, 3]), constant([2, 2])
CANN = {"pads": [1, 0], "strides": [1, 1], "dilations": [1, 1]}
LOWER = {"padding": [1, 0], "stride": [1, 1], "dilation": [1, 1], "kernel_size": [2, 2]}
SIZE = constant([2, 3], np.int32)

SAMPLES = [
    sample(
        "2-D", [5, 6], [3, 2], strides=[2, 1], pads=[1, 0, 2, 1], dtypes=NUMBERS, graph="Col2Im"
    ),
    sample(
        "fed shapes",
        [5, 7],
        [2, 3],
        fed=True,
        strides=[2, 2],
        dilations=[2, 1],
        graph="Col2Im_fed_shapes",
    ),
    sample("1-D, where two pads are ONNX's", [7], [3], pads=[2, 0]),
    sample("3-D dilated", [4, 5, 4], [2, 2, 2], dilations=[2, 3, 1], strides=[1, 1, 2]),
    sample("4-D", [3, 2, 3, 2], [2, 1, 2, 2], planes=(1, 1), fed=True),
    sample("patches", [6, 8], [3, 2], strides=[3, 2], graph="Col2Im_patches"),
    sample(
        "many channels",
        [4, 5],
        [2, 3],
        planes=(2, 16),
        pads=[1, 0, 0, 2],
        dtypes=(np.float32, np.int32),
    ),
    sample(
        "many channels, 3-D, fed", [3, 4, 3], [2, 2, 1], planes=(1, 16), strides=[1, 2, 2], fed=True
    ),
    sample("many channels, no batch", [4, 4], [2, 2], planes=(0, 16), strides=[2, 2]),
    sample("gaps", [7, 9], [2, 2], strides=[3, 4]),
    sample("one block", [3, 4], [3, 4]),
    sample("no batch", [4, 4], [2, 2], planes=(0, 3)),
    sample("no channels", [4, 4], [2, 2], planes=(2, 0)),
    sample("no patches", [4, 4], [2, 2], planes=(0, 3), strides=[2, 2], fed=True),
    Sample(
        "1-D dilated",
        "Col2Im",
        [counting(1, 4, 1, start=1), constant([3]), constant([2])],
        {"dilations": [2]},
        expected=[np.float32([[[1, 0, 2], [3, 0, 4]]])],
    ),
    Sample("two pads", "Col2Im", [X, IMAGE, BLOCK], CANN, expected=[EXAMPLE]),
    Sample(
        "int32 shapes", "Col2Im", [X, np.int32([2, 3]), np.int32([2, 2])], CANN, expected=[EXAMPLE]
    ),
    Sample(
        "unbatched", "Col2Im", [X[0], IMAGE, BLOCK], {"pads": [1, 0, 1, 0]}, expected=[EXAMPLE[0]]
    ),
    Sample("example", "Col2im", [X[None], SIZE], LOWER, expected=[EXAMPLE], dtypes=FLOATS),
]


def invalid(name, inputs, says, **changes):
    return Invalid(name, "Col2Im", inputs, CANN | changes, says=says)


INVALID = [
    invalid("length", [counting(1, 4, 5), IMAGE, BLOCK], "positions.* is 5, expected 6"),
    invalid("length, fed", [X, np.array([3, 3]), BLOCK], "positions.* is 6, expected 8"),
    invalid("rows", [counting(1, 6, 6), IMAGE, BLOCK], "6 rows, expected a multiple of the 4 taps"),
    invalid("rank", [X[None], IMAGE, BLOCK], "rank 4, expected 2 or 3"),
    invalid("zero block, fed", [X, IMAGE, np.array([0, 2])], "block extent on image axis 0 is 0"),
    invalid("negative image, fed", [X, np.array([2, -3]), BLOCK], "image extent .* is -3"),
    invalid(
        "block too large", [X, IMAGE, np.array([1, 4])], "spans 4, but the padded image only 3"
    ),
    invalid(
        "huge image", [X, constant([2**20, 2**20]), BLOCK], "the limit is", strides=[2**19] * 2
    ),
    invalid("stride", [X, IMAGE, BLOCK], "stride on image axis 1 is 0", strides=[1, 0]),
    invalid("pad", [X, IMAGE, BLOCK], "pad on image axis 0 is -1", pads=[-1, 0]),
    invalid("three pads", [X, IMAGE, BLOCK], "expected 4 or 2 entries", pads=[1, 0, 1]),
    invalid("block rank", [X, IMAGE, constant([4])], "length of block_shape is 1, expected 2"),
    invalid("bool", [X > 3, IMAGE, BLOCK], "x has type bool"),
    Invalid("taps", "Col2im", [counting(1, 2, 2, 6), SIZE], LOWER, says="taps.* is 2, expected 4"),
    Invalid("one stride", "Col2im", [X[None], SIZE], LOWER | {"stride": [1]}, says="2 entries"),
]


def test_the_standards_own_cases():
    # `collect_testcases` would build those of all operators, which takes ten seconds.
    from onnx.backend.test.case.node import _NodeTestCases, col2im  # noqa: F401

    onnx_cases = [case for case in _NodeTestCases if case.name.startswith("test_col2im")]
    assert len(onnx_cases) >= 5
    for case, route in itertools.product(onnx_cases, ROUTES):
        inputs, outputs = case.data_sets[0]
        feeds = {end.name: x for end, x in zip(case.model.graph.input, inputs, strict=True)}
        assert_same(run(route, case.model, feeds), outputs)


@pytest.mark.parametrize("seed", range(80))
def test_random_geometries_against_the_reference_evaluator(seed, routes):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 4))
    block, strides, dilations = (rng.integers(1, 5 if rank < 3 else 4, rank) for _ in range(3))
    pads = rng.integers(0, 4, 2 * rank) * (seed % 3 > 0)
    if seed % 4 == 0:
        strides, dilations = block, np.ones(rank, int)
    span = dilations * (block - 1) + 1 - pads[:rank] - pads[rank:]
    image = np.maximum(span, 1) + rng.integers(0, 7, rank)
    settings = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    case = sample(
        f"seed {seed}",
        image.tolist(),
        block.tolist(),
        (2, (1, 3, 16)[seed % 3 if rank < 3 else 0]),
        seed % 5 == 0,
        **settings,
    )
    expected = ReferenceEvaluator(case.model()).run(None, case.feeds())
    for route in routes(case):
        model = case.model(shapes=("static", "symbolic")[seed % 2])
        assert_same(run(route, model, case.feeds()), expected)


@pytest.mark.parametrize("route", ROUTES)
def test_an_infinite_entry_spoils_one_pixel(route):
    case = sample("", [6, 6], [3, 3], pads=[1, 1, 1, 1])
    case.inputs[0][0, 0, 0] = case.inputs[0][0, 4, 14] = np.inf
    (y,) = run(route, case.model(), case.feeds())
    assert np.argwhere(~np.isfinite(y)).tolist() == [[0, 0, 2, 2]]
    assert_same([y], case.outputs())


@pytest.mark.parametrize("route", ROUTES)
def test_large_integers_are_summed_exactly_and_wrap(route):
    for dtype, big in ((np.int64, 2**61 + 1), (np.uint64, 2**63 + 1), (np.int32, 2**30 + 1)):
        x = np.full((1, 3, 4), big, dtype)
        case = Sample("", "Col2Im", [x, constant([6]), constant([3])], expected=[loop(x, [6], [3])])
        assert_same(run(route, case.model(), case.feeds()), case.outputs())


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("dtype", "big"), [(np.float16, 2048), (ml_dtypes.bfloat16, 256)])
def test_halves_are_rounded_once(route, dtype, big):
    x = np.ones((1, 9, 9), dtype)
    x[0, 0, 8] = big  # Each 1 added to this would be rounded away.
    case = Sample("", "Col2Im", [x, constant([5, 5]), constant([3, 3])], expected=[x])
    assert run(route, case.model(), case.feeds())[0][0, 0, 2, 2] == big + 8


def test_the_decomposition_is_right_on_many_threads():
    case = sample("", [56, 56], [3, 3], planes=(4, 32), pads=[1, 1, 1, 1])
    session, expected = stock(ortops.lower(case.model()), threads=8), case.outputs()
    for _ in range(5):
        assert_same(session.run(None, case.feeds()), expected)


def test_the_decomposition_holds_no_col2im_and_keeps_the_opset():
    for case in SAMPLES:
        lowered = ortops.lower(case.model(11))
        assert lowered.opset_import[0].version == 11
        assert not {"Col2Im", "Col2im"} & {node.op_type for node in lowered.graph.node}


def test_the_node_count_does_not_grow_with_the_geometry():
    def count(image, block, stride, batch):
        length = math.prod(positions([image] * 2, [block] * 2, [stride] * 2))
        x = np.broadcast_to(np.float32(0), (batch, 3 * block**2, length))
        inputs = [x, constant([image] * 2), constant([block] * 2)]
        case = Sample("", "Col2Im", inputs, {"strides": [stride] * 2}, expected=[x])
        return len(ortops.lower(case.model()).graph.node)

    assert count(1024, 128, 64, 9) == count(4096, 128, 64, 90) < 60
    assert count(1024, 128, 1, 9) < 60


STOCK_CAN_RUN = (
    "2-D",
    "fed shapes",
    "no batch",
    "two pads",
    "int32 shapes",
    "unbatched",
    "example",
)


@pytest.mark.parametrize("case", [each for each in SAMPLES if each.name in STOCK_CAN_RUN], ids=str)
def test_keep_leaves_a_valid_standard_node(case):
    for opset in (11, 18):
        kept = lower_quietly(case.model(opset, "symbolic"), keep=["Col2Im"])
        onnx.checker.check_model(kept, full_check=True)
        assert [node.op_type for node in kept.graph.node].count("Col2Im") == 1
        assert_same(stock(kept).run(None, case.feeds()), case.outputs())
        assert ortops.lower(kept, keep=["Col2Im"]) == kept


def test_stock_onnx_runtime_is_wrong_where_auto_avoids_it():
    case = next(each for each in SAMPLES if each.name == "1-D dilated")
    assert not np.array_equal(stock(case.model()).run(None, case.feeds())[0], case.outputs()[0])
