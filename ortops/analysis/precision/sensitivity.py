"""How much the rounding at each node adds to the outputs' error, estimated from one run.

Each input of a node is rounded by itself, which gives the node's gain: the relative error of its
result over that of the input. The gains are then multiplied from the outputs back, as in backpropagation.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.causes import DECIDING
from ortops.analysis.accuracy.meaning import MOVING
from ortops.analysis.accuracy.metrics import Distance
from ortops.analysis.compare.reruns import Narrowing
from ortops.analysis.samples import Feeds
from ortops.analysis.tensor_keys import varying
from ortops.cann.precision.assign import SIZING
from ortops.errors import InputError
from ortops.model.graph import branches_of, definition_of, is_random, reads_of
from ortops.runtime.stepping.executor import Executor, Policy, Run

_ROUNDING = 2.0**-12
"""The usual relative error of float16."""
_NEAREST = Narrowing(draw=0)
_MOST = 1e12


class _Edge(NamedTuple):
    """How an error passes from a node's input to its result."""

    source: ir.Value
    result: ir.Value
    gain: float
    loss: float
    """The relative error that rounding gives the source."""


def sensitivities(
    executor: Executor, feeds: Feeds, ends: Collection[str], nodes: Collection[ir.Node]
) -> dict[ir.Node, float]:
    """The most that one rounding at each node does to these outputs. Only `nodes` count their constants."""
    graph = executor.model.graph
    computed, edges = varying(graph, stop=("Shape", "Size")), list[_Edge]()
    run = executor.run(feeds, Policy(roundings={}, enters_branches=True))
    for node, place, y, _ in run:
        if (result := node.outputs[place]) in computed:
            edges += _edges(executor, run, result, y, None if node in nodes else computed)
    weights = defaultdict[ir.Value, float](float, {y: 1.0 for y in graph.outputs if y.name in ends})
    found = defaultdict[Any, float](float)
    for source, result, gain, loss in reversed(edges):
        through = min(gain * weights[result], _MOST)
        weights[source] = math.hypot(weights[source], through)
        maker = result.producer()
        found[maker] = max(found[maker], through * loss, weights[result] * _ROUNDING)
    return found


def _edges(
    executor: Executor, run: Run, result: ir.Value, y: Any, only: Collection[ir.Value] | None
) -> Iterator[_Edge]:
    node, place = result.producer(), result.index() or 0
    assert node is not None
    for branch in branches_of(node).values():
        yield _Edge(branch.outputs[place], result, 1, 0)
    reads = [] if branches_of(node) else reads_of(node)
    given = {x: run.live[x] for x in reads if x in run.live}
    sizing = node.inputs[SIZING.get(node.op_type, len(node.inputs)) :]
    is_plain = (
        node.op_type not in MOVING
        and not is_random(node)
        and isinstance(y, np.ndarray)
        and y.dtype.kind in "biuf"
    )
    for x in (each for each in reads if only is None or each in only):
        gain, loss = 1.0, _ROUNDING
        if is_plain and x not in sizing and (x in given or not definition_of(node)):
            rounded = _NEAREST.of(exact := run.array(x))
            loss = 0 if rounded is exact else Distance().add(exact, rounded)
            with suppress(InputError):
                other = (
                    executor.runner.run(node, reads, given | {x: rounded})[place] if loss else None
                )
                if other is not None and other.shape == y.shape:
                    gain = min(Distance().add(y, other) / loss, _MOST)
        # A decision that one rounding leaves alone may still turn with all that come before.
        yield _Edge(x, result, max(gain, node.op_type in DECIDING), loss)
