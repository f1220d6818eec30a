"""Files that are named after a node, and hold more or less than its work, as the compiler has regrouped that."""

import math
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.metrics import LARGEST, as_floats, float_pair, norm
from ortops.analysis.compare.recorded import Recorded
from ortops.analysis.compare.reference import in_shape_of
from ortops.analysis.compare.reruns import Rerunner
from ortops.analysis.tensor_keys import key_of, results_by_key
from ortops.chip.dump.claims import is_only_copy
from ortops.chip.dump.contents import FileError
from ortops.chip.dump.matching import Matching
from ortops.definition import Array
from ortops.errors import InputError
from ortops.runtime.stepping.executor import Executor

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def pair_folded_constants(
    executor: Executor, feeds: Mapping[str, Any], matching: Matching, stand_ins: Container[ir.Value]
) -> None:
    """Take a product's file for that of the factor or the bias behind it, if the chip's own inputs give that."""
    products = _dumped_by_a_chip(executor.model.graph, _PRODUCTS, matching, stand_ins)
    behind = {
        product: after
        for product in products
        if (after := _only_result(product, "Mul") or _only_result(product, "Add"))
        and _has_no_kernel(after, matching)
    }
    if not behind:
        return
    names = (rerunner := Rerunner(executor)).names
    files = {x: matching.outputs[key_of(x)][0] for x in names if key_of(x) in matching.outputs}
    recorded = Recorded(rerunner, feeds, {names[x]: files[x] for x in files})
    for product, after in behind.items():
        if recorded.varying.intersection(product.consumers()[0].inputs) != {product}:
            continue
        recorded.reach(names[product])
        with suppress(InputError):  # The comparison itself reports that.
            steps = rerunner.steps(rerunner.group(names[after], recorded), recorded.read)
            exact = {y: array for y, array in steps if y is product or y is after}
            found, held = in_shape_of(files[product], exact[product]), product
            if _is_rather(found, exact[after], exact[product]):
                _hand_on(product, held := after, matching)
            recorded.add(names[held], files[product], found, exact[held])


def pair_folded_relus(graph: ir.Graph, matching: Matching, stand_ins: Container[ir.Value]) -> None:
    """Take a dequantiser's file for that of the Relu behind it, if it has no negative number.

    The compiler folds that Relu in, also across a Concat, and leaves no record of it.
    """
    for value in _dumped_by_a_chip(graph, ("AscendDequant",), matching, stand_ins):
        joined = _only_result(value, "Concat")
        after = _only_result(joined or value, "Relu")
        if after is None or not _has_no_kernel(after, matching):
            continue
        with suppress(FileError):
            if (matching.outputs[key_of(value)][0].stored < 0).any():
                continue
            if joined:
                del matching.outputs[key_of(value)]
            else:
                _hand_on(value, after, matching)


def holds_sums(node: ir.Node | None, found: Array, exact: Array) -> bool:
    """Whether an AveragePool's file has the sums of its windows, which a node of the compiler's divides."""
    if node is None or node.op_type != "AveragePool" or exact.dtype.kind != "f":
        return False
    area = math.prod(node.attributes.get_ints("kernel_shape", ()))
    return _is_rather(found, exact * np.float32(area), exact)


@np.errstate(all="ignore")
def _is_rather(found: Array, this: Array, that: Array) -> bool:
    """Whether a tensor is near to `this`, and nearer than to `that`. What float16 cannot hold says nothing."""
    if not found.shape == this.shape == that.shape:
        return False
    (this, that), found = float_pair(this, that), as_floats(found)
    held = np.maximum(np.abs(this), np.abs(that)) < LARGEST
    return norm((found - this)[held]) < min(norm((found - that)[held]), norm(this[held]) / 4)


def _has_no_kernel(value: ir.Value, matching: Matching) -> bool:
    """Whether no file shows that the value's node has run by itself."""
    return all(map(is_only_copy, matching.outputs.get(key_of(value), ())))


def _hand_on(value: ir.Value, after: ir.Value, matching: Matching) -> None:
    files = matching.outputs
    files[key_of(after)] = [*files.pop(key_of(value)), *files.get(key_of(after), ())]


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
