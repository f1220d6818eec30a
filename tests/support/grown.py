"""What must hold of each random graph: its shapes, its lowering and its fixes.

`python -m tests.support.grown FIRST LAST` tries the seeds between.
"""

import itertools
import re
import sys
import traceback
import warnings

import onnxruntime

import ortops
from tests.support.random_graphs import OPSETS, SIZES, Graph


def assert_fixed(graph, sizes, **options):
    """`fix` keeps the results, and mends just what `check` has promised."""

    def findings(model):
        found = ortops.check(model, "cann", **options)
        return [each for each in found if each.effect and each.rule != "open-input"]

    before = findings(model := graph.model())
    fixed = ortops.fix(model, compare=False, **options)
    graph.assert_results(fixed, sizes)
    # A new node is named after the one that it replaces, and one of a branch after its If too.
    left = {(each.rule, re.findall(r"v\d+_node", each.node)[-1]) for each in findings(fixed)}
    # If another node keeps the model from changing its opset, new nodes are at that opset too.
    found = {(each.rule, each.node) for each in before}
    left = {each for each in left if each[0] != "opset" or each in found}
    assert left.isdisjoint((each.rule, each.node) for each in before if each.mendable), left
    foretold = {each.node for each in before if not each.mendable}
    assert {node for _, node in left} == foretold, foretold ^ {node for _, node in left}


def assert_lowered(graph):
    opset = int(graph.rng.choice([each for each in OPSETS if each != graph.opset]))
    try:
        lowered = ortops.lower(graph.model(), opset)
    except ortops.OrtOpsError as refusal:
        assert "cannot be converted" in str(refusal)
    else:
        graph.assert_results(lowered)


def assert_shapes(graph):
    inferred, sizes = ortops.infer_shapes(graph.model()).graph, SIZES[: len(graph.values["x"])]
    for value in (*inferred.value_info, *inferred.output):
        tensor = value.type.tensor_type
        for array, (n, h, w) in zip(graph.values.get(value.name, ()), sizes, strict=False):
            if tensor.HasField("shape"):
                for dim, true in zip(tensor.shape.dim, array.shape, strict=True):
                    said = dim.dim_value if dim.HasField("dim_value") else dim.dim_param
                    said = {"n": n, "h": h, "w": w}.get(said, said)
                    assert said == true or isinstance(said, str), value.name
    for chosen in (range(len(sizes)), [0], [len(sizes) - 1]):
        n, h, w = ((min(each), max(each)) for each in zip(*(sizes[i] for i in chosen), strict=True))
        ranges = ortops.infer_ranges(graph.model(), {"x": [n, 2, h, w]})
        for name, arrays in graph.values.items():
            for index in chosen if ranges[name] is not None else ():
                for true, (low, high) in zip(arrays[index].shape, ranges[name], strict=True):
                    assert low <= true and (high is None or true <= high), name


def assert_sound(seed):
    graph = next(filter(Graph.runs, (Graph([seed, *[1] * again]) for again in itertools.count())))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ortops.OrtOpsWarning)
        assert_shapes(graph)
        assert_lowered(graph)
        assert_fixed(graph, slice(None))
        graph.assert_results(ortops.fix(graph.model(), compare=False, fast=True))
        assert_fixed(graph, slice(1), input_shape={"x": graph.values["x"][0].shape})


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    failed = 0
    for each in range(*map(int, sys.argv[1:3])):
        try:
            assert_sound(each)
        except Exception as error:
            places = [
                f"{frame.name}:{frame.lineno}"
                for frame in traceback.extract_tb(error.__traceback__)
            ]
            print(each, *places[1:4], " ".join(repr(error).split())[:300], flush=True)
            failed += 1
    sys.exit(bool(failed))
