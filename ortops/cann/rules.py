"""What Huawei's ONNX parser does with any node. Rules about one operator live with that operator."""

from collections.abc import Collection, Iterator

import onnx_ir as ir

from ortops.definition.attributes import attributes_of
from ortops.definition.base import Operator
from ortops.definition.notes import Note, error, warning
from ortops.model.marks import file_imports
from ortops.model.nodes import definition_of
from ortops.model.support import unknown_operators
from ortops.shapes.inference import Inference

_USUAL_LAST_OPSET = 18


class CannRules:
    def __init__(self, model: ir.Model) -> None:
        self.inference = inference = Inference(model, report=True)
        self.imports = file_imports(model)
        self.unknown = unknown_operators(inference.model)

    def of_model(self) -> Iterator[Note]:
        if (opset := self.imports.get("", 0)) > _USUAL_LAST_OPSET:
            cause = f"the model imports opset {opset}, but most plugins stop at {_USUAL_LAST_OPSET}"
            yield warning(cause, f"export at opset {_USUAL_LAST_OPSET} or below")

    def of_node(self, node: ir.Node) -> Iterator[Note]:
        domain = _spelt(node.domain)
        if node.domain not in self.imports:
            yield error(f"the model has no opset import for domain '{domain}'", "add the import")
        if node in self.unknown:
            cause = f"{self.unknown[node].cause}"
            yield warning(cause, "ortops cannot tell whether CANN has a plugin for it")
        if definition := definition_of(node):
            yield from self._plugin(node, definition)
            for name, attribute in attributes_of(definition).items():
                found = node.attributes.get(name)
                if found is not None and found.type != attribute.kind:
                    cause = (
                        f"attribute '{name}' is {found.type.name}, but the parser reads only "
                        f"{attribute.kind.name} and silently drops its value"
                    )
                    yield warning(cause, f"write it as {attribute.kind.name}")
        if node in self.inference.read:
            op, arguments = self.inference.read[node]
            yield from op.notes("on_cann", arguments)

    def _plugin(self, node: ir.Node, definition: type[Operator]) -> Iterator[Note]:
        """The parser looks a node up by its exact domain, version and name."""
        plugins, version = definition.cann_opsets, self.imports.get(node.domain)
        if not plugins:
            cause = "no plugin of Huawei's ONNX parser is known for this operator"
            yield warning(cause, "to compile the model from ONNX, run `ortops lower` first")
        elif version is not None and version not in plugins.get(node.domain, ()):
            places = " or ".join(f"'{_spelt(d)}' at opset {_span(v)}" for d, v in plugins.items())
            cause = f"the parser has no plugin for it in domain '{_spelt(node.domain)}' at opset {version}"
            yield error(cause, f"use domain {places}")


def _spelt(domain: str) -> str:
    return domain or "ai.onnx"


def _span(versions: Collection[int]) -> str:
    if isinstance(versions, range) and len(versions) > 1:
        return f"{versions[0]} to {versions[-1]}"
    return ", ".join(map(str, versions))
