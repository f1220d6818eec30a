"""Files that are named after one node, and hold the result of the next, which the compiler has folded in."""

from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

import onnx_ir as ir

from ortops.analysis.accuracy.metrics import Distance
from ortops.analysis.compare.reference import in_shape_of
from ortops.analysis.tensor_keys import key_of, results_by_key, varying
from ortops.chip.dump.contents import FileError
from ortops.chip.dump.matching import Matching
from ortops.errors import InputError
from ortops.model.graph import made_by
from ortops.runtime.stepping.executor import Executor, Policy

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def pair_folded_constants(
    executor: Executor, feeds: Mapping[str, Any], matching: Matching, stand_ins: Container[ir.Value]
) -> None:
    """Take a product's file for that of the factor or the bias behind it, if it is much nearer to that."""
    graph, following = executor.model.graph, dict[ir.Value, ir.Value]()
    for key, value in results_by_key(graph).items():
        is_chips = any(each.kind in ("raw", "converted") for each in matching.outputs.get(key, ()))
        after = (
            is_chips
            and made_by(value, *_PRODUCTS)
            and (_only_result(value, "Mul") or _only_result(value, "Add"))
        )
        if after and value not in stand_ins and key_of(after) not in matching.outputs:
            following[value] = after
    changing = varying(graph) if following else set()
    following = {
        x: y
        for x, y in following.items()
        if len(changing.intersection(x.consumers()[0].inputs)) == 1
    }
    before, errors = {y: x for x, y in following.items()}, dict[ir.Value, float]()
    with suppress(InputError):  # The comparison itself reports that.
        for node, place, array, _ in (
            executor.run(feeds, Policy(enters_branches=True)) if before else ()
        ):
            if (product := before.get(y := node.outputs[place], y)) in following:
                with suppress(FileError):
                    errors[y] = Distance().add(
                        array, in_shape_of(matching.outputs[key_of(product)][0], array)
                    )
    for x, y in following.items():
        if x in errors and y in errors and 2 * errors[y] < errors[x]:
            matching.outputs[key_of(y)] = matching.outputs.pop(key_of(x))


def pair_folded_relus(graph: ir.Graph, matching: Matching, stand_ins: Container[ir.Value]) -> None:
    """Take a dequantiser's file for that of the Relu behind it, if it has no negative number.

    The compiler folds that Relu in, also across a Concat, and leaves no record of it.
    """
    for key, value in results_by_key(graph).items():
        maker, copies = (
            value.producer(),
            [] if value in stand_ins else matching.outputs.get(key, []),
        )
        if (
            not (maker and maker.op_type == "AscendDequant" and copies)
            or copies[0].kind == "ortops"
        ):
            continue
        joined = _only_result(value, "Concat")
        if (after := _only_result(joined or value, "Relu")) is None or key_of(
            after
        ) in matching.outputs:
            continue
        with suppress(FileError):
            if not (copies[0].stored < 0).any():
                del matching.outputs[key]
                matching.outputs.update({} if joined else {key_of(after): copies})


def _only_result(value: ir.Value, op_type: str) -> ir.Value | None:
    """The result of the one node that reads the value, if that is of this operator."""
    readers = () if value.is_graph_output() else value.consumers()
    return readers[0].outputs[0] if [x.op_type for x in readers] == [op_type] else None
