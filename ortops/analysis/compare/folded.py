"""Files that are named after a node, and hold more or less than its work, as the compiler has regrouped that."""

import math
from collections.abc import Container, Iterator
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.metrics import LARGEST, as_floats, norm
from ortops.analysis.compare.recorded import Recorded
from ortops.analysis.tensor_keys import key_of, results_by_key
from ortops.chip.dump.claims import is_only_copy
from ortops.chip.dump.contents import FileError, Key
from ortops.chip.dump.matching import Matching
from ortops.definition import Array
from ortops.errors import InputError

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def foldable(graph: ir.Graph, matching: Matching) -> dict[Key, Key]:
    """For each dumped product, the result of the Mul or the Add behind it, if no file shows that this ran apart."""
    return {
        key_of(product): key_of(after)
        for product in _dumped_by_a_chip(graph, _PRODUCTS, matching)
        if (after := _only_result(product, "Mul") or _only_result(product, "Add"))
        and _has_no_kernel(after, matching)
    }


def holds_constant(recorded: Recorded, product: str, after: str, found: Array) -> bool:
    """Whether a product's file holds the factor or the bias behind it, by the chip's own inputs."""
    rerunner = recorded.rerunner
    group, value = rerunner.group(after, recorded), rerunner.values[product]
    if recorded.varying.intersection(group.nodes[-1].inputs) != {value}:
        return False
    with suppress(InputError), np.errstate(all="ignore"):
        steps = rerunner.steps(group, recorded.read)
        plain, folded = (as_floats(x) for y, x in steps if y is value or y is group.result)
        if found.shape == plain.shape == folded.shape:
            held = np.maximum(np.abs(plain), np.abs(folded)) < LARGEST
            to_plain, to_folded = (norm((as_floats(found) - x)[held]) for x in (plain, folded))
            return to_folded < min(to_plain, norm(folded[held]) / 4)
    return False


def pair_folded_relus(graph: ir.Graph, matching: Matching, stand_ins: Container[ir.Value]) -> None:
    """Take a dequantiser's file for that of the Relu behind it, if it has no negative number.

    The compiler folds that Relu in, also across a Concat, and leaves no record of it.
    """
    for value in _dumped_by_a_chip(graph, ("AscendDequant",), matching):
        joined = _only_result(value, "Concat")
        after = _only_result(joined or value, "Relu")
        if value in stand_ins or after is None or not _has_no_kernel(after, matching):
            continue
        with suppress(FileError):
            if not (matching.outputs[key_of(value)][0].stored < 0).any():
                files = matching.outputs.pop(key_of(value))
                if not joined:
                    matching.put_first(key_of(after), files)


def holds_sums(node: ir.Node | None, found: Array, exact: Array) -> bool:
    """Whether an AveragePool's file has the sums of its windows, which a node of the compiler's divides."""
    if node is None or node.op_type != "AveragePool" or found.shape != exact.shape:
        return False
    area, live = math.prod(node.attributes.get_ints("kernel_shape", ())), exact != 0
    if area == 1 or exact.dtype.kind != "f" or not live.any():
        return False
    # At the border, the divisor may be smaller.
    fits = np.abs(as_floats(found)[live] / exact[live] / area - 1) < 0.005
    return bool(fits.mean() > 0.1)


def _has_no_kernel(value: ir.Value, matching: Matching) -> bool:
    """Whether no file shows that the value's node has run by itself."""
    return all(map(is_only_copy, matching.outputs.get(key_of(value), ())))


def _dumped_by_a_chip(
    graph: ir.Graph, operators: Container[str], matching: Matching
) -> Iterator[ir.Value]:
    """The results of these operators that have a chip's file."""
    for key, value in results_by_key(graph).items():
        maker, files = value.producer(), matching.outputs.get(key, ())
        is_chips = any(each.kind in ("raw", "converted") for each in files)
        if is_chips and maker and maker.op_type in operators:
            yield value


def _only_result(value: ir.Value, op_type: str) -> ir.Value | None:
    """The result of the one node that reads the value, if that is of this operator."""
    readers = () if value.is_graph_output() else value.consumers()
    return readers[0].outputs[0] if [x.op_type for x in readers] == [op_type] else None
