"""Formulas on arrays, against NumPy. A test that registers an operator runs in its own process."""

import dataclasses
import math
import operator
import tracemalloc

import numpy as np
import pytest

from ortops.definition import DataType, Formula
from ortops.errors import OrtOpsError
from tests.support.routes import assert_same, python

X, Y = np.float32([[-2, 0, 0.5], [3, np.nan, np.inf]]), np.float32([-2, 1, 0.25])
COMPARISONS = ("lt", "le", "eq", "ne", "ge", "gt")


def formula(function):
    return type("Own", (Formula,), {"decompose": lambda self, g, x, y=None: function(g, x, y)})()


def evaluated(function, *inputs):
    with np.errstate(all="ignore"):
        return formula(function).compute(*inputs)


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons_with_values_and_numbers_on_either_side(name):
    compare = getattr(operator, name)
    assert_same(evaluated(lambda g, x, y: compare(x, y), X, Y), [compare(X, Y)])
    assert_same(evaluated(lambda g, x, y: compare(x, 0), X), [compare(X, 0)])
    assert_same(evaluated(lambda g, x, y: compare(0.5, x), X), [compare(0.5, X)])
    assert_same(evaluated(lambda g, x, y: compare(Y, x), X), [compare(Y, X)])


@pytest.mark.parametrize(
    "function", [lambda g, x, y: x if x else y, lambda g, x, y: x if y > 0 else y]
)
def test_a_value_has_no_truth(function):
    with pytest.raises(TypeError, match="no truth before the run"):
        evaluated(function, X, Y)


def test_an_optional_input_is_true_if_it_is_there():
    assert_same(evaluated(lambda g, x, y: x + (y or 1.0), X, Y * 0), [X])
    assert_same(evaluated(lambda g, x, y: x + (y or 1.0), X), [X + 1])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda g, x, y: g.Erf(y), np.float32([math.erf(each) for each in Y])),
        (lambda g, x, y: g.Softmax(y, axis=0), np.exp(Y) / np.exp(Y).sum()),
        (lambda g, x, y: g.Sigmoid(y * 100.0), np.float32([0, 1, 1])),
        (lambda g, x, y: g.Div(g.cast(y * 4.0, DataType.INT32), 3), np.int32([-2, 1, 0])),
        (lambda g, x, y: g.cast(y * 4.0, DataType.INT32) // 3, np.int32([-3, 1, 0])),
        (lambda g, x, y: g.Reshape(x, [0, -1, 1]), X[..., None]),
        (lambda g, x, y: g.Flatten(g.Slice(x, [0], [0]), axis=1), X[:0]),
        (lambda g, x, y: g.ReduceMean(y, keepdims=0), np.array(-0.25, np.float32)),
        (lambda g, x, y: g.CumSum(y, 0), Y.cumsum()),
        (lambda g, x, y: g.Clip(y, max=0.5), Y.clip(max=0.5)),
        (lambda g, x, y: g.several("TopK", 2, y, [2])[1], np.int64([1, 2])),
        # These raise the opset: to 20, and to 18, where the axes of a mean are an input.
        (lambda g, x, y: g.Gelu(y * 100.0), np.float32([0, 100, 25])),
        (lambda g, x, y: g.ReduceMean(g.Mish(y * 100.0), axes=[0]), np.float32([125 / 3])),
    ],
)
def test_standard_nodes(function, expected):
    assert_same(evaluated(function, X, Y), [expected], 1e-6)


def test_only_the_branch_that_the_data_chooses_runs():
    def function(g, x, y):
        def checked():
            return g.checked(x, x > -5.0, "x is too small") * y

        return g.either(g.ReduceSum(x, keepdims=0) < 0.0, checked, lambda: x + y)

    op = formula(function)
    assert_same(op.compute(Y, Y), [Y * Y])
    assert_same(op.compute(Y * -9, Y), [Y * -8])
    with pytest.raises(OrtOpsError, match="x is too small"):
        op.compute(Y * 9, Y)


def test_each_shape_and_each_small_integer_gets_its_own_nodes():
    op = formula(lambda g, x, y: g.reshape(x, [y.values[0], x.size // y.values[0]]))
    for size, rows in ((6, 2), (6, 3), (12, 3), (6, 2)):
        x = np.arange(size, dtype=np.float32)
        assert_same(op.compute(x, np.int64([rows])), [x.reshape(rows, -1)])


def test_a_small_integer_matrix_is_data_and_builds_no_new_nodes():
    built = []
    op = formula(lambda g, x, y: built.append(x.shape) or x + x)
    for x in np.int8([[[1, 2]], [[3, 4]]]):
        assert_same(op.compute(x), [2 * x])
    assert built == [(1, 2)]


def test_operators_that_differ_in_an_attribute_share_no_nodes():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Over(Formula):
        divisor: float

        def decompose(self, g, x):
            return x / self.divisor

    with np.errstate(divide="ignore"):
        found = [Over(divisor=each).compute(Y[1:2])[0].item() for each in (0.0, -0.0, 2.0)]
    assert found == [np.inf, -np.inf, 0.5]


def test_arrays_are_freed_after_their_last_reader():
    op, x = formula(lambda g, x, y: sum([x] * 20)), np.ones(2**18, np.float32)
    op.compute(x)
    tracemalloc.start()
    (y,) = op.compute(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (y == 20).all()
    assert peak < 3 * x.nbytes


def test_a_users_formula_runs_lowers_and_has_its_hook():
    python("""
        import operator as python
        from typing import Literal

        import numpy as np, onnx, ortops, pytest
        from ortops.definition import Formula, operator
        from ortops.testing import check_operator
        from tests.support.routes import parse, run

        @operator(domain="mine")
        class Compare(Formula):
            signature = "float[n, 2 * h], float[h] -> bool[n, h], float[copies * n, h]"
            outputs = ("holds", "rest")
            how: Literal["lt", "le", "eq", "ne", "ge", "gt"]
            copies: int = 1

            def decompose(self, g, x, limit):
                left, right = g.split(x, 1, [limit.size] * 2)
                return [getattr(python, self.how)(left, limit), g.Tile(right, [self.copies, 1])]

        x, limit = np.float32([[0, 1, 2, np.nan, 4, 5, 6, 7]]), np.ones(4, np.float32)
        for how in ("lt", "le", "eq", "ne", "ge", "gt"):
            expected = [getattr(python, how)(x[:, :4], limit), np.tile(x[:, 4:], (2, 1))]
            check_operator(Compare(how=how, copies=2), x, limit, expected=expected, opsets=[11, 18])

        def model(how="lt"):
            node = f'[own] y, z = mine.Compare <how = "{how}", copies = 3> (x, limit)'
            return parse(f"g (float[n, w] x, float[4] limit) => (y, z) {{ {node} }}", imports='"mine": 1')

        feeds = {"x": x, "limit": limit}
        assert ortops.bind(model()).graph.node[0].op_type == "Compare"
        assert run("bound", model(), feeds)[0].tolist() == [[True, False, False, False]]
        assert {node.domain for node in ortops.lower(model()).graph.node} == {""}
        for backend in ("python", "graph"):
            with pytest.raises(ortops.OrtOpsError, match="'own'.*axis 1 of x has extent 7, expected a mul"):
                run(backend, model(), feeds | {"x": x[:, :7]})
            with pytest.raises(ortops.OrtOpsError, match="'own'.*how is 'is', expected 'lt', "):
                run(backend, model("is"), feeds)

        ortops.register_schemas()
        holds, rest = (y.type.tensor_type for y in onnx.shape_inference.infer_shapes(model()).graph.output)
        assert holds.elem_type == onnx.TensorProto.BOOL
        assert [dim.dim_param or dim.dim_value for dim in rest.shape.dim] == ["3*n", 4]

        for body, says in (
            (lambda self, g, x: x if x > 0 else -x, "no truth before the run"),
            (lambda self, g, x: 3, "expected Values of the Builder"),
        ):
            members = {"signature": "float[n] -> float[n]", "decompose": body}
            operator(domain="mine")(type("Faulty", (Formula,), members))
            faulty = parse("g (float[4] x) => (y) { [own] y = mine.Faulty(x) }", imports='"mine": 1')
            for backend in ("python", "graph"):
                with pytest.raises(ortops.OrtOpsError, match=f"'own'.*{says}"):
                    run(backend, faulty, {"x": limit})
    """)


def test_formulas_mean_the_same_at_every_opset_and_for_open_extents():
    python("""
        import numpy as np, pytest
        from ortops.definition import Formula, operator
        from ortops.testing import check_operator

        def check(function, x, expected):
            members = {"signature": "any -> any", "decompose": lambda self, g, x: function(g, x)}
            op = operator(domain="mine")(type("Own", (Formula,), members))
            check_operator(op(), x, expected=[np.asarray(expected, x.dtype)])

        v, cube = np.float32([1, 2, 4]), np.arange(8, dtype=np.float32).reshape(2, 2, 2)
        fractions = lambda n: 1 / n, lambda n: 3 * n / 2 + 1, lambda n: n / 2 % 3
        for factor in (*fractions, lambda n: n**-0.5, lambda n: n // 2 * 0.5):
            check(lambda g, x: x * factor(x.extent(0)), v, v * factor(3))
        powers = np.exp(cube)
        check(lambda g, x: g.Softmax(x), cube, powers / powers.sum(-1, keepdims=True))
        check(lambda g, x: g.Softmax(x, axis=1), cube, powers / powers.sum(1, keepdims=True))
        for part in np.s_[-10::-1, -2::-1, -2:-10:-2, -2:0:-1, 7:-3:-1]:
            check(lambda g, x: x[part], v, v[part])
        check(lambda g, x: x[0, g.constant([1, 0])], cube, cube[0, [1, 0]])
        check(lambda g, x: x[g.constant([1, 0]), :, 0], cube, cube[[1, 0], :, 0])
        check(lambda g, x: x[g.Shape(x)[0] - 1, :, g.Shape(x)[1] - 1], cube, cube[1, :, 1])
        for whole in (np.int8([-128, -127, 127, 5]), np.int32([-(2**31), 2**31 - 1, -4])):
            check(lambda g, x: x // 3, whole, whole // 3)
            check(lambda g, x: x // -3, whole, whole // -3)
            check(lambda g, x: 7 // x + 7 % x, whole, 7 // whole + 7 % whole)
    """)


@pytest.mark.parametrize(
    "key",
    [
        lambda i: (0, slice(None), i),
        lambda i: (0, ..., i),
        lambda i: (i, i),
        lambda i: (i, -i),
        lambda i: (0, ..., i.graph.constant([1])),
    ],
)
def test_an_index_that_numpy_reads_otherwise_is_refused(key):
    with pytest.raises(OrtOpsError, match="index in two steps"):
        evaluated(lambda g, x, y: x[key(y)], np.ones((2, 2, 2), np.float32), np.int64([0, 1]))


def test_a_field_that_would_hide_a_member_is_refused_with_a_way_out():
    python("""
        import numpy as np, pytest, ortops
        from ortops.definition import Formula, operator
        from tests.support.routes import parse

        def defined(field, **more):
            members = {"signature": "any -> any", "decompose": lambda self, g, x: x * self.kind_}
            members |= {"__annotations__": {field: float}, **more}
            return operator(domain="mine")(type("Own", (Formula,), members))

        with pytest.raises(ortops.OrtOpsError, match="add attribute_names = {'kind_': 'kind'}"):
            defined("kind")
        defined("kind_", attribute_names={"kind_": "kind"})
        model = parse("g (float x) => (y) { y = mine.Own <kind = 3.0> (x) }", imports='"mine": 1')
        for backend in ("graph", "python"):
            assert ortops.InferenceSession(model, backend=backend).run(None, {"x": np.ones((), "f")}) == [3]
    """)


def test_a_misspelt_node_gets_a_suggestion():
    with pytest.raises(OrtOpsError, match=r"no operator Sofmax.*Softmax"):
        evaluated(lambda g, x, y: g.Sofmax(x), X)
