"""`check`: everything that is wrong with a model, in one go."""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from ortops.analysis.runtime_rules import RuntimeRules
from ortops.cann.rules import CannRules
from ortops.definition.attributes import attributes_of
from ortops.definition.dtypes import type_name
from ortops.definition.notes import Note, Severity, error, warning
from ortops.definition.tensor_type import TensorType
from ortops.errors import InternalError, OrtOpsError, OrtOpsWarning, suggestion
from ortops.model.collector import collector_paused
from ortops.model.functions import inline
from ortops.model.load import load
from ortops.model.nodes import definition_of, label
from ortops.model.source import ModelSource
from ortops.shapes.annotate import contradicts
from ortops.shapes.inference import Inference

TARGETS: dict[str, type[RuntimeRules | CannRules]] = {
    "onnxruntime": RuntimeRules,
    "cann": CannRules,
}


@dataclass(frozen=True)
class Finding:
    severity: Severity
    node: str
    """The node's name. Empty if the finding concerns the whole model."""
    operator: str
    message: str
    advice: str

    def __str__(self) -> str:
        where = f"node '{self.node}' ({self.operator})" if self.node else "the model"
        return f"{self.severity}: {where}: {self.message}; {self.advice}"


@collector_paused()
def check(
    model: ModelSource, target: Literal["onnxruntime", "cann"] = "onnxruntime"
) -> list[Finding]:
    """All findings, in the order of the nodes. Only a file that cannot be read raises.

    For "onnxruntime", an error is what ortops cannot run, and a warning what only ortops runs. For
    "cann", an error is what Huawei's parser refuses, and a warning what it reads differently.
    """
    if target not in TARGETS:
        raise OrtOpsError(f"target is {target!r}, expected 'onnxruntime' or 'cann'")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OrtOpsWarning)  # They come back as findings.
        loaded = load(model)
    inline(loaded, loaded.functions.keys())
    rules = TARGETS[target](loaded)
    inference = rules.inference
    findings = [
        Finding(note.severity, "", "", note.cause, note.advice) for note in rules.of_model()
    ]
    for node in loaded.graph.all_nodes():
        for notes in (_of_any_target(inference, node), rules.of_node(node)):
            try:
                for note in notes:
                    findings.append(
                        Finding(note.severity, label(node), node.op_type, note.cause, note.advice)
                    )
            except InternalError as bug:
                raise bug.at(label(node), node.op_type) from bug.__cause__
            except OrtOpsError:  # The rules of a node that is faulty anyway may stumble over that.
                continue
    return findings


def _of_any_target(inference: Inference, node: ir.Node) -> Iterator[Note]:
    if node in inference.faults:
        hint = f"; `ortops ops {node.op_type}` says what it takes" if definition_of(node) else ""
        # A branch may never run at the shapes that its standard nodes cannot take.
        report = error if node.graph is inference.model.graph or hint else warning
        yield report(inference.faults[node].cause, f"correct the node or its inputs{hint}")
    if definition := definition_of(node):
        own = attributes_of(definition)
        for name in itertools.filterfalse(own.__contains__, node.attributes):
            cause = f"the unknown attribute '{name}' is ignored{suggestion(name, own)}"
            yield warning(cause, "remove it, or correct its name")
    for value in node.outputs:
        found = inference.types.get(value)
        if not isinstance(found, TensorType) or node in inference.faults:
            continue
        if value.dtype and value.dtype != found.dtype:
            cause = (
                f"output '{value.name}' is declared as {type_name(value.dtype)}, but is {found!r}"
            )
            yield error(cause, "correct the declared type")
        elif contradicts(value, found):
            cause = f"output '{value.name}' is declared with shape {value.shape}, but is {found!r}"
            yield warning(cause, "correct or remove the declared shape; ortops ignores it")
    if node in inference.read:
        op, arguments = inference.read[node]
        yield from op.notes("caveats", arguments)
