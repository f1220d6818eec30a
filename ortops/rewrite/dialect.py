"""Replaces every dialect node of a model. `lower`, `bind` and sessions differ only in by what."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.definition.base import LeaveAsIs
from ortops.definition.builder import RUN_NUMBER, BuildOptions, Fragment
from ortops.definition.nesting import all_nodes, subgraphs
from ortops.definition.schemas import NeedsOpset, at_lowest_opset
from ortops.errors import InputError, NodeError, warn
from ortops.model.graph import EARLY, definition_of, is_early, label, opset_of
from ortops.model.passes.inline import inline
from ortops.model.passes.normalize import LEAST_OPSET
from ortops.rewrite.decompose import Emit, Facts, Recipe, Use
from ortops.rewrite.legalize import Target, apply
from ortops.rewrite.node_view import NodeView
from ortops.rewrite.opsets.convert import ConversionError, conversions, set_opset
from ortops.rewrite.opsets.formulas.table import FORMULAS
from ortops.rewrite.patterns import (
    NO_CHANGE,
    Change,
    Diagnostic,
    Pattern,
    PinExtents,
    Rewrite,
    dialect_operators,
)
from ortops.rewrite.rewriter import Rewriter, Source
from ortops.shapes.annotate import repair_declarations
from ortops.shapes.inference import Inference

Chosen = Callable[[ir.Node], bool]


@dataclass
class Stamp(Change):
    """Puts a template in the place of a dialect node, or of a group of nodes that ends in it."""

    node: ir.Node
    use: Use
    ports: Sequence[tuple[ir.Node, int]] = ()
    """A group's inputs, each as a node and a place, since the value there may yet be replaced."""
    absorbed: Sequence[ir.Node] = ()
    """The other nodes of the group, the last first."""
    retypes: bool = False
    """Whether the result, which only such groups read, has another type from now on."""

    def apply(self, rewriter: Rewriter) -> None:
        inputs = [node.inputs[place] for node, place in self.ports] or self.node.inputs
        blamed = self.ports[0][0] if self.ports else self.node
        if self.retypes:
            self.node.outputs[0].type = self.node.outputs[0].shape = None
        rewriter.stamp(self.node, self.use, inputs, Source(label(blamed), blamed.op_type))
        for node in self.absorbed:
            rewriter.replace(node, Fragment([], [], [None] * len(node.outputs)))


Fuse = Callable[[Inference, Recipe], list[Stamp]]
"""Finds groups of nodes that run faster together."""


@dataclass
class Decompose(Rewrite):
    """Builds a dialect node by the recipe."""

    node: ir.Node
    inference: Inference
    recipe: Recipe
    facts: Facts
    repeated: bool
    """Whether the node is in a Loop or a Scan."""

    def plan(self) -> Change:
        node, inference = self.node, self.inference
        if (checked := inference.checked.get(node)) is None or node in inference.faults:
            raise inference.faults.get(node) or _untyped(inference, node)
        try:
            use = self.recipe.use(inference.cache, checked, self.facts.met(node, checked))
        except LeaveAsIs:
            self.facts.passed(node)
            return NO_CHANGE
        except NeedsOpset as need:
            raise _needed_by(node, need.opset, need.feature) from None
        except InputError as error:
            raise NodeError(label(node), node.op_type, str(error)) from error.__cause__
        if self.repeated and use.template.run_number:
            cause = "it draws in a Loop or Scan, where every trip would repeat the same numbers"
            raise NodeError(label(node), node.op_type, f"{cause}; use random='runtime'")
        self.facts.passed(node, checked.requirements)
        return Stamp(node, use)


class DialectTarget(Target[Pattern]):
    """A model without dialect nodes."""

    def __init__(self, inference: Inference, recipe: Recipe, fused: Sequence[Stamp] = ()) -> None:
        super().__init__(inference, [Pattern(dialect_operators, self._match)])
        nodes = all_nodes(inference.model.graph)
        self._recipe, self._facts = recipe, Facts(nodes)
        self._fused = {each.node: each for each in fused}
        self.absorbed = {node for each in fused for node in each.absorbed}
        loops = (x for x in nodes if x.attributes.data and x.op_type != "If" and subgraphs(x))
        self._repeated = {node for loop in loops for node in all_nodes([loop])[1:]}

    def _match(self, n: NodeView) -> Diagnostic | None:
        if (node := n.node) in self.absorbed:
            return None
        fix = self._fused.get(node) or Decompose(
            node, self.inference, self._recipe, self._facts, node in self._repeated
        )
        return Diagnostic("it is of the dialect", fix)


class Rewritten(NamedTuple):
    """Where the new nodes came from, and why the opset changed."""

    origins: dict[ir.Node, Source]
    opset_reason: str
    """Why the opset was changed, if it was."""


def rewrite(
    inference: Inference,
    emit: Emit,
    options: BuildOptions,
    opset: int | None = None,
    *,
    only: Chosen = lambda _: True,
    fuse: Fuse | None = None,
) -> Rewritten:
    """Rewrite the model in place, at `opset` or else at the lowest that serves."""
    attempt = functools.partial(_rewrite, emit=emit, options=options, only=only, fuse=fuse)
    source = inference.model.opset_imports[""]
    if opset is None and source < LEAST_OPSET:
        with contextlib.suppress(ConversionError):  # Some old nodes have no newer form.
            return attempt(inference, LEAST_OPSET, fixed=False)
        inference = Inference(inference.model)  # Its functions have been inlined.
    return attempt(inference, opset or source, fixed=opset is not None)


def _rewrite(
    inference: Inference,
    version: int,
    *,
    emit: Emit,
    options: BuildOptions,
    only: Chosen,
    fuse: Fuse | None,
    fixed: bool,
) -> Rewritten:
    model, reason = inference.model, f"ortops writes none below {LEAST_OPSET}"
    source, tried = model.opset_imports[""], set[int]()
    while True:
        if version != source and model.functions:
            inline(model, model.functions.keys())  # Their nodes need converting too.
            inference = Inference(model)
        nodes, recipe, fused = all_nodes(model.graph), Recipe(emit, options, version), []
        with contextlib.suppress(NeedsOpset):  # The nodes will ask for it, if they need it too.
            fused = fuse(inference, recipe) if fuse else []
        try:
            chosen = list(filter(only, nodes))
            _require_early_operators(model, chosen, version)
            dialect = DialectTarget(inference, recipe, fused)
            decomposed = dialect.legalize(dialect.matches(chosen))
            break
        except NeedsOpset as need:
            tried.add(version)
            if fixed or need.opset in tried:
                conflict = "" if fixed else f", but {reason}"
                raise InputError(
                    f"cannot convert to opset {version}: {need.feature}{conflict}"
                ) from None
            version, reason = need.opset, need.feature
    gone = {*decomposed.nodes, *dialect.absorbed}
    others = [each for each in nodes if each not in gone]
    converted = conversions(
        inference, version, [n for n in others if only(n) or not is_early(n, version)]
    )
    for node, checked in inference.checked.items():
        for caveat in checked.op.notes("caveats", checked.arguments):
            warn(str(NodeError(label(node), node.op_type, caveat.cause)))

    # Nothing below fails, so a refusal leaves the model fit for another attempt.
    repair_declarations(inference, gone)
    # Before IR version 4, an initializer had to be an input.
    stores = model.ir_version >= 4 and (options.python_op is not None or not options.guards)
    rewriter = Rewriter(model, stores=stores)
    if decomposed.changes or converted.changes:
        for value, shape in inference.disputed.items():
            PinExtents(value, shape).apply(rewriter)
    apply(rewriter, decomposed.changes)
    rewriter.finish()
    stamps = (change for _, change in decomposed.changes if isinstance(change, Stamp))
    _add_run_number(rewriter, [x for each in stamps if (x := each.use.template.run_number)])
    apply(rewriter, converted.changes)
    set_opset(model, version)
    return Rewritten(rewriter.origins, reason if version != source else "")


def refusals(
    inference: Inference, emit: Emit, options: BuildOptions
) -> Iterator[tuple[ir.Node, str]]:
    """Each dialect node at which `rewrite` would fail, with the cause. The model is left as it is."""

    @functools.cache
    def target(opset: int) -> DialectTarget:
        return DialectTarget(inference, Recipe(emit, options, opset))

    def build(node: ir.Node, opset: int) -> object:
        return target(opset).legalize(target(opset).matches([node]))

    first = max(inference.model.opset_imports[""], LEAST_OPSET)
    for node in filter(definition_of, all_nodes(inference.model.graph)):
        try:
            with contextlib.suppress(NeedsOpset):
                at_lowest_opset(first, functools.partial(build, node))
        except NodeError as fault:
            if fault.node == label(node):
                yield node, fault.cause


def _require_early_operators(model: ir.Model, nodes: Sequence[ir.Node], opset: int) -> None:
    """Ask for the opset of a node that came before its time, unless a formula can write it at any."""
    for node in nodes:
        if (
            node.op_type in EARLY
            and is_early(node, max(opset, model.opset_imports[""]))
            and node.op_type not in FORMULAS
            and node.op_identifier() not in model.functions
        ):
            raise _needed_by(node, opset_of(node, opset), node.op_type)


def _needed_by(node: ir.Node, opset: int, feature: str) -> NeedsOpset:
    return NeedsOpset(opset, f"node '{label(node)}' needs opset {opset} for {feature}")


def _untyped(inference: Inference, node: ir.Node) -> NodeError:
    """The first cause of an input that has no type."""
    culprit, gap = node, None
    while value := next((v for v in culprit.inputs if v and not inference.types.get(v)), None):
        gap, producer = value, value.producer()
        if producer is None:
            break
        if producer in inference.faults:
            return inference.faults[producer]
        culprit = producer
    if gap is None:  # Inference never reached the node, because the one around it is faulty.
        unreached = NodeError(label(node), node.op_type, "lies in a subgraph that never runs")
        return next(iter(inference.faults.values()), unreached)
    source = "" if gap.producer() is None else f", from '{label(culprit)}' ({culprit.op_type}),"
    cause = f"the type of '{gap.name}'{source} is unknown; declare it in the model"
    return NodeError(label(node), node.op_type, cause)


def _add_run_number(rewriter: Rewriter, placeholders: list[ir.Value]) -> None:
    if not placeholders:
        return
    model, graph = rewriter.model, rewriter.model.graph
    if model.ir_version < 4:  # Until then, an input with an initializer was just a constant.
        model.ir_version = 4
        for constant in [value for value in graph.inputs if value.is_initializer()]:
            graph.inputs.remove(constant)
    name = rewriter.value_names.fresh(RUN_NUMBER)
    run = ir.val(name, ir.DataType.INT64, [], const_value=ir.Tensor(np.array(0), name=name))
    graph.inputs.append(run)
    graph.register_initializer(run)
    for placeholder in placeholders:
        placeholder.replace_all_uses_with(run)
