"""Operators of a user's own. They change the registry, so each test runs in its own process."""

import subprocess
import sys
import textwrap

from tests.support.routes import python

DEFINITIONS = """
        import numpy as np
        from ortops.definition import DataType, Operator, TensorType, operator, require

        class Doubling(Operator):
            def infer(self, x):
                require(x.extent(0) > 0, "x has {} rows, expected some", x.extent(0))
                return x.with_extent(0, 2 * x.extent(0))

        @operator(domain="mine")
        class KernelOnly(Doubling):
            \"""Stacks `x` on a multiple of itself.\"""
            gain: float = 1.0

            def compute(self, x):
                return np.concatenate([x, x * self.gain])

        @operator(domain="mine")
        class GraphOnly(Doubling):
            gain: float = 1.0

            def decompose(self, g, x):
                return g.Concat(x, x * self.gain, axis=0)
"""
PRELUDE = (
    DEFINITIONS
    + """
        import onnx, ortops, pytest
        from ortops.testing import check_operator
        from tests.support.routes import parse, run

        x = np.float32([[1, 2]])

        def model(op):
            return parse(f"g (float[n, 2] x) => (y) {{ [own] y = mine.{op} <gain = 3.0> (x) }}", imports='"mine": 1')
"""
)
MODEL = '<ir_version: 10, opset_import: ["": 18]> g (float[1] x) => (y) { y = mine.KernelOnly(x) }'


def test_either_method_alone_is_enough_to_run():
    python(
        PRELUDE
        + """
        for op in (KernelOnly, GraphOnly):
            check_operator(op(gain=3.0), x, expected=[np.float32([[1, 2], [3, 6]])])
            assert run("bound", model(op.name), {"x": x})[0].tolist() == [[1, 2], [3, 6]]
            assert ortops.infer_ranges(model(op.name), {"x": [(0, 4), 2]})["y"] == ((2, 8), (2, 2))
            assert [finding.severity for finding in ortops.check(model(op.name))] == ["warning"]
            with pytest.raises(ortops.OrtOpsError, match="'own'.*x has 0 rows"):
                run("auto", model(op.name), {"x": x[:0]})
        with pytest.raises(ortops.OrtOpsError, match="'own'.*no decomposition"):
            ortops.lower(model("KernelOnly"))
        ortops.register_schemas()
        inferred = onnx.shape_inference.infer_shapes(model("KernelOnly"))
        assert inferred.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "2*n"
    """
    )


def test_faulty_operators_give_clear_errors():
    python(
        PRELUDE
        + """
        for name, method, says in (
            ("compute", lambda self, x: 1 / 0, "its kernel raised ZeroDivisionError"),
            ("compute", lambda self, x: np.zeros((2, 2)), "gave float64, but `infer` says float32"),
            ("compute", lambda self, x: x, r"gave shape .1, 2., but `infer` says .2, 2."),
            ("decompose", lambda self, g, x: g.cast(x, DataType.INT32) * 0.5, "0.5.*int32"),
            ("infer", lambda self, x: TensorType(np.float32), "expected a DataType"),
            ("compute", lambda self, x: None, "gave a NoneType"),
            ("decompose", lambda self, g, x: g.Concatt(x), "no operator Concatt; did you mean Concat"),
            ("decompose", lambda self, g, x: x.rows, "its decomposition raised AttributeError"),
            ("infer", lambda self, x: x.shape, "expected TensorTypes"),
        ):
            operator(domain="mine")(type("Faulty", (KernelOnly,), {name: method}))
            with pytest.raises(ortops.OrtOpsError, match=f"'own'.*{says}") as seen:
                run("auto", model("Faulty"), {"x": x})
            assert not isinstance(seen.value, ortops.InternalError)

        @operator(domain="mine")
        class Disagrees(KernelOnly):
            def decompose(self, g, x):
                return g.Concat(x * self.gain, x, axis=0)

        with pytest.raises(AssertionError, match="backend 'graph' at opset 11 differs"):
            check_operator(Disagrees(gain=3.0), x)
        for name in ("Relu", "Col2Im"):
            with pytest.raises(ortops.OrtOpsError, match="already exists"):
                operator()(type(name, (KernelOnly,), {}))
    """
    )


def command(folder, *arguments):
    (folder / "own_ops.py").write_text(textwrap.dedent(DEFINITIONS))
    (folder / "m.onnxtxt").write_text(MODEL)
    return subprocess.run(
        [sys.executable, "-m", "ortops", *arguments], cwd=folder, capture_output=True, text=True
    )


def test_the_command_loads_a_file(tmp_path):
    assert "[2]" in command(tmp_path, "run", "m.onnxtxt", "--ops", "own_ops.py").stdout
    missing = command(tmp_path, "ops", "--ops", "nope.py")
    assert (missing.returncode, missing.stderr) == (1, "error: nope.py: is not a Python file\n")


def test_an_installed_package_registers_through_an_entry_point(tmp_path):
    (info := tmp_path / "own_ops-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own-ops\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[ortops.operators]\nown = own_ops\nbroken = not_there\n"
    )
    done = command(tmp_path, "ops")
    assert "Stacks `x` on a multiple" in done.stdout
    assert "'not_there' failed to load" in done.stderr
