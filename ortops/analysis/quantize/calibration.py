"""Chooses the grid of each layer's input, and rounds its weights."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.analysis.accuracy.metrics import Distance
from ortops.analysis.samples import Samples
from ortops.cann.anchors import Grid
from ortops.cann.chains import filters
from ortops.cann.int8.writing import channel_axis, why_not_int8
from ortops.definition import Array
from ortops.errors import InputError
from ortops.model.graph import definition_of, reads_of
from ortops.runtime.stepping.constants import Constants
from ortops.runtime.stepping.executor import Executor, Run

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_PERCENTILES, _BINS = (99.999, 99.99, 99.9), 2048
_LARGEST_BIAS = 2**30
"""In steps. The other half of int32 is for the products."""

Grids = dict[ir.Value, Grid]


class FloatLayer(NamedTuple):
    """A float layer that may be quantised."""

    node: ir.Node
    x: ir.Value
    weights: Array
    bias: Array | None
    obstacle: str
    """Why it cannot be quantised, if so."""

    def rounded(self, step: float, means: Array | None) -> tuple[Array, Array, Array | None]:
        """The weights in int8, their steps by channel, and the bias on its grid, for this step of the input.

        A channel with tiny weights gets a coarser step, as its bias would wrap around otherwise.
        The bias makes up for what the rounded weights add on average, given the `means` of the input's channels.
        """
        axis, weights = channel_axis(self.node, self.weights), self.weights.astype(np.float32)
        others = tuple(each for each in range(weights.ndim) if each != axis)
        steps = np.abs(weights).max(others, keepdims=True, initial=0).astype(np.float64) / 127
        bias = self.bias
        if is_whole := bias is not None and bias.shape == (steps.size,):
            steps = np.maximum(
                steps, np.abs(bias.astype(np.float64)).reshape(steps.shape) / step / _LARGEST_BIAS
            )
        steps = np.maximum(steps, float(np.finfo(np.float32).tiny) * 2**10 / min(step, 1))
        integers = np.rint(weights / steps.astype(np.float32))
        if is_whole and means is not None and self.node.op_type in ("Conv", "Gemm"):
            errors = filters(self.node, integers * steps - weights)
            groups = self.node.attributes.get_int("group", 1)
            shape = groups, len(errors) // groups, len(means) // groups, -1
            by_channel = errors.reshape(shape).sum(3)
            bias = bias - (by_channel @ means.reshape(groups, -1, 1)).ravel()
        if is_whole:
            scales = (steps.ravel() * step).astype(np.float32).astype(np.float64)
            bias = np.rint(bias / scales) * scales
        return integers.astype(np.int8), steps, bias


def layers_of(executor: Executor) -> list[FloatLayer]:
    """The layers of the main graph that have constant weights."""
    inference, constants = executor.inference, Constants(executor.inference)
    layers = []
    for node in executor.model.graph:
        if node.domain or node.op_type not in _LAYERS or definition_of(node):
            continue
        x, given, added = (*node.inputs, None)[:3]
        if x is None or x in constants or (weights := constants.of(given)) is None:
            continue
        bias, reason = constants.of(added), why_not_int8(node, weights)
        if inference.dtype(x) not in (DataType.FLOAT, DataType.FLOAT16):
            reason = "it computes in neither float32 nor float16"
        elif added and bias is None:
            reason = "its bias is not constant"
        elif not all(np.isfinite(each).all() for each in (weights, bias) if each is not None):
            reason = "its weights are not finite"
        layers.append(FloatLayer(node, x, weights, bias, reason))
    return layers


def _at_layers(
    executor: Executor, layers: list[FloatLayer], samples: Samples
) -> Iterator[tuple[FloatLayer, Run, Array]]:
    """Each layer on each sample, with its result, while its inputs are still in memory."""
    by_node = {each.node: each for each in layers}
    for feeds in samples.each():
        run = executor.run(feeds)
        yield from ((by_node[node], run, y) for node, _, y, _ in run if node in by_node)


def channel_means(
    executor: Executor, layers: list[FloatLayer], samples: Samples
) -> dict[ir.Value, Array]:
    """Of the inputs of the layers that have a bias, along axis 1."""
    found = defaultdict[ir.Value, list[Array]](list)
    for layer, run, _ in _at_layers(executor, layers, samples):
        if layer.bias is not None and (x := run.array(layer.x)).size:
            found[layer.x].append(x.mean((0, *range(2, x.ndim)), np.float64))
    return {x: np.mean(each, 0) for x, each in found.items()}


def candidate_grids(executor: Executor, layers: list[FloatLayer], samples: Samples) -> list[Grids]:
    """The grids that ONNX Runtime's calibrators offer.

    The whole range of each tensor comes first, and then percentiles of it."""
    from onnxruntime.quantization.calibrate import HistogramCollector  # Slow to import.

    collector = HistogramCollector("percentile", False, _BINS, 0, 100, "same")
    first = {each.x: each.node for each in reversed(layers)}

    def tensors() -> Iterator[tuple[ir.Value, Array]]:
        for layer, run, _ in _at_layers(executor, layers, samples):
            if first[layer.x] is layer.node and (x := run.array(layer.x)).size:
                yield layer.x, x.astype(np.float32, copy=False)

    # The first values set the width of the bins, so a quiet sample would ask for billions of them.
    ends = defaultdict[ir.Value, list[float]](list)
    for value, x in tensors():
        ends[value] += x.min(), x.max()
        if not np.isfinite(ends[value][-2:]).all():
            raise InputError(
                f"'{value.name}' is not finite on these samples; give inputs that the model is made for"
            )
    collector.collect_value({x: np.array([min(each), max(each)]) for x, each in ends.items()})
    for value, x in tensors():
        collector.collect_value({value: x})
    ranges = [{x: each[2:4] for x, each in collector.histogram_dict.items()}]
    for collector.percentile in _PERCENTILES:
        with redirect_stdout(io.StringIO()):
            ranges.append(collector.compute_percentile())
    return [{x: _grid(*each.get(x, (0, 0))[:2]) for x in first} for each in ranges]


def _grid(low: Any, high: Any) -> Grid:
    """An int8 grid with a point at 0, which padding needs."""
    low, high = min(float(low), 0), max(float(high), 0)
    step = 1 / float(np.float32(255 / (high - low))) if high - low > 1e-30 else 1.0
    return Grid(step, int(np.clip(round(-128 - low / step), -128, 127)), DataType.INT8)


def best_grids(
    executor: Executor, layers: list[FloatLayer], samples: Samples, candidates: list[Grids]
) -> Grids:
    """For each tensor, the candidate with which its layers' results change least."""
    errors = defaultdict[tuple[ir.Value, int], Distance](Distance)
    for layer, run, y in _at_layers(executor, layers, samples):
        reads = reads_of(layer.node)
        given: Mapping[ir.Value, Any] = {x: run.live[x] for x in reads if x in run.live}
        for place, grids in enumerate(candidates):
            inputs = {**given, layer.x: _on_grid(given[layer.x], grids[layer.x])}
            errors[layer.x, place].add(y, executor.runner.run(layer.node, reads, inputs)[0])
    return {
        x: candidates[min(range(len(candidates)), key=lambda place: errors[x, place].value)][x]
        for x in candidates[0]
    }


def _on_grid(x: Array, grid: Grid) -> Array:
    step = np.float32(grid.step)
    steps = np.rint(x.astype(np.float32) / step).clip(-128 - grid.zero, 127 - grid.zero)
    return np.asarray(steps * step, x.dtype)
