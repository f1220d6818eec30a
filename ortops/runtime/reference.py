"""Runs a whole model as the reference: by the standard, where a bare session would not."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from ortops.definition.nesting import all_nodes
from ortops.errors import Unsupported, warn
from ortops.model.io.load import ModelSource, load
from ortops.model.io.overwrite_guard import MODEL, will_read
from ortops.model.io.scan import is_ort_format
from ortops.model.ort_probe import quiet_options
from ortops.model.tensors import holds_float16
from ortops.runtime.feeds import Input, declared_inputs, inputs_of
from ortops.runtime.session import Backend, InferenceSession, reference_session
from ortops.runtime.simulation import Rounder
from ortops.runtime.stepping.executor import Executor, Policy


class Runner(NamedTuple):
    """An opened model: its inputs, and a function that runs it."""

    inputs: dict[str, Input]
    run: Callable[[Mapping[str, Any]], dict[str, Any]]
    """From the inputs to the outputs, both by name."""


def open_reference(path: ModelSource, backend: Backend, precision: Rounder | None) -> Runner:
    """Open a model without ONNX Runtime's optimisers, some of which change results.

    A float16 model runs node by node, as in a dump, since a session hides its overflows. So does a
    quantised one, of which a session would hold all weights in float.
    """
    if not isinstance(path, Path):
        return _stepping(Executor(path, backend, precision))
    will_read(path, MODEL)
    model = _readable(path)
    halves = bool(model and precision is None and holds_float16(model))
    operators = {node.op_type for node in all_nodes(model.graph)} if model else set()
    # What a SequenceMap gives has no known type, which the next step would need.
    if model and (halves or "DequantizeLinear" in operators) and "SequenceMap" not in operators:
        return _stepping(Executor(model, backend, precision))
    kind, is_unread = reference_session(model) if model else InferenceSession, model is None
    del model  # Its weights would be in memory twice.
    session = kind(path, quiet_options(threads=0), backend=backend, precision=precision)
    ends = (*session.get_inputs(), *session.get_outputs())
    if halves or (is_unread and any(end.type == "tensor(float16)" for end in ends)):
        warn(f"{path} runs in one session, where a float16 overflow may pass unseen")
    names = [end.name for end in session.get_outputs()]
    return Runner(
        inputs_of(session), lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))
    )


def _readable(path: Path) -> ir.Model | None:
    """The model, or None if only ONNX Runtime reads it. Loading also refuses the nodes that would abort it."""
    try:
        return None if is_ort_format(path) else load(path)
    except Unsupported:
        return None


def _stepping(executor: Executor) -> Runner:
    outputs = executor.model.graph.outputs

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        found = executor.outputs(feeds, Policy(looks_ahead=True))
        return {y.name or "": executor.narrowed(y, found[y.name or ""]) for y in outputs}

    return Runner(declared_inputs(executor.model), run)
