"""Rules on dialect nodes. What holds for one operator alone is in that operator's `on_cann`."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann import plugins
from ortops.cann.node import OldOpset, RuleDraft, RuleNode, given_inputs, is_unparsed
from ortops.cann.plugins import LAST_OPSET, format_runs, plugin_for
from ortops.cann.rule import WITHOUT_IT, node_rule
from ortops.definition import Builder, Note, Operator
from ortops.definition.attributes import attributes_of
from ortops.definition.base import LeaveAsIs
from ortops.definition.builder import BuildOptions, Fragment
from ortops.definition.nesting import all_nodes
from ortops.definition.notes import AtcRule
from ortops.definition.registry import lookup, spellings
from ortops.definition.schemas import at_lowest_opset
from ortops.model.graph import definition_of, is_standard
from ortops.model.metadata import marks
from ortops.model.passes.normalize import LEAST_OPSET
from ortops.rewrite.decompose import build, decomposed
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import FIX_THE_SIZES, CannotRewrite, NodeView
from ortops.rewrite.opsets.convert import converted
from ortops.rewrite.patterns import (
    Change,
    Diagnostic,
    Edit,
    Rewrite,
    SetAttributes,
    SetInputs,
    Unfixable,
    dialect_operators,
    replacement,
)
from ortops.rewrite.rewriter import Rewriter
from ortops.shapes.caveats import node_warnings
from ortops.shapes.dialect import Checked

_PLUGIN = "the operator's plugin; see its entry in operators.md"
_SLOTS = {"NPUIncreFlashAttention": (6,), "NPUPromptFlashAttention": (3, 5, 7, 9, 12)}
_USUAL_RULES = {"error": AtcRule.REFUSED, "warning": AtcRule.MISREAD}
_MASK_TYPES = (DataType.BOOL, DataType.INT8, DataType.UINT8)
_plugin_rule = functools.partial(node_rule, operators=dialect_operators, source=_PLUGIN)


@dataclass
class Lower(Rewrite):
    """Replaces a dialect node by its decomposition, without guards."""

    n: RuleNode

    def plan(self) -> Change:
        # A view of its own, as the decomposition does not depend on what the rule has looked at.
        n = NodeView(self.n.node, self.n.inference)
        if (checked := self.n.inference.checked.get(self.n.node)) is None:
            raise CannotRewrite("ortops cannot follow the types of its inputs")
        if not checked.op.implements("decompose"):
            raise CannotRewrite("it has no decomposition; write a plugin for it")
        checked = checked._replace(arguments=list(map(n.tracker.over, checked.arguments)))
        build_at, first = functools.partial(_lowered, n, checked), max(n.opset, LEAST_OPSET)
        return replacement(n, (Lower, checked.kind), lambda: at_lowest_opset(first, build_at))


def _lowered(n: NodeView, checked: Checked, opset: int) -> Fragment:
    g = Builder(opset, BuildOptions(fixed_opset=True, static=True, guards=False))
    try:
        fragment = build(g, checked, decomposed)
    except LeaveAsIs:
        raise CannotRewrite(FIX_THE_SIZES) from None
    if any(each.op_type == n.op_type and definition_of(each) for each in fragment.nodes):
        raise CannotRewrite("standard ONNX has no other operator for it")
    if opset == n.opset:
        return fragment
    for each in all_nodes(fragment.nodes):
        each.version = opset
    try:
        return converted(n, fragment, n.opset)
    except CannotRewrite as error:
        raise OldOpset(error) from error


def _move_to_default_domain(_: Rewriter, node: ir.Node, op_type: str) -> None:
    """Gives a node the domain and the name that ATC knows."""
    node.domain, node.op_type = "", op_type


def to_default_domain(n: RuleNode) -> Rewrite:
    """Moves the node there under a name that the parser has, or else lowers it. Other domains need an import."""
    definition = definition_of(n.node)
    for name in (n.op_type, definition.alias_of if definition else ""):
        if "" in plugin_for("", name):
            return Edit(_move_to_default_domain, n.node, name)
    return Lower(n)


def _lacks_plugin(n: RuleNode) -> bool:
    is_known = n.is_dialect or n.op_type in plugins.INFERENCE_ENGINE
    return is_known and not plugin_for(n.domain, n.op_type)


@node_rule("dialect-no-plugin", "refused", _lacks_plugin, fix="lowers it", source=_PLUGIN)
def _no_plugin(n: RuleNode) -> Diagnostic:
    """The parser has no plugin for a dialect operator. That is a warning for an operator of your
    own or of Huawei's closed inference engine, either of which may bring one.
    """
    definition, engine = definition_of(n.node), n.op_type in plugins.INFERENCE_ENGINE
    what = f"there is no plugin for {n.op_type} (E13010)"
    own = definition is not None and not definition.is_built_in()
    if engine or own:
        what += f", unless {'the inference engine' if engine else 'your own code'} adds one"
    fix = Lower(n) if definition else WITHOUT_IT
    return Diagnostic(what, fix, likely=engine or own)


def _has_plugin_elsewhere(n: RuleNode) -> bool:
    is_usual = is_standard(n.node) and n.op_type in plugins.STANDARD
    return is_unparsed(n) and not is_usual and bool(plugin_for(n.domain, n.op_type))


@node_rule(
    "dialect-opset",
    "refused",
    _has_plugin_elsewhere,
    fix="moves it to the default domain, changes the opset, or lowers it",
    source=_PLUGIN,
)
def _elsewhere(n: RuleNode) -> Diagnostic:
    """The parser has a dialect operator, but not in the node's domain or at its version."""
    plugin = {
        domain: versions
        for domain, listed in plugin_for(n.domain, n.op_type).items()
        if (versions := [each for each in listed if each not in n.lacking_opsets])
    }
    places = " or ".join(f"'{d or 'ai.onnx'}' at opset {format_runs(v)}" for d, v in plugin.items())
    what = (
        f"the parser has no plugin for it in domain '{n.domain or 'ai.onnx'}' at opset "
        f"{n.context.model.opset_imports[n.domain]}, only in {places or 'later releases'} (E16002)"
    )
    if not plugin and n.is_dialect:
        return Diagnostic(what, Lower(n))
    if n.domain or "" not in plugin:
        return Diagnostic(what, to_default_domain(n))
    lowers = n.is_dialect and n.opset <= LAST_OPSET
    fix = Lower(n) if lowers else Unfixable("export the model at such an opset")
    return Diagnostic(what, fix, opsets=plugin[""])


@_plugin_rule("dialect-input-count", "refused", fix="adds empty inputs")
def _slots(n: RuleNode) -> Diagnostic | None:
    """The plugins of flash attention count their inputs, empty names included, and take the mask
    only as the fifth.
    """
    if not (counts := _SLOTS.get(n.op_type)):
        return None
    places, what = given_inputs(n.node), ""
    if len(n.inputs) not in counts:
        what = f"it has {len(n.inputs)} inputs, but the parser takes only {format_runs(counts)}"
    fourth = n.inputs[3] if len(places) > 3 else None
    if "Prompt" in n.op_type and fourth and fourth.dtype in _MASK_TYPES:
        what = "its mask is the fourth input, which the parser reads as pse_shift"
        places.insert(3, None)
    if what and (count := next((each for each in counts if each >= len(places)), None)):
        return Diagnostic(what, SetInputs(n.node, [*places, *[None] * count][:count]))
    return None


def _as_parsed(g: Builder, n: RuleDraft) -> Results:
    """A dialect node without its attributes of another type, and with those that its notes give."""
    found = [
        each for rule in (AtcRule.IGNORED_ATTRIBUTE, AtcRule.MISREAD) for each in notes(n, rule)
    ]
    if not all(each.parsed for each in found) or not (definition := definition_of(n.node)):
        return None
    kinds = {name: each.kind for name, each in attributes_of(definition).items()}
    kept = {name: x for name, x in n.attributes.items() if x.type == kinds.get(name, x.type)}
    attributes: dict[str, Any] = kept | marks(n.node).implied
    for each in found:
        attributes.update(each.parsed)
    types = list(map(n.inference.dtype, n.node.outputs))
    return g.node(n.domain, n.op_type, n.inputs, attributes, types)


@node_rule(
    "dialect-attribute-type",
    "misread",
    dialect_operators,
    fix="writes it in the right type",
    likely=True,
    computes=_as_parsed,
)
def _attribute_types(n: RuleNode) -> Iterator[Diagnostic]:
    """An attribute has a neighbouring type, such as INT for FLOAT. Most plugins then keep their default."""
    if not ((read := n.inference.read.get(n.node)) and (definition := lookup(n.domain, n.op_type))):
        return
    for name, attribute in attributes_of(definition).items():
        if (found := n.attributes.get(name)) and found.type != attribute.kind:
            what = (
                f"attribute '{name}' is {found.type.name}, but the parser reads only "
                f"{attribute.kind.name} and silently drops its value"
            )
            is_lost = attribute.kind == ir.AttributeType.FLOAT and (
                found.type == ir.AttributeType.INT and int(np.float32(found.value)) != found.value
            )
            reason = f"a FLOAT cannot hold {found.value}; choose a value that it can"
            yield Diagnostic(what, Unfixable(reason) if is_lost else _spelt_out(n, read.op, name))


def _spelt_out(n: RuleNode, op: Operator, name: str) -> Change:
    """The node with one attribute as the operator has read it."""
    attribute = attributes_of(type(op))[name]
    value = getattr(op, attribute.field)
    return n.edit(
        **{name: ir.Attr(name, attribute.kind, int(value) if isinstance(value, bool) else value)}
    )


def notes(n: RuleNode, rule: AtcRule) -> list[Note]:
    """What the node's operator has to say under this rule."""
    found = n.context.notes(n.node)
    return [each for each in found if (each.rule or _USUAL_RULES[each.severity]) == rule]


def _respelling(n: RuleNode, note: Note) -> Change | None:
    """A default written out, or another name of the operator, if that answers the note."""
    op, arguments = n.inference.read[n.node]

    def answers(**changes: Any) -> bool:
        other = dataclasses.replace(op, site=dataclasses.replace(op.site, **changes))
        return note not in other.notes("on_cann", arguments)

    for name, each in attributes_of(type(op)).items():
        is_absent = name not in op.site.attributes and getattr(op, each.field) not in (None, ())
        if is_absent and answers(attributes=op.site.attributes | {name}):
            return _spelt_out(n, op, name)
    names = (name for name in spellings(type(op)) if answers(op_type=name))
    return next((SetAttributes(n.node, {}, name) for name in names), None)


@_plugin_rule("dialect-refused", "refused", fix="respells the node, or lowers it")
def _refused(n: RuleNode) -> Iterator[Diagnostic]:
    """The plugin or the kernel of a dialect operator refuses these attributes, types or shapes."""
    for note in notes(n, AtcRule.REFUSED):
        yield Diagnostic(note.cause, _respelling(n, note) or Lower(n))


@_plugin_rule("dialect-other-name", "refused", fix="renames the node's type")
def _other_name(n: RuleNode) -> Iterator[Diagnostic]:
    """NPURmsNorm has three inputs, as torch_npu writes it. The parser knows that as NPUAddRmsNorm."""
    for note in notes(n, AtcRule.OTHER_NAME):
        yield Diagnostic(note.cause, SetAttributes(n.node, {}, "NPUAddRmsNorm"))


@_plugin_rule(
    "dialect-ignored-attribute", "misread", fix="lowers it", likely=True, computes=_as_parsed
)
def _ignored(n: RuleNode) -> Iterator[Diagnostic]:
    """The plugin does not pass on an attribute, whose value matters here."""
    for note in notes(n, AtcRule.IGNORED_ATTRIBUTE):
        yield Diagnostic(note.cause, Lower(n))


@_plugin_rule(
    "dialect-misread", "misread", fix="writes out a default", likely=True, computes=_as_parsed
)
def _misread(n: RuleNode) -> Iterator[Diagnostic]:
    """The plugin or the kernel reads a dialect node otherwise than its exporter meant it."""
    for note in notes(n, AtcRule.MISREAD):
        yield Diagnostic(note.cause, _respelling(n, note) or Unfixable(note.advice))


@_plugin_rule("dialect-remark", "note")
def _remarks(n: RuleNode) -> Iterator[Diagnostic]:
    """Something about a dialect node that is worth knowing before you compare it with the chip."""
    for note in (*node_warnings(n.inference, n.node), *notes(n, AtcRule.REMARK)):
        yield Diagnostic(note.cause, Unfixable(note.advice))
