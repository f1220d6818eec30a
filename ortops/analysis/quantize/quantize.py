"""`quantize`: an int8 deploy model from a float one, with its worst layers left in float."""

import functools
import gc
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from ortops.analysis.accuracy.causes import ReferenceCheck
from ortops.analysis.accuracy.outputs import Errors, largest, passes, tolerance_of, worst_of
from ortops.analysis.layers.rank import MAX_ERROR, ranked
from ortops.analysis.precision.trials import results_of
from ortops.analysis.quantize.calibration import (
    Grids,
    best_grids,
    candidate_grids,
    channel_means,
    layers_of,
)
from ortops.analysis.samples import Feeds, Samples, given_samples
from ortops.analysis.speed.work import may_multiply
from ortops.cann.chains import filters
from ortops.cann.folding import prune, unread
from ortops.cann.int8.writing import Rounded, ToInt8
from ortops.cann.options import fed_inputs
from ortops.definition import Array
from ortops.definition.nesting import all_nodes
from ortops.errors import InputError, suggestion, warn
from ortops.model.collector import collector_paused
from ortops.model.graph import label
from ortops.model.io.load import ModelSource, load
from ortops.model.io.overwrite_guard import overwrite_guard, will_write
from ortops.model.io.save import save, to_proto
from ortops.model.passes.inline import inline
from ortops.rewrite.rewriter import Rewriter
from ortops.runtime.feeds import Input, declared_inputs
from ortops.runtime.stepping.executor import Executor, Output, Policy, pin_seeds

_MARGIN = 0.85
"""The share of the limit to aim at, since other inputs than the samples err more."""
_QUANTISERS = ("AscendQuant", "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear")


@dataclass(frozen=True)
class Quantised:
    """A deploy model, and which of its layers compute in int8."""

    model: ir.Model
    int8_layers: list[str]
    float_layers: dict[str, str]
    """The layers with weights that stay in float, each with the reason."""
    share: float
    """Of those layers' multiplications on the samples, how many are in int8."""
    error: float
    """Of the outputs, on the samples."""
    max_error: float
    samples: int
    drawn: bool
    uncounted: int
    """How many fused nodes and bodies may multiply besides. They stay in float."""


def quantize(
    model: ModelSource,
    samples: Sequence[Feeds],
    *,
    max_error: float = MAX_ERROR,
    leave_in_float: Collection[str] = (),
    output: str | os.PathLike[str] | None = None,
) -> onnx.ModelProto:
    """Write a model in the deploy form of Huawei's quantisers.

    Args:
        model: A float model: a path, bytes or a ModelProto. It is not changed.
        samples: A dict of real inputs for each run to calibrate on.
        max_error: The worst layers stay in float until the outputs' relative error is below this.
        leave_in_float: The names of layers that are not to be quantised.
        output: Where to write the result as well, as for `lower`.
    """
    if samples is None:
        raise InputError("samples is None, expected real inputs to calibrate on")
    with overwrite_guard():
        if output is not None:
            will_write(Path(output))
        names = [leave_in_float] if isinstance(leave_in_float, str) else leave_in_float
        result = quantised(model, lambda inputs: given_samples(samples, inputs), max_error, names)
        if not result.int8_layers:
            warn(f"no layer could be quantised within an error of {max_error:g}")
        return to_proto(result.model) if output is None else save(result.model, Path(output))


@collector_paused()
def quantised(
    source: ModelSource,
    read_samples: Callable[[dict[str, Input]], Samples],
    max_error: float,
    leave_in_float: Collection[str],
) -> Quantised:
    model = load(source)
    inline(model, model.functions.keys())
    model.graph.inputs[:] = fed_inputs(model.graph)  # Old exporters list the weights too.
    model.ir_version = max(model.ir_version, 4)
    if found := next((x for x in all_nodes(model.graph) if x.op_type in _QUANTISERS), None):
        raise InputError(
            f"the model is quantised already, at '{label(found)}'; `ortops fix` gives it the deploy form"
        )
    work = _Quantiser(model, read_samples(declared_inputs(model)), _MARGIN * max_error)
    names = [label(each.node) for each in work.layers]
    if unknown := [x for x in leave_in_float if x not in (*names, *work.others)]:
        raise InputError(
            f"no layer with weights is called '{unknown[0]}'{suggestion(unknown[0], names)}"
        )
    left = dict.fromkeys(leave_in_float, "you asked for that")
    errors, grids = work.calibrated(left)
    while not passes(errors) and (rest := [x for x in names if x not in left]):
        ranking, _ = ranked(
            model.clone(), work.deployed(grids, left), lambda _: work.samples, _MARGIN * max_error
        )
        left |= dict.fromkeys(ranking.leave_in_float or rest, "its error is too large")
        errors, grids = work.calibrated(left)
    kept = [name for name in names if name not in left]
    share = sum(work.products[name] for name in kept) / max(work.products.total(), 1)
    count = len(work.samples.names)
    return Quantised(
        work.deployed(grids, left),
        kept,
        work.others | left,
        share,
        largest(errors),
        max_error,
        count,
        work.samples.drawn,
        sum(map(may_multiply, model.graph)),
    )


class _Quantiser:
    """Calibrates one model, and tries choices of its layers."""

    def __init__(self, model: ir.Model, samples: Samples, max_error: float) -> None:
        self._model, self.samples = model, samples
        self._exact = exact = _executor(model)
        self._tolerance = tolerance_of(exact.inference, max_error)
        if not (layers := layers_of(exact)):
            raise InputError("the model has no Conv, Gemm or MatMul with constant weights")
        self.layers = [each for each in layers if not each.obstacle]
        self.others = {label(each.node): each.obstacle for each in layers if each.obstacle}
        if not self.layers:
            first = layers[0]
            raise InputError(
                f"no layer can be quantised, first '{label(first.node)}': {first.obstacle}"
            )
        samples.require_fit(exact)
        self.products, evidence = Counter[str](), ReferenceCheck(exact)
        depths = {x.node: filters(x.node, x.weights).shape[1] for x in layers}

        def count(y: Output) -> None:
            if y.node in depths:
                self.products[label(y.node)] += np.size(y.computed) * depths[y.node]

        self._references = list[dict[str, Array]]()
        for name, feeds in zip(samples.names, samples.each(), strict=True):
            self._references.append(results_of(exact, feeds, Policy(), count))
            evidence.see(name, feeds, self._references[-1])
        evidence.judge()

    @functools.cached_property
    def _candidates(self) -> list[Grids]:
        """The best grid for each tensor, or one calibrator's for all."""
        candidates = candidate_grids(self._exact, self.layers, self.samples)
        return [best_grids(self._exact, self.layers, self.samples, candidates), *candidates[:2]]

    @functools.cached_property
    def _means(self) -> dict[ir.Value, Array]:
        return channel_means(self._exact, self.layers, self.samples)

    def calibrated(self, left: Collection[str]) -> tuple[Errors, Grids]:
        """The grids that give the least error with these layers left in float."""
        tried = ((self.errors_of(self.deployed(each, left)), each) for each in self._candidates)
        return min(tried, key=lambda each: (not passes(each[0]), largest(each[0])))

    def deployed(self, grids: Grids, left: Collection[str]) -> ir.Model:
        model = self._model.clone()
        nodes = dict(zip(self._exact.model.graph, model.graph, strict=True))
        spared, rewriter = unread(model), Rewriter(model)
        for layer in (each for each in self.layers if label(each.node) not in left):
            node, grid = nodes[layer.node], grids[layer.x]
            node.name = label(node)  # Its position will change.
            dtype = self._exact.inference.dtype(layer.x)
            weights = layer.rounded(grid.step, self._means.get(layer.x))
            ToInt8(node, Rounded(node, grid), *weights, dtype).apply(rewriter)
        prune(model, spared)
        return model

    def errors_of(self, deploy: ir.Model) -> Errors:
        gc.collect()  # Earlier models and their sessions are cycles, and the collector is paused.
        executor = _executor(deploy)
        pairs = zip(self._references, self.samples.each(), strict=True)
        return worst_of(
            self._tolerance.errors(y, results_of(executor, x, Policy())) for y, x in pairs
        )


def _executor(model: ir.Model) -> Executor:
    pin_seeds(copy := model.clone())
    return Executor(copy, reused=True)
