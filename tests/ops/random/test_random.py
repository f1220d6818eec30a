import gc
import weakref

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import ortops
from ortops.ops.random import philox
from tests.support.routes import (
    BACKENDS,
    ROUTES,
    assert_same,
    lower_quietly,
    open_session,
    options,
    parse,
    run,
    run_session,
    stock,
)
from tests.support.samples import FLOATS, Invalid, Sample, counting

# From TensorFlow 2.22, with seed = seed2.
RUNS_42 = np.float32(
    [
        [0.4163028, 0.26858163, 0.47968316, 0.36457133, 0.95471144],
        [0.94829047, 0.33622122, 0.53558624, 0.27084267, 0.9447371],
    ]
)
HALF_42 = np.float16([0.3525390625, 0.220703125, 0.564453125, 0.568359375, 0.99609375])
DOUBLE_42 = np.array(
    [
        [0.33042280053455686, 0.8374662014927181, 0.6376924327423137],
        [0.5863242844794341, 0.2846901291438242, 0.5578975256812131],
    ]
)
MINUS_7 = np.float32([0.24001908, 0.5200455, 0.05894208, 0.57965374, 0.58542025])
SESSIONS = (*BACKENDS, "bound")


def block(counter, key):
    """Philox4x32-10 on Python integers, for one block."""
    c, k = [counter >> 32 * i & 0xFFFFFFFF for i in range(4)], [key & 0xFFFFFFFF, key >> 32]
    for _ in range(10):
        (a_high, a_low), (b_high, b_low) = (
            divmod(0xD2511F53 * c[0], 2**32),
            divmod(0xCD9E8D57 * c[2], 2**32),
        )
        c = [b_high ^ c[1] ^ k[0], b_low, a_high ^ c[3] ^ k[1], a_low]
        k = [(k[0] + 0x9E3779B9) % 2**32, (k[1] + 0xBB67AE85) % 2**32]
    return c


def oracle(shape, dtype, seed, low=0.0, high=1.0, offset=0):
    seed, count, bits = seed % 2**64, int(np.prod(shape)), ml_dtypes.finfo(dtype).nmant
    w = [word for b in range(count // 2 + 1) for word in block((seed << 64) + offset + b, seed)]
    drawn = [w[2 * i] << 32 | w[2 * i + 1] for i in range(count)] if bits == 52 else w[:count]
    u = np.array([each % 2**bits / 2**bits for each in drawn]).astype(dtype).reshape(shape)
    width, start = (
        np.array(v).astype(dtype) for v in (np.float32(high) - np.float32(low), np.float32(low))
    )
    return np.asarray(u * width + start, dtype)


def like(name, x, expected, **attributes):
    return Sample(name, "RandomUniformLike", [x], attributes, expected=[expected])


RANGE = {"seed": 7.0, "low": -1.3, "high": 2.1234567}
SAMPLES = [
    Sample(
        "range",
        "RandomUniformLike",
        [counting(9, 23)],
        RANGE,
        dtypes=FLOATS,
        graph="RandomUniformLike",
        expected=lambda x: [oracle(x.shape, x.dtype, 7, -1.3, 2.1234567)],
    ),
    like("float32", counting(5), RUNS_42[0], seed=42.0),
    like("float16", counting(5), HALF_42, seed=42.0, dtype=10),
    like("negative seed", counting(5), MINUS_7, seed=-7.9),
    like("shape of strings", np.array(list("abcde"), object), RUNS_42[0], seed=42.0, dtype=1),
    like("scalar", counting(), RUNS_42[0, 0], seed=42.0),
    like("empty", counting(3, 0), counting(3, 0), seed=42.0),
    like(
        "falling range",
        counting(5),
        oracle([5], np.float32, 1, 3.0, -2.0),
        seed=1.0,
        low=3.0,
        high=-2.0,
    ),
    Sample("float32", "RandomUniform", [], {"shape": [1, 5], "seed": 42.0}, expected=[RUNS_42[:1]]),
    Sample(
        "float64",
        "RandomUniform",
        [],
        {"shape": [3], "seed": 42.0, "dtype": 11},
        expected=[DOUBLE_42[0]],
    ),
    Sample("empty", "RandomUniform", [], {"shape": [2, 0], "seed": 1.0}, expected=[counting(2, 0)]),
]

INVALID = [
    Invalid("integers", "RandomUniformLike", [counting(2)], {"dtype": 6}, says="is 6, expected 1"),
    Invalid("seed", "RandomUniformLike", [counting(2)], {"seed": 3e9}, says="expected an int32"),
    Invalid(
        "text", "RandomUniformLike", [counting(2)], {"low": "0"}, says="STRING '0', expected FLOAT"
    ),
    Invalid("negative", "RandomUniform", [], {"shape": [2, -1]}, says="no negative extent"),
    Invalid("huge", "RandomUniform", [], {"shape": [2**20, 2**20]}, says="the limit is"),
]


def model_of(body, outputs="float[n] y", opset=18, x="float"):
    return parse(f"g ({x}[n] x) => ({outputs}) {{ {body} }}", opset)


SEEDED = model_of("y = RandomUniformLike <seed = 42.0> (x)")
FIVE = {"x": counting(5)}


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [
        (0, 0, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        (2**128 - 1, 2**64 - 1, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            0x03707344_13198A2E_85A308D3_243F6A88,
            0x299F31D0_A4093822,
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_random123_known_answers(counter, key, words):
    expected = [int(word, 16) for word in words.split()]
    assert philox.words(key, counter, 1).tolist() == [expected]
    assert block(counter, key) == expected


def test_openvino_known_answers():
    def drawn(seed, seed2, dtype, count):
        return philox.uniform(seed, seed2 << 64, count, dtype)

    floats = np.float32([0.7011236, 0.30539632, 0.93931055, 0.9456035, 0.11694777, 0.50770056])
    assert_same([drawn(150, 10, ir.DataType.FLOAT, 6)], [floats])
    halves = np.float16([0.60449219, 0.80664062, 0.83203125, 0.38378906, 0.03613281])
    assert_same([drawn(150, 10, ir.DataType.FLOAT16, 5)], [halves.astype(np.float32)])
    doubles = [5.65927959, 4.23122376, 2.67008206, 2.36423758]
    np.testing.assert_allclose(drawn(80, 100, ir.DataType.DOUBLE, 4) * 8 + 2, doubles, atol=5e-9)


def test_long_draws_carry_into_the_second_counter_word():
    start = (5 << 64) + 2**32 - 10_000
    found = philox.words(9, start, 20_001)
    for index in (0, 8191, 8192, 9999, 10_000, 20_000):
        assert found[index].tolist() == block(start + index, 9)


@pytest.mark.parametrize("route", SESSIONS)
def test_runs_advance_and_a_new_session_replays_them(route):
    doubles = model_of("y = RandomUniformLike <seed = 42.0, dtype = 11> (x)", "double[n] y")
    for model, expected in ((SEEDED, RUNS_42), (doubles, DOUBLE_42)):
        first, second = open_session(route, model), open_session(route, model)
        for wanted in expected:
            for session in (first, second):
                assert_same([session.run(None, FIVE)[0][: len(wanted)]], [wanted])


@pytest.mark.parametrize("route", SESSIONS)
def test_a_run_advances_by_its_own_size(route):
    session, offset = open_session(route, SEEDED), 0
    for size in (3, 0, 11, 2):
        expected = oracle([size], np.float32, 42, offset=offset)
        assert_same(session.run(None, {"x": counting(size)}), [expected])
        offset += 256 * size


def test_plain_sessions_of_one_bound_model_do_not_share_a_stream():
    own = options()
    content = ortops.bind(SEEDED, own).SerializeToString()
    sessions = [onnxruntime.InferenceSession(content, own) for _ in range(2)]
    for wanted in RUNS_42:
        for session in sessions:
            assert_same(session.run(None, FIVE), [wanted])


@pytest.mark.parametrize("route", SESSIONS)
def test_state_goes_with_its_session(route):
    def streams():
        gc.collect()
        return weakref.WeakSet(each for each in gc.get_objects() if type(each) is philox.Stream)

    before = streams()
    session = open_session(route, SEEDED)
    session.run(None, FIVE)
    assert len(streams() - before) == 1
    del session
    assert len(streams() - before) == 0


@pytest.mark.parametrize("route", SESSIONS)
@pytest.mark.parametrize("seed", ["", "<seed = 0.0>", "<seed = 0.9>"])
def test_no_seed_means_fresh_entropy_and_twins_are_neither_folded_nor_merged(route, seed):
    twins = f"a = RandomUniformLike {seed} (c) b = RandomUniformLike {seed} (c)"
    body = f"{{ {twins} y = Neg(a) z = Neg(b) }}"
    model = parse("g () => (float[4] y, float[4] z) <float[4] c = {0, 0, 0, 0}>" + body)
    sessions = [open_session(route, model) for _ in range(2)]
    draws = [y.tobytes() for session in sessions * 2 for y in session.run(None, {})]
    assert len(set(draws)) == 8


def test_bound_twins_survive_common_subexpression_elimination():
    twins = "a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b)"
    model = ir.from_proto(ortops.bind(model_of(twins)))
    ir.passes.common.CommonSubexpressionEliminationPass()(model)
    assert [node.op_type for node in model.graph].count("RandomUniformLike") == 2


@pytest.mark.parametrize("route", ROUTES)
def test_two_nodes_with_one_seed_draw_the_same(route):
    twins = "y = RandomUniformLike <seed = 42.0> (x) z = RandomUniformLike <seed = 42> (x)"
    assert_same(run(route, model_of(twins, "float[n] y, float[n] z"), FIVE), [RUNS_42[0]] * 2)


@pytest.mark.parametrize("route", ROUTES)
def test_the_type_is_the_declared_one_or_the_inputs_or_float32(route):
    body = "y = RandomUniformLike <seed = 42.0> (x)"
    assert_same(run(route, model_of(body, "float16[n] y"), FIVE), [HALF_42])
    integers = {"x": np.arange(5)}
    assert_same(run(route, model_of(body, "y", x="int64"), integers), [RUNS_42[0]])


def test_philox_lowering_takes_the_run_number():
    lowered = lower_quietly(SEEDED, random="philox")
    assert not any("Random" in node.op_type for node in lowered.graph.node)
    session = stock(lowered)
    assert [end.name for end in session.get_inputs()] == ["x"]
    assert_same(session.run(None, FIVE), [RUNS_42[0]])
    assert_same(session.run(None, FIVE | {"ortops_run": np.array(1)}), [RUNS_42[1]])
    late = oracle([5], np.float32, 42, offset=256 * 5 * 2**40)
    assert_same(session.run(None, FIVE | {"ortops_run": np.array(2**40)}), [late])


@pytest.mark.parametrize("opset", [11, 18, 21, 22, 24])
@pytest.mark.parametrize("dtype", FLOATS)
def test_runtime_lowering_draws_anew_in_the_half_open_range(opset, dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    twins = f"y = RandomUniformLike <dtype = {code}> (x) z = RandomUniformLike <dtype = {code}> (x)"
    lowered = lower_quietly(model_of(twins, "y, z", opset))
    onnx.checker.check_model(lowered, full_check=True)
    assert lowered.opset_import[0].version == (max(opset, 13) if code == 16 else opset)
    session = stock(lowered)
    draws = [y for _ in range(2) for y in run_session(session, {"x": counting(100_000)})]
    assert len({y.tobytes() for y in draws}) == 4
    for y in draws:
        assert y.dtype == dtype
        counts, _ = np.histogram(y.astype(np.float64), bins=8, range=(0, 1))
        assert y.min() >= 0
        assert y.max() < 1
        assert np.abs(counts - 12_500).max() < 800  # Over seven standard deviations.


def test_it_decomposes_as_in_cann():
    kinds = [node.op_type for node in ortops.lower(SAMPLES[0].model(shapes="symbolic")).graph.node]
    steps = [kind for kind in kinds if "Constant" not in kind]
    assert steps == ["Shape", "RandomUniformLike", "Mul", "Add"]
