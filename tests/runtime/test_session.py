"""InferenceSession as a drop-in, and `bind`."""

import json
import pickle
import queue
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import ortops
from ortops.runtime.options import copied
from tests.support.routes import BACKENDS, ROOT, assert_same, open_session, options, parse, python
from tests.support.samples import counting

every_backend = pytest.mark.parametrize("backend", BACKENDS)
HALVES = parse("g (float[n, 4] x) => (float[m, 4] y, z) { [cut] y, z = PhonySplit(x) }")
X, ODD = counting(2, 4), counting(3, 4)
UNEVEN = r"node 'cut' \(PhonySplit\): axis 0 of x has extent 3, expected a multiple of 2"


@every_backend
def test_it_looks_like_a_plain_session(backend, tmp_path):
    own = options(threads=2)
    own.add_session_config_entry("session.intra_op.allow_spinning", "0")
    own.add_free_dimension_override_by_name("n", 2)
    session = ortops.InferenceSession(
        path_or_bytes=HALVES.SerializeToString(),
        sess_options=own,
        providers=["CPUExecutionProvider"],
        provider_options=[{}],
        backend=backend,
    )
    assert isinstance(session, onnxruntime.InferenceSession)
    assert [(e.name, e.type, e.shape) for e in session.get_inputs()] == [
        ("x", "tensor(float)", [2, 4])
    ]
    assert [end.name for end in session.get_outputs()] == ["y", "z"]
    assert session.get_session_options().intra_op_num_threads == 2
    assert (
        session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning")
        == "0"
    )
    session.set_providers(["CPUExecutionProvider"])
    assert_same(session.run(["z"], {"x": X.tolist()}, onnxruntime.RunOptions()), [X[1:]])


def test_an_unknown_backend_is_refused():
    with pytest.raises(ortops.OrtOpsError, match="backend is 'gpu', expected 'auto'"):
        ortops.InferenceSession(HALVES, backend="gpu")


@every_backend
def test_every_way_to_run_gives_results_and_the_real_error(backend):
    session = open_session(backend, HALVES)

    def with_binding(x):
        binding = session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_output("z")
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    def with_values(x):
        feeds = {"x": onnxruntime.OrtValue.ortvalue_from_numpy(x)}
        return [each.numpy().copy() for each in session.run_with_ort_values(["z"], feeds)]

    for way in (with_binding, with_values, lambda x: session.run(["z"], {"x": x})):
        with pytest.raises(ortops.OrtOpsError, match=UNEVEN):
            way(ODD)
        assert_same(way(X), [X[1:]])


@every_backend
def test_run_async(backend):
    session, done = open_session(backend, HALVES, threads=2), queue.Queue()
    for x in (X, ODD):
        session.run_async(["z"], {"x": x}, lambda y, _, error: done.put((y, error)), None)
        results, error = done.get(timeout=60)
        assert ("extent 3" in error) == (x is ODD)
        assert x is ODD or np.array_equal(results[0], X[1:])


def test_errors_are_caught_as_ours_and_as_onnx_runtimes():
    session = open_session("auto", HALVES)
    for feed in (X.astype(np.int8), ODD):
        with pytest.raises(InvalidArgument) as raised:
            session.run(None, {"x": feed})
        assert isinstance(raised.value, ortops.OrtOpsError)
        assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {})


@every_backend
def test_a_failure_inside_a_subgraph_names_the_inner_node(backend):
    model = parse("""g (float[n, 4] x, bool c) => (y) { y = If (c) <
        then_branch = a () => (t) { [cut] t, u = PhonySplit(x) },
        else_branch = b () => (e) { e = Identity(x) }> }""")
    session = open_session(backend, model)
    assert_same(session.run(None, {"x": ODD, "c": np.array(False)}), [ODD])
    with pytest.raises(ortops.OrtOpsError, match=UNEVEN):
        session.run(None, {"x": ODD, "c": np.array(True)})


@every_backend
def test_bfloat16_beside_strings_and_without_dialect_nodes(backend):
    x, words = X.astype(ml_dtypes.bfloat16).T, np.array(["a", "昇"], object)
    for node in ("PhonyConcat", "Identity"):
        signature = "(bfloat16[4, 2] x, string[2] s, float[1] f) => (bfloat16[4, 2] y, string[2] t, float[1] g)"
        model = parse(f"g {signature} {{ y = {node}(x) t = {node}(s) g = Neg(f) }}")
        session, feeds = open_session(backend, model), {"x": x, "s": words, "f": [1.0]}
        assert_same(session.run(None, feeds), [x, words, np.float32([-1])])
        assert_same(session.run(["t"], feeds), [words])
        with pytest.raises(ortops.OrtOpsError, match="bfloat16"):
            session.run(None, feeds | {"x": X.T.astype(np.float16)})


def test_one_options_object_serves_many_models():
    own = options()
    for count in (7, 8, 9):
        model = parse(f"g (int16[1] x) => (y) {{ y = PhonyConcat({', '.join('x' * count)}) }}")
        session = ortops.InferenceSession(model, own, backend="python")
        assert session.run(None, {"x": np.int16([3])})[0].tolist() == [3] * count


def test_bind_says_when_options_cannot_take_more_ops():
    own = options()
    ortops.bind(HALVES, own)
    ortops.bind(HALVES, own)
    other = parse(f"g (uint16[1] x) => (y) {{ y = PhonyConcat({', '.join('x' * 23)}) }}")
    with pytest.raises(ortops.OrtOpsError, match="use new SessionOptions"):
        ortops.bind(other, own)


def test_an_unknown_operator_is_named_with_the_nearest_known_one():
    model = parse("g (float[2] x) => (float[4] y) { [typo] y = PhonyConcatt(x, x) }")
    for attempt in (ortops.InferenceSession, ortops.lower):
        with pytest.raises(ortops.OrtOpsError, match=r"'typo'.*did you mean PhonyConcat\?"):
            attempt(model)


def test_bind_is_idempotent_and_carries_floats_exactly():
    bound = ortops.bind(ROOT / "graphs/example.onnxtxt")
    assert ortops.bind(bound) == bound
    model = parse("g (float[2] x) => (y) { y = RandomUniformLike <high = 1.2345678> (x) }")
    (spec,) = [json.loads(a.s) for n in ortops.bind(model).graph.node for a in n.attribute if a.s]
    assert spec["attributes"]["high"] == float(np.float32(1.2345678))
    with pytest.raises(ortops.OrtOpsError, match="lower the original"):
        ortops.lower(bound)


def test_a_bound_model_from_a_later_format_is_refused():
    bound = ortops.bind(HALVES)
    attribute = bound.graph.node[0].attribute[0]
    attribute.s = attribute.s.replace(b'"version": 1', b'"version": 2')
    with pytest.raises(
        ortops.OrtOpsError, match="format version 2, but this ortops reads version 1"
    ):
        ortops.bind(bound)


def test_a_stored_bound_model_runs_in_a_new_process():
    """The file was bound in format version 1, and must open in every later release."""
    python("""
        import numpy as np, onnx, onnxruntime, ortops

        feeds = {"x": np.arange(60, dtype=np.float32).reshape(1, 10, 6)}
        saved = onnx.parser.parse_model(open("tests/data/example_bound_v1.onnxtxt").read())
        ortops.bind(saved)
        options = onnxruntime.SessionOptions()
        options.register_custom_ops_library(ortops.get_library_path())
        expected = ortops.InferenceSession("graphs/example.onnxtxt").run(None, feeds)
        plain = onnxruntime.InferenceSession(saved.SerializeToString(), options)
        for session in (plain, ortops.InferenceSession(saved)):
            for found, wanted in zip(session.run(None, feeds), expected, strict=True):
                np.testing.assert_allclose(found, wanted, rtol=1e-6)
    """)


def test_a_lowered_model_runs_where_ortops_was_never_imported(tmp_path):
    ortops.lower(ROOT / "graphs/example.onnxtxt", output=tmp_path / "lowered.onnx")
    code = """
        import sys, numpy as np, onnx, onnxruntime

        onnx.checker.check_model(sys.argv[1], full_check=True)
        x = np.arange(60, dtype=np.float32).reshape(1, 10, 6)
        print(onnxruntime.InferenceSession(sys.argv[1]).run(None, {"x": x})[0][0, 1].tolist())
        assert "ortops" not in sys.modules
    """
    # The second channel has no noise: it is the fold of 36 to 59.
    assert (
        python(code, tmp_path / "lowered.onnx").strip()
        == "[[86.0, 186.0, 100.0], [90.0, 194.0, 104.0]]"
    )


def test_bfloat16_beside_a_sequence_and_odd_feeds():
    model = parse("""g (bfloat16[1] x, float[2] f) => (y, seq(float[2]) s) {
        y = PhonyConcat(x) s = SequenceConstruct(f, f) }""")
    session, x = open_session("auto", model), np.ones(1, ml_dtypes.bfloat16)
    _, sequence = session.run(None, {"x": x, "f": np.array([1, 2], ">f4")})
    assert [each.tolist() for each in sequence] == [[1, 2]] * 2
    with pytest.raises(ortops.OrtOpsError, match="input 'x'"):
        session.run(None, {"x": object(), "f": [1, 2]})


def test_a_function_that_returns_its_input_leaves_that_its_name():
    header = '<domain: "local", opset_import: ["": 18, "npu": 1]>'
    function = f"{header} F (p) => (r, p) {{ r = npu.NPUFastGelu(p) }}"
    model = parse(
        f"g (float[2] a) => (r, y) {{ r, y = local.F(a) }} {function}", imports='"local": 1'
    )
    _, y = ortops.InferenceSession(model).run(None, {"a": np.float32([1, 2])})
    assert y.tolist() == [1, 2]


def test_threads_that_copy_shared_options_all_keep_its_profiling():
    shared = onnxruntime.SessionOptions()
    shared.enable_profiling = True
    with ThreadPoolExecutor(4) as pool:
        copies = list(pool.map(copied, [shared] * 400))
    assert all(each.enable_profiling for each in (shared, *copies))
