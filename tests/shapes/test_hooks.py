"""`register_schemas` changes onnx for good, so each test runs in its own process."""

from tests.support.routes import python

PRELUDE = """
        import onnx, ortops, pytest
        from tests.support.routes import parse, stock

        def shapes(model, **options):
            graph = onnx.shape_inference.infer_shapes(model, True, True, **options).graph
            return {
                value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
                for value in (*graph.value_info, *graph.output)
            }
"""


def test_the_checker_and_inference_handle_the_example():
    python(
        PRELUDE
        + """
        model = onnx.parser.parse_model(open("graphs/example.onnxtxt").read())
        with pytest.raises(onnx.checker.ValidationError):
            onnx.checker.check_model(model)
        ortops.register_schemas()
        ortops.register_schemas()
        onnx.checker.check_model(model, full_check=True)
        found = shapes(model)
        assert found["top"] == found["bottom"] == ["batch", 4, 6]
        assert found["columns"] == ["batch", 8, 6]
        assert found["image"] == ["batch", 2, 2, 3]

        # Nothing else is upset by the new schemas.
        from onnx.reference import ReferenceEvaluator
        ReferenceEvaluator(ortops.lower(model))
        assert ortops.lower(model, opset=11).opset_import[0].version == 11
        with pytest.raises(ortops.OrtOpsError, match="needs opset 18"):
            ortops.lower(model, opset=11, keep=["Col2Im"])
    """
    )


def test_symbols_computed_axes_and_faults():
    python(
        PRELUDE
        + """
        ortops.register_schemas()
        model = parse('''g (float[n, m] x, float[1] v) => (y, z) {
            a = npu.PhonyConcat(x, x, x)
            axis = Shape(v)
            y, z = ortops.Split <num_split = 2> (axis, a) }''')
        assert shapes(model, data_prop=True)["z"] == ["3*n", "m/2"]

        model = parse("g (float[5] x) => (y, z) { [cut] y, z = PhonySplit(x) }")
        with pytest.raises(onnx.shape_inference.InferenceError, match="cut.*extent 5, expected a multiple of 2"):
            shapes(model)

        # Behind an operator that nobody knows, there is nothing to infer and nothing to refuse.
        model = parse("g (float[5] x) => (y) { a = npu.Unheard(x) y = PhonyConcat(a, a) }")
        assert shapes(model)["y"] == []
    """
    )


def test_standard_schemas_stay():
    python(
        PRELUDE
        + """
        def standard():
            return {
                (s.name, s.since_version): (s.doc, s.file, sorted(s.attributes), [i.types for i in s.inputs])
                for s in onnx.defs.get_all_schemas_with_history() if not s.domain
            }

        before = standard()
        ortops.register_schemas()
        assert before.items() <= standard().items()
        model = parse("g (float[5] x) => (y, z) { y, z = Split <num_outputs = 2> (x) }")
        assert shapes(model) == {"y": [3], "z": [2]}
        model = parse("g (float16[n] x) => (y) { y = RandomUniformLike(x) }")
        assert shapes(model) == {"y": ["n"]}
    """
    )


def test_shapes_pass_through_an_integer_layer():
    python(
        PRELUDE
        + """
        from tests.support.originals import deploy_model
        ortops.register_schemas()
        onnx.checker.check_model(model := deploy_model()[0])
        graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
        (found,) = (each.type for each in graph.value_info if each.name == "scaled")
        assert found == onnx.helper.make_tensor_type_proto(1, [2, 4, 2, 2])
        """
    )
