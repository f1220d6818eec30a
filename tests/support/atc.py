"""Small models for the rules of Huawei's compiler, and what must hold when they are mended."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime

import ortops
from ortops.cann.compilation import Compilation
from ortops.cann.options import Options
from ortops.model.io.sparse import bodies
from tests.support.routes import assert_same, options, parse

TYPES = {
    1: np.float32,
    2: np.uint8,
    3: np.int8,
    6: np.int32,
    7: np.int64,
    10: np.float16,
    11: np.float64,
}


def model(inputs, nodes, constants="", opset=18, outputs="y", imports=""):
    stored = f"<{constants}>" if constants else ""
    return parse(f"g ({inputs}) => ({outputs}) {stored} {{ {nodes} }}", opset, imports, 10)


def without_unused_imports(source):
    """ATC refuses those, and the tests' usual header has two."""
    nodes = (node for body in bodies(source) for node in body.node)
    used, copy = {"", *(node.domain for node in nodes)}, onnx.ModelProto()
    copy.CopyFrom(source)
    del copy.opset_import[:]
    copy.opset_import.extend(each for each in source.opset_import if each.domain in used)
    return copy


def drawn(model, extent=5, seed=0):
    """Integers have both signs, and are never 0."""
    rng, feeds = np.random.default_rng(seed), {}
    stored = {each.name for each in model.graph.initializer}
    for end in (each for each in model.graph.input if each.name not in stored):
        tensor = end.type.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else extent for dim in tensor.shape.dim]
        dtype = TYPES.get(tensor.elem_type, np.bool_)
        whole = rng.integers(1, 10, shape) * rng.choice([-1, 1], shape)
        floats = np.issubdtype(dtype, np.floating)
        feeds[end.name] = np.asarray(rng.standard_normal(shape) if floats else whole).astype(dtype)
    return feeds


def unoptimised(model):
    settings = options()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), settings)


def stock_results(model, feeds):
    return unoptimised(model).run(None, feeds)


def found(model, beside=(), **keywords):
    """The rule and the severity of each finding, but for the warning on open inputs and the rules `beside`."""
    findings = [f for f in ortops.check(model, "cann", **keywords) if f.rule not in beside]
    return [
        (f.rule, f.severity) for f in findings if (f.rule, f.severity) != ("open-input", "warning")
    ]


def as_compiled(model, feeds, soc=None, cann=None, **_):
    """The results on a chip that rounds nothing but a Conv."""
    precision = ortops.Precision("origin", soc, cann=cann)
    return ortops.InferenceSession(model, options(), precision=precision).run(None, feeds)


class OnlyRounding:
    """A precision without ATC's misreadings."""

    def __init__(self, mode=None):
        self.options = Options(precision_mode=mode)

    def compiled(self, model):
        return Compilation(model, self.options, misreads=False)


def fixed_quietly(model, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ortops.OrtOpsWarning)
        return ortops.fix(model, **keywords)


def assert_mended(model, feeds=None, expected=None, beside=(), **keywords):
    """`fix` gives a clean model with the results of stock ONNX Runtime, or else the expected ones."""
    assert all(
        f.mendable
        for f in ortops.check(model, "cann", **keywords)
        if f.rule not in ("open-input", *beside)
    )
    before = model.SerializeToString()
    mended = (ortops.fix if expected is None and not beside else fixed_quietly)(model, **keywords)
    assert model.SerializeToString() == before
    assert found(mended, beside, **keywords) == []
    assert (fixed_quietly if beside else ortops.fix)(mended, **keywords) == mended
    for ends in ("input", "output"):
        assert [x.name for x in getattr(mended.graph, ends)] == [
            x.name for x in getattr(model.graph, ends)
        ]
    if all(end.type.tensor_type.HasField("shape") for end in mended.graph.output):
        onnx.checker.check_model(mended, full_check=True)
    feeds = drawn(model) | (feeds or {})
    wanted = stock_results(model, feeds) if expected is None else expected(**feeds)
    assert_same(stock_results(mended, feeds), wanted, 2e-5)
    return mended


@dataclass
class Case:
    """A model that trips a rule, and edits of its text after which it no longer does."""

    rule: str
    inputs: str
    nodes: str
    misses: list
    """Each is an old text and a new one, or a dict of other settings."""
    constants: str = ""
    opset: int = 18
    outputs: str = "y"
    imports: str = ""
    severity: str = "error"
    mendable: bool = True
    feeds: dict = field(default_factory=dict)
    expected: object = None
    """Computes the results from the feeds, where stock ONNX Runtime cannot."""
    options: dict = field(default_factory=dict)
    beside: tuple = ()
    """Other rules that the model cannot help tripping."""
    chip: object = None
    """Computes from the feeds what the chip gives."""

    def __str__(self):
        return self.rule

    def model(self, old="", new="", opset=None):
        texts = [self.inputs, self.nodes, self.constants, self.outputs]
        assert any(old in text for text in texts)
        inputs, nodes, constants, outputs = (text.replace(old, new) for text in texts)
        return model(inputs, nodes, constants, opset or self.opset, outputs, self.imports)

    def near_misses(self):
        for miss in self.misses:
            if isinstance(miss, dict):
                others = {name: value for name, value in miss.items() if name != "opset"}
                yield self.model(opset=miss.get("opset")), self.options | others
            else:
                yield self.model(*miss), self.options


def with_arrays(source, arrays):
    source.graph.initializer.extend(
        onnx.numpy_helper.from_array(a, name) for name, a in arrays.items()
    )
    return source
