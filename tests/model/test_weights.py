"""Weights that are not plain initializers: behind links, in the options, or sparse."""

import resource

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ortops
from ortops.model.io.load import load
from tests.support.routes import BACKENDS, ROUTES, assert_same, options, parse, run, stock
from tests.support.samples import counting

W, X = counting(2, 300), counting(2, 300) * 3
AXIS = np.array(1)
FEEDS, HALVES = {"x": X}, np.split(X + W, 2, 1)
SPLIT = "y, z = ortops.Split <num_split = 2> (axis, a)"


def external(location="w.bin"):
    """A model whose weights and axis lie in one file, and the content of that file."""
    model = parse(f"g (float[2, 300] x) => (y, z) {{ a = Add(x, w) {SPLIT} }}", 17)
    for name, array, offset in (("w", W, 0), ("axis", AXIS, W.nbytes)):
        tensor = numpy_helper.from_array(array, name)
        onnx.external_data_helper.set_external_data(tensor, location, offset, array.nbytes)
        tensor.ClearField("raw_data")
        model.graph.initializer.append(tensor)
    return model.SerializeToString(), W.tobytes() + AXIS.tobytes()


def hub_cache(folder, location="w.bin"):
    (folder / "blobs").mkdir()
    (snapshot := folder / "snapshots/main").mkdir(parents=True)
    for name, blob, content in zip(("m.onnx", "w.bin"), "ab", external(location), strict=True):
        (folder / "blobs" / blob).write_bytes(content)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    return snapshot / "m.onnx"


def hard_linked(folder):
    (folder / "model").mkdir()
    for name, content in zip(("model/m.onnx", "store"), external(), strict=True):
        (folder / name).write_bytes(content)
    (folder / "model/w.bin").hardlink_to(folder / "store")
    return folder / "model/m.onnx"


def assert_every_way_in(model, feeds, expected, folder):
    for route in ROUTES:
        assert_same(run(route, model, feeds), expected)
    ortops.lower(model, output=folder / "lowered.onnx")
    assert_same(onnxruntime.InferenceSession(folder / "lowered.onnx").run(None, feeds), expected)
    shapes = [y.type.tensor_type.shape.dim for y in ortops.infer_shapes(model).graph.output]
    assert [tuple(d.dim_value for d in dims) for dims in shapes] == [y.shape for y in expected]
    assert [each for each in ortops.check(model) if each.severity == "error"] == []
    ortops.dump(model, feeds, folder / "dump", nodes=["y"])
    assert_same([np.load(file) for file in (folder / "dump").glob("*.npy")], expected[:1])


@pytest.mark.parametrize("layout", [hub_cache, hard_linked])
def test_linked_weights(layout, tmp_path):
    assert_every_way_in(layout(tmp_path), FEEDS, HALVES, tmp_path)


def test_infer_shapes_keeps_the_location_that_the_model_gave(tmp_path):
    weights = ortops.infer_shapes(hub_cache(tmp_path)).graph.initializer[0]
    assert onnx.external_data_helper.ExternalDataInfo(weights).location == "w.bin"


def test_a_cached_model_is_rewritten_without_touching_its_blobs(tmp_path):
    path = hub_cache(tmp_path)
    ortops.lower(path, output=path)
    assert_same(onnxruntime.InferenceSession(path).run(None, FEEDS), HALVES)
    assert tuple(blob.read_bytes() for blob in sorted(tmp_path.glob("blobs/*"))) == external()


@pytest.mark.parametrize("location", ["../../blobs/b", "{}/blobs/b", "elsewhere"])
def test_a_location_or_link_that_leaves_the_folder_is_refused(location, tmp_path):
    path = hub_cache(tmp_path, location.format(tmp_path))
    (tmp_path / "private").write_bytes(external()[1])
    path.with_name("elsewhere").symlink_to(tmp_path / "private")
    with pytest.raises(ortops.OrtOpsError, match="outside the model's folder"):
        ortops.InferenceSession(path)


VALUES = [onnxruntime.OrtValue.ortvalue_from_numpy(each) for each in (W, AXIS)]
CONTENT = external()[1]
SUPPLIERS = {
    "values": lambda own: own.add_external_initializers(["w", "axis"], VALUES),
    "files": lambda own: own.add_external_initializers_from_files_in_memory(
        ["w.bin"], [CONTENT], [len(CONTENT)]
    ),
}


def session_with(route, model, own):
    if route == "bound":
        return onnxruntime.InferenceSession(ortops.bind(model, own).SerializeToString(), own)
    return ortops.InferenceSession(model, own, backend=route)


@pytest.mark.parametrize("route", [*BACKENDS, "bound"])
@pytest.mark.parametrize("supplier", SUPPLIERS)
@pytest.mark.parametrize("stale_file", [False, True])
def test_weights_from_the_options(route, supplier, stale_file, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(external()[0])
    if stale_file:
        (tmp_path / "w.bin").write_bytes(bytes(len(CONTENT)))
    SUPPLIERS[supplier](own := options())
    assert_same(session_with(route, path, own).run(None, FEEDS), HALVES)


def test_supplied_weights_of_another_shape_are_refused():
    (own := options()).add_external_initializers(["w", "axis"], VALUES[::-1])
    with pytest.raises(ortops.OrtOpsError, match="do not fit the model"):
        ortops.InferenceSession(external()[0], own)


@pytest.mark.parametrize("route", [*BACKENDS, "bound"])
def test_a_shared_initializer_reaches_a_dialect_node(route):
    text = f"g (float[2, 300] a) => (y, z) <int64 axis = {{0}}> {{ {SPLIT} }}"
    (own := options()).add_initializer("axis", VALUES[1])
    assert_same(session_with(route, parse(text), own).run(None, {"a": X}), np.split(X, 2, 1))


def test_options_that_served_one_folder_serve_another(tmp_path):
    own = options()
    own.add_provider("CPUExecutionProvider", {})  # Such options cannot be copied.
    for layout in (hub_cache, hard_linked):
        session = ortops.InferenceSession(layout(tmp_path), own, backend="graph")
        assert_same(session.run(None, FEEDS), HALVES)


def sparse(indices, shape=(2, 3), values=(5, 7)):
    parts = numpy_helper.from_array(np.float32(values), "w"), numpy_helper.from_array(indices)
    return helper.make_sparse_tensor(*parts, shape)


def sparse_model(tensor, place="initializer", last="PhonyConcat"):
    add = "a = Add(x, w)"
    if place == "branch":
        add = """c = Constant <value = bool {1}> () a = If (c) <
            then_branch = t () => (float[2, 3] p) { p = Add(x, w) },
            else_branch = e () => (float[2, 3] q) { q = Neg(x) }>"""
    model = parse(f"g (float[2, 3] x) => (float[2, 3] y) {{ {add} y = {last}(a) }}")
    graph = model.graph.node[1].attribute[0].g if place == "branch" else model.graph
    if place == "constant":
        graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=tensor))
    else:
        graph.sparse_initializer.append(tensor)
    if place == "declared":
        graph.value_info.append(helper.make_sparse_tensor_value_info("w", 1, [2, 3]))
    return model


ONES, SUM = {"x": np.ones((2, 3), np.float32)}, [np.float32([[1, 6, 1], [1, 1, 8]])]


@pytest.mark.parametrize("place", ["initializer", "declared", "constant", "branch"])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(place, indices, tmp_path):
    tensor = sparse(np.array(indices))
    assert_same(stock(sparse_model(tensor, place, "Identity")).run(None, ONES), SUM)
    model = sparse_model(tensor, place)
    assert_every_way_in(model, ONES, SUM, tmp_path)
    assert model == sparse_model(tensor, place)


def test_sparse_values_in_external_data(tmp_path):
    tensor = sparse(np.array([1, 5]))
    (tmp_path / "w.bin").write_bytes(tensor.values.raw_data)
    onnx.external_data_helper.set_external_data(tensor.values, "w.bin")
    tensor.values.ClearField("raw_data")
    (tmp_path / "m.onnx").write_bytes(sparse_model(tensor).SerializeToString())
    assert_every_way_in(tmp_path / "m.onnx", ONES, SUM, tmp_path)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (sparse(np.array([1, 6])), "not all positions"),
        (sparse(np.array([-1, 2])), "not all positions"),
        (sparse(np.array([[0, 3], [1, 2]])), "not all positions"),
        (sparse(np.float32([1, 2])), "not all positions"),
        (sparse(np.array([1, 2, 3])), r"shape \[3\], expected \[2\] or \[2, 2\]"),
        (sparse(np.array([1, 2]), (2, -3)), "negative"),
        (sparse(np.array([1, 2]), (2**20, 2**20)), "2 GB"),
    ],
)
def test_a_malformed_sparse_tensor_is_named(tensor, cause):
    with pytest.raises(ortops.OrtOpsError, match=f"sparse tensor 'w'.*{cause}"):
        ortops.lower(sparse_model(tensor))


def test_a_thousand_external_tensors_need_few_file_descriptors(tmp_path):
    steps = " ".join(f"v{i + 1} = Add(v{i}, w{i})" for i in range(1000))
    model = parse(f"g (float[2] v0) => (y) {{ {steps} y = PhonyConcat(v1000) }}", 17)
    ones = (numpy_helper.from_array(np.ones(2, np.float32), f"w{i}") for i in range(1000))
    model.graph.initializer.extend(ones)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (500, limits[1]))
    try:
        (y,) = ortops.InferenceSession(tmp_path / "m.onnx").run(None, {"v0": np.zeros(2, "f")})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert y.tolist() == [1000, 1000]


@pytest.mark.parametrize(
    "name", [x for x in ir.DataType.__members__ if x not in ("UNDEFINED", "STRING")]
)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 3)])
def test_external_data_of_each_type_reads_as_it_was_written(name, shape, tmp_path):
    array = (np.arange(np.prod(shape)) % 2).reshape(shape).astype(ir.DataType[name].numpy())
    model = parse("g (float x) => (y) { y = Neg(x) }")
    model.graph.initializer.extend([numpy_helper.from_array(W[0, :3].astype("b"), "odd")])
    model.graph.initializer.append(numpy_helper.from_array(array, "w"))
    written = model.graph.initializer[-1].raw_data
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    tensor = load(tmp_path / "m.onnx").graph.initializers["w"].const_value
    assert (tensor.numpy().shape, tensor.numpy().dtype) == (shape, array.dtype)
    assert (tensor.numpy().tobytes(), tensor.tobytes()) == (array.tobytes(), written)
