import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from ortops.errors import NodeError
from ortops.runtime.stepping.executor import Executor, Policy
from ortops.runtime.stepping.runner import NodeRunner
from tests.support.routes import parse

CHAIN = (
    "g (float[2] x) => (y) { a = Neg(x) b = Abs(a) unread = Neg(b) c = Add(a, b) y = Mul(c, b) }"
)
X = {"x": np.array([-1.25, 2.5], np.float32)}


def names_in_memory(run):
    return ["".join(sorted(value.name[0] for value in run.live)) for _ in run]


def test_a_tensor_is_freed_after_its_last_reader_unless_it_is_kept():
    executor = Executor(parse(CHAIN))
    assert names_in_memory(executor.run(X)) == ["ax", "ab", "abu", "abc", "bcy"]
    run = executor.run(X, Policy(keep=executor.outputs_called("a")))
    assert names_in_memory(run)[-1] == "abcy"
    assert [value.name for value in run.live] == ["a"]


def test_later_nodes_read_the_stand_in_of_a_result():
    policy = Policy(
        stand_in=lambda node, place, array: array * 10 if node.op_type == "Abs" else array
    )
    outputs = {each.node.outputs[0].name: each for each in Executor(parse(CHAIN)).run(X, policy)}
    assert (outputs["b"].computed.tolist(), outputs["b"].used.tolist()) == ([1.25, 2.5], [12.5, 25])
    assert outputs["y"].computed.tolist() == [13.75 * 12.5, 22.5 * 25]


def test_an_input_stand_in_is_for_one_node_alone():
    def swap(node, place, array):
        return np.zeros_like(array) if (node.op_type, place) == ("Add", 1) else array

    *_, y = Executor(parse(CHAIN)).run(X, Policy(input_stand_in=swap))
    assert y.computed.tolist() == [1.25 * 1.25, -2.5 * 2.5]


def test_each_node_gets_only_the_functions_that_it_calls(monkeypatch):
    calls = " ".join(f"t{i + 1} = local.F{i}(t{i})" for i in range(5))
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = "".join(f"{header} F{i} (a) => (b) {{ b = local.Twice(a) }}" for i in range(5))
    functions += f"{header} Twice (a) => (b) {{ b = Add(a, a) }}"
    model = parse(f"g (float[2] t0) => (t5) {{ {calls} }} {functions}", imports='"local": 1')
    sent, serialize = [], ir.serde.serialize_function
    monkeypatch.setattr(ir.serde, "serialize_function", lambda f: sent.append(f) or serialize(f))
    *_, last = Executor(model).run({"t0": X["x"]})
    assert last.computed.tolist() == [-40, 80]
    assert len(sent) == 2 * 5


def sessions_opened(monkeypatch, model, feeds):
    opened, real = [], NodeRunner.open
    monkeypatch.setattr(NodeRunner, "open", lambda *a, **k: opened.append(a[1]) or real(*a, **k))
    outputs = [each.computed for each in Executor(model).run(feeds, Policy(looks_ahead=True))]
    return [len(graph.node) for graph in opened], outputs


def test_looking_ahead_gives_every_tensor_from_one_session(monkeypatch):
    sizes, outputs = sessions_opened(monkeypatch, parse(CHAIN.replace("[2]", "[n]")), X)
    assert sizes == [5]
    assert [y[1] for y in outputs] == [-2.5, 2.5, -2.5, 0, 0]


def test_looking_ahead_hides_no_overflow_of_float16(monkeypatch):
    model = parse("g (float16[1] x) => (y) { a = Mul(x, x) y = Div(a, x) }")
    assert sessions_opened(monkeypatch, model, {"x": np.float16([300])})[1] == [np.inf, np.inf]


def test_looking_ahead_holds_a_bounded_number_of_bytes(monkeypatch):
    monkeypatch.setattr("ortops.runtime.stepping.shortcuts._MOST_BYTES", 20)
    assert sessions_opened(monkeypatch, parse(CHAIN.replace("[2]", "[n]")), X)[0] == [2, 2, 1]


def test_looking_ahead_blames_the_node_that_fails_after_the_results_before_it():
    model = parse("g (float[2] x, int64[1] i) => (y) { a = Neg(x) [pick] y = Gather(a, i) }")
    outputs = iter(Executor(model).run(X | {"i": np.array([7])}, Policy(looks_ahead=True)))
    assert next(outputs).computed.tolist() == [1.25, -2.5]
    with pytest.raises(NodeError, match="node 'pick'"):
        next(outputs)


@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul", "Div"])
@pytest.mark.parametrize("shapes", [((11, 1), (11,)), ((11,), ()), ((), ()), ((0, 1), (11,))])
def test_arithmetic_without_a_session_gives_the_bits_of_onnx_runtime(operator, shapes):
    numbers = np.float32([7, 0, -0.0, 1e-42, 1 / 3, -3, 3e38, 1e-30, np.inf, -np.inf, np.nan])
    feeds = {name: np.resize(numbers, shape) for name, shape in zip("ab", shapes, strict=True)}
    a, b = (f"float{list(shape) or ''}" for shape in shapes)
    model = parse(f"g ({a} a, {b} b) => (y) {{ y = {operator}(a, b) }}")
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    (y,) = Executor(model, reused=True).run(feeds)
    np.testing.assert_array_equal(y.computed, expected, strict=True)
    assert (np.signbit(y.computed) == np.signbit(expected))[~np.isnan(expected)].all()


def test_arithmetic_on_shapes_that_do_not_fit_is_refused_with_its_node():
    model = parse("g (float[m] a, float[n] b) => (y) { [sum] y = Add(a, b) }")
    feeds = {"a": np.ones(2, np.float32), "b": np.ones(3, np.float32)}
    with pytest.raises(NodeError, match=r"'sum'.*broadcast"):
        Executor(model, reused=True).run(feeds).finished()
