"""The generic suite: every operator's samples, on every route, type, opset and kind of shape."""

import re

import numpy as np
import pytest

import ortops
from ortops.definition.registry import definitions, spellings
from ortops.model.support import is_runtime_error, newest_opset
from tests.support.routes import BACKENDS, ROUTES, assert_same, lower_quietly, python, run
from tests.support.samples import NODE, declared

SAMPLES, INVALID = declared("SAMPLES"), declared("INVALID")
FIRSTS = list({sample.op: sample for sample in reversed(SAMPLES)}.values())
SHAPES = ("static", "symbolic", "unranked")

pytestmark = pytest.mark.filterwarnings("ignore:.*the logical result:ortops.OrtOpsWarning")
every_route = pytest.mark.parametrize("route", ROUTES)


def check(sample, route, opset, shapes, dtype=np.float32):
    found = run(route, sample.model(opset, shapes, dtype), sample.feeds(dtype))
    assert_same(found, sample.outputs(dtype), sample.tolerance)


@pytest.mark.parametrize("definition", definitions(), ids=lambda each: each.name)
def test_each_operator_declares_samples_and_invalid_inputs(definition):
    assert set(spellings(definition)) <= {sample.op for sample in SAMPLES}
    assert definition.name in {case.op for case in INVALID}
    assert definition.source
    assert definition.confidence


@every_route
@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_samples_with_every_kind_of_shape(sample, route):
    for shapes in SHAPES:
        for opset in (11, 18):
            check(sample, route, opset, shapes)


@every_route
@pytest.mark.parametrize("sample", FIRSTS, ids=str)
def test_every_opset(sample, route):
    for opset in range(8, newest_opset() + 1):
        check(sample, route, opset, "symbolic")


@every_route
@pytest.mark.parametrize("sample", [s for s in SAMPLES if len(s.dtypes) > 1], ids=str)
def test_every_type(sample, route):
    for dtype in sample.dtypes:
        narrow = np.dtype(dtype).name.startswith(("float8", "int4", "uint4"))
        check(sample, route, 21 if narrow else 11, "static", dtype)
        check(sample, route, newest_opset(), "symbolic", dtype)


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_lowering_declares_true_shapes_and_is_idempotent(sample):
    for shapes in ("static", "symbolic"):
        lowered = lower_quietly(sample.model(shapes=shapes))
        assert {node.domain for node in lowered.graph.node} == {""}
        assert ortops.lower(lowered) == lowered
        for output, real in zip(lowered.graph.output, sample.outputs(), strict=True):
            dims = output.type.tensor_type.shape.dim
            pairs = zip(dims, real.shape, strict=True)
            assert all(dim.dim_value == size for dim, size in pairs if dim.HasField("dim_value"))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", INVALID, ids=str)
def test_sessions_name_node_operator_and_cause(case, backend):
    for shapes in SHAPES:
        with pytest.raises(ortops.OrtOpsError) as raised:
            run(backend, case.model(shapes=shapes), case.feeds())
        assert f"node '{NODE}' ({case.op})" in str(raised.value)
        # With less known before the run, the same fault may be found by another check.
        if shapes == "static":
            assert re.search(case.says, str(raised.value))


@pytest.mark.parametrize("route", ["bound", "lowered"])
@pytest.mark.parametrize("case", INVALID, ids=str)
def test_plain_sessions_fail_too(case, route):
    for shapes in SHAPES:
        for opset in (11, 18):
            with pytest.raises(Exception, match=NODE) as raised:
                run(route, case.model(opset, shapes), case.feeds())
            assert isinstance(raised.value, ortops.OrtOpsError) or is_runtime_error(raised.value)


def test_onnx_infers_the_real_shapes_through_its_hooks():
    python("""
        import onnx, ortops
        from tests.support.samples import declared

        ortops.register_schemas()
        for sample in declared("SAMPLES"):
            for shapes in ("static", "symbolic"):
                model = sample.model(11, shapes)
                model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
                for output, real in zip(model.graph.output, sample.outputs(), strict=True):
                    found = output.type.tensor_type
                    assert found.elem_type == onnx.helper.np_dtype_to_tensor_dtype(real.dtype)
                    for dim, size in zip(found.shape.dim, real.shape, strict=True):
                        assert not dim.HasField("dim_value") or dim.dim_value == size, sample
    """)
