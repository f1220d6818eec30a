"""How an operator's test file declares what the generic suite should try."""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

FLOATS = (np.float32, np.float16, ml_dtypes.bfloat16, np.float64)
HALF_OR_SINGLE = FLOATS[:3]
INTEGERS = (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)
NARROW = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4, ml_dtypes.uint4)
EVERY_TYPE = (*FLOATS, *INTEGERS, np.bool_, object, *NARROW)
NON_FINITE = (np.nan, np.inf, -np.inf)
NODE = "the_node"


class Constant(NamedTuple):
    """An input that the model fixes."""

    array: np.ndarray


def constant(data, dtype=np.int64):
    return Constant(np.asarray(data, dtype))


def counting(*shape, start=0):
    return np.arange(start, start + np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def spoilt(x, place, value):
    """A copy of `x` with `value` at a flat index."""
    x = x.copy()
    x.flat[place] = value
    return x


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    domain: str = ""

    def __str__(self):
        return f"{self.op}-{self.name}"

    def arrays(self, dtype=np.float32):
        """The inputs, with each float32 one as `dtype`. Empty stand-ins stay as they are."""
        plain = [x.array if isinstance(x, Constant) else x for x in self.inputs]
        return [x if x is None or x.shape == (0,) else retyped(x, dtype) for x in plain]

    def feeds(self, dtype=np.float32):
        pairs = enumerate(zip(self.inputs, self.arrays(dtype), strict=True))
        return {f"x{i}": array for i, (given, array) in pairs if isinstance(given, np.ndarray)}

    def model(self, opset=18, shapes="static", dtype=np.float32):
        """One node with undeclared outputs.

        `shapes` is constant, static, symbolic, unranked, or open: symbolic even in integer vectors.
        """
        graph = onnx.GraphProto(name=self.op)
        for index, (given, array) in enumerate(zip(self.inputs, self.arrays(dtype), strict=True)):
            name = f"x{index}"
            if isinstance(given, Constant) or (shapes == "constant" and given is not None):
                graph.initializer.append(numpy_helper.from_array(array, name))
            elif given is not None:
                shape = array.shape
                # The length of a shape argument is a rank, which models do fix.
                is_argument = array.ndim <= 1 and given.dtype.kind == "i"
                if shapes == "open" or (shapes != "static" and not is_argument):
                    symbols = [f"{name}_{axis}" for axis in range(array.ndim)]
                    shape = None if shapes == "unranked" else symbols
                code = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, code, shape))
        inputs = ["" if given is None else f"x{i}" for i, given in enumerate(self.inputs)]
        outputs = [f"y{index}" for index in range(self.output_count)]
        node = graph.node.add(op_type=self.op, domain=self.domain, name=NODE)
        node.input.extend(inputs)
        node.output.extend(outputs)
        for key, value in self.attributes.items():
            kind = onnx.AttributeProto.INTS if value == [] else None
            node.attribute.append(helper.make_attribute(key, value, attr_type=kind))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        imports = [helper.make_opsetid(d, v) for d, v in {self.domain: 1, "": opset}.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)


@dataclass(frozen=True, kw_only=True)
class Sample(Case):
    """A valid node. The first of each operator is also crossed with every opset and type."""

    expected: list | Callable
    """The outputs, or an oracle that takes the inputs. Never from the code under test."""
    dtypes: tuple = (np.float32,)
    """What float32 may stand for, in the inputs and the outputs alike."""
    tolerance: float = 0.0
    graph: str = ""
    """The name under which `graphs/` shows this sample's decomposition."""
    declares: bool = False
    """Whether the model gives the types of its outputs."""
    _answers: dict = field(default_factory=dict, init=False, repr=False)

    def model(self, *settings, **named):
        model = super().model(*settings, **named)
        for output, y in zip(model.graph.output, self.outputs() * self.declares, strict=False):
            output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(y.dtype)
        return model

    def outputs(self, dtype=np.float32):
        if callable(self.expected):  # Oracles are slow loops. A test may edit its inputs.
            arrays = self.arrays(dtype)
            key = tuple(x if x is None else (x.dtype, x.shape, x.tobytes()) for x in arrays)
            if key not in self._answers:
                self._answers[key] = self.expected(*arrays)
            return self._answers[key]
        return [retyped(np.asarray(y), dtype) for y in self.expected]

    @property
    def output_count(self):
        return len(self.outputs())


@dataclass(frozen=True, kw_only=True)
class Invalid(Case):
    """A node that must be refused, with a message that matches `says`."""

    says: str
    output_count: int = 1
    in_run: bool = False
    """Whether the fault lies in the data, so that only a run finds it."""


def _domain(op):
    return "npu" * op.startswith("NPU")


def held(name, op, inputs, oracle, *, tolerance=1e-5, dtypes=HALF_OR_SINGLE, **attributes):
    """`oracle` gets floats as float64. Its float64 results take the type of the first float input."""

    def expected(*arrays):
        def is_float(x):
            return x is not None and (x.dtype.kind == "f" or x.dtype == ml_dtypes.bfloat16)

        dtype = next((x.dtype for x in arrays if is_float(x)), np.float32)
        with np.errstate(all="ignore"):
            results = oracle(*(x.astype(np.float64) if is_float(x) else x for x in arrays))
            results = map(np.asarray, results if isinstance(results, list) else [results])
            return [y.astype(dtype) if y.dtype == np.float64 else y for y in results]

    settings = {"expected": expected, "tolerance": tolerance, "dtypes": dtypes}
    return Sample(name, op, inputs, attributes, _domain(op), **settings)


def example(op, inputs, expected, *, name="published", tolerance=1e-4, **attributes):
    """Lists stand for float32 arrays."""
    given, wanted = (
        [np.float32(x) if isinstance(x, list) else x for x in each] for each in (inputs, expected)
    )
    return Sample(name, op, given, attributes, _domain(op), expected=wanted, tolerance=tolerance)


def refused(op, inputs, says, *, outputs=1, in_run=False, **attributes):
    given = [np.float32(x) if isinstance(x, list) else x for x in inputs]
    name = re.sub(r"\W+", " ", says).strip()
    return Invalid(
        name, op, given, attributes, _domain(op), says=says, output_count=outputs, in_run=in_run
    )


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def retyped(array, dtype):
    if array is None or array.dtype != np.float32 or dtype is np.float32:
        return array
    if dtype is object:
        return np.char.add("é", array.astype(str)).astype(object).reshape(array.shape)
    if dtype is np.bool_:
        return array % 3 == 1
    return (array.astype(np.int64) if "int" in np.dtype(dtype).name else array).astype(dtype)


def declared(kind):
    """Every operator's SAMPLES or INVALID."""
    files = sorted(Path(__file__).parents[1].glob("ops/*/test_*.py"))
    modules = [importlib.import_module(f"tests.ops.{f.parent.name}.{f.stem}") for f in files]
    return [case for module in modules for case in getattr(module, kind, ())]
