"""Files that are named after one node, and hold the result of the next, which the compiler has folded in."""

import functools
import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import Any

import onnx_ir as ir

from ortops.analysis.accuracy.metrics import Distance
from ortops.analysis.compare.reference import in_shape_of
from ortops.analysis.tensor_keys import key_of, results_by_key, varying
from ortops.chip.dump.contents import FileError
from ortops.chip.dump.matching import Matching
from ortops.errors import InputError
from ortops.runtime.stepping.executor import Executor, Policy

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def pair_folded_constants(
    executor: Executor, feeds: Mapping[str, Any], matching: Matching, stand_ins: Container[ir.Value]
) -> None:
    """Take a product's file for that of the factor or the bias behind it, if it is much nearer to that."""
    graph, results = executor.model.graph, dict[ir.Value, ir.Value]()
    changing = functools.cache(lambda: varying(graph))
    for product in _dumped_by_a_chip(graph, _PRODUCTS, matching, stand_ins):
        after = _only_result(product, "Mul") or _only_result(product, "Add")
        if after is None or key_of(after) in matching.outputs:
            continue
        if changing().intersection(product.consumers()[0].inputs) == {product}:
            results[product] = after
    if not results:
        return
    files = {y: matching.outputs[key_of(x)][0] for x in results for y in (x, results[x])}
    errors = defaultdict[ir.Value, float](lambda: math.nan)
    with suppress(InputError):  # The comparison itself reports that.
        for node, place, array, _ in executor.run(feeds, Policy(enters_branches=True)):
            if (y := node.outputs[place]) in files:
                with suppress(FileError):
                    errors[y] = Distance().add(array, in_shape_of(files[y], array))
    for product, after in results.items():
        if 2 * errors[after] < errors[product]:
            matching.outputs[key_of(after)] = matching.outputs.pop(key_of(product))


def pair_folded_relus(graph: ir.Graph, matching: Matching, stand_ins: Container[ir.Value]) -> None:
    """Take a dequantiser's file for that of the Relu behind it, if it has no negative number.

    The compiler folds that Relu in, also across a Concat, and leaves no record of it.
    """
    for value in _dumped_by_a_chip(graph, ("AscendDequant",), matching, stand_ins):
        joined = _only_result(value, "Concat")
        after = _only_result(joined or value, "Relu")
        if after is None or key_of(after) in matching.outputs:
            continue
        with suppress(FileError):
            if not (matching.outputs[key_of(value)][0].stored < 0).any():
                copies = matching.outputs.pop(key_of(value))
                if not joined:
                    matching.outputs[key_of(after)] = copies


def _dumped_by_a_chip(
    graph: ir.Graph, operators: Container[str], matching: Matching, stand_ins: Container[ir.Value]
) -> Iterator[ir.Value]:
    """The results of these operators that have a chip's file, and are to be judged."""
    for key, value in results_by_key(graph).items():
        maker, files = value.producer(), matching.outputs.get(key, ())
        is_chips = any(each.kind in ("raw", "converted") for each in files)
        if is_chips and maker and maker.op_type in operators and value not in stand_ins:
            yield value


def _only_result(value: ir.Value, op_type: str) -> ir.Value | None:
    """The result of the one node that reads the value, if that is of this operator."""
    readers = () if value.is_graph_output() else value.consumers()
    return readers[0].outputs[0] if [x.op_type for x in readers] == [op_type] else None
