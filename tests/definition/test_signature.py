import re

import pytest
import sympy

from ortops.definition import DataType, Formula, TensorType, operator
from ortops.definition.dims import collect_requirements
from ortops.errors import OrtOpsError

N = sympy.Symbol("N", integer=True, nonnegative=True)
HALF, INT64 = DataType.FLOAT16, DataType.INT64


def given(shape, dtype=DataType.FLOAT):
    return shape if isinstance(shape, TensorType | None) else TensorType(dtype, shape)


def inferred(signature, *inputs):
    """Without `@operator`, which would change the registry for good."""
    definition = type("Own", (Formula,), {"signature": signature})
    named = [
        x and TensorType(x.dtype, x.shape, name=name)
        for name, x in zip("xyz", map(given, inputs), strict=False)
    ]
    return str(definition().infer(*named))


@pytest.mark.parametrize(
    ("signature", "inputs", "expected"),
    [
        ("float[m, k], float[k, n] -> float[m, n]", [[2, 3], [3, 5]], "float32[2, 5]"),
        ("float[n], float[n] -> float[2 * n]", [[N], [4]], "float32[8]"),
        ("float[..., 2 * h] -> float[..., h], int32[]", [[N, 1, 6]], "float32[N, 1, 3], int32[]"),
        ("float[n + 1] -> float[n]", [[5]], "float32[4]"),
        ("any[b, ...] -> any[..., b]", [given([2, 3, 4], INT64)], "int64[3, 4, 2]"),
        ("float[...], float|float32[] -> float[...]", [given([3], HALF), []], "float16[3]"),
        ("float[...], index[n] -> float[...]", [[3], None], "float32[3]"),
        ("float[...] -> float[...]", [TensorType(HALF)], "float16[...]"),
        ("float[...], float[...] -> bool[...]", [TensorType(DataType.FLOAT), [3]], "bool[3]"),
        ("number[n] -> number[n]", [[1], [1], [1]], "float32[1]"),
        ("float -> float", [[3]], "float32[...]"),
    ],
)
def test_output_types(signature, inputs, expected):
    assert inferred(signature, *inputs) == f"[{expected}]"


@pytest.mark.parametrize(
    ("signature", "inputs", "says"),
    [
        ("float[n] -> float[n]", [[2, 2]], "the rank of x is 2, expected 1"),
        ("float[n, 4] -> float[n]", [[2, 3]], "x has shape [2, 3], expected [2, 4]"),
        ("float[n], float[n] -> float[n]", [[2], [3]], "y has shape [3], expected [2]"),
        ("float[n] -> float[n]", [given([1], INT64)], "x has type int64, expected float32 or"),
        ("float, float -> float", [[], given([], HALF)], "y has type float16, expected float32"),
        ("index -> float32", [[1]], "x has type float32, expected int32 or int64"),
        ("float[..., a, b] -> float", [[1]], "x has rank 1, expected 2 or more"),
        (
            "float[..., 2 * h] -> float",
            [[3]],
            "axis -1 of x has extent 3, expected a multiple of 2",
        ),
        ("float[n + 2] -> float", [[1]], "axis 0 of x has extent 1, expected n + 2"),
        ("float[...], float[...] -> float", [[1, 2], [2]], "the rank of y is 1, expected 2"),
        ("float[n * n] -> float[n]", [[4]], "'n * n' of its signature does not determine 'n'"),
        ("float[a * b] -> float[a]", [[4]], "'a * b' of its signature does not determine 'a'"),
    ],
)
def test_inputs_that_do_not_fit(signature, inputs, says):
    with pytest.raises(OrtOpsError, match=re.escape(says)):
        inferred(signature, *inputs)


def test_what_symbols_leave_open_is_collected():
    with collect_requirements() as requirements:
        assert inferred("float[2 * h] -> float[h]", [N]) == "[float32[N/2]]"
    assert list(requirements) == [sympy.Eq(N % 2, 0)]


@pytest.mark.parametrize(
    ("signature", "says"),
    [
        ("", "it must define `decompose`, and `signature` or `infer`"),
        ("float[n]", "is not of the form"),
        ("flaot[n] -> float[n]", "unknown type 'flaot'; did you mean float"),
        ("float[..., ...] -> float", "one '...' at most"),
        ("float[n +] -> float", "has the extent 'n \\+'"),
        ("float, float -> float", "has 2 inputs, expected 1"),
        ("float -> float, float", "has 2 outputs, expected 1"),
        ("float[n] -> float[m]", "'m' of its signature is in no input"),
        ("int8[n] -> float[n]", "'float' of its signature is in no input"),
        ("float[n] -> float|int8[n]", "leaves the type of an output open"),
    ],
)
def test_a_faulty_signature_is_refused_where_it_is_defined(signature, says):
    members = {"signature": signature, "decompose": lambda self, g, x: x}
    with pytest.raises(OrtOpsError, match=f"Own: .*{says}"):
        operator(domain="mine")(type("Own", (Formula,), members))
