"""A model as ATC compiles it: what the chip computes in the place of each misread node, and how it rounds."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.chips import SATURATING
from ortops.cann.context import RuleContext
from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.options import InputSizes, Options, fed_inputs
from ortops.cann.precision.assign import Chooser
from ortops.cann.recorded import with_recorded
from ortops.cann.rule import Rule
from ortops.cann.target import RuleMatch, at_sizes
from ortops.definition import Array, TensorType
from ortops.definition.builder import Fragment
from ortops.definition.dtypes import HALVES
from ortops.definition.nesting import all_nodes
from ortops.errors import InputError, NodeError, warn
from ortops.model.graph import label
from ortops.model.metadata import record_origins
from ortops.model.passes.inline import inline
from ortops.rewrite.node_view import CannotRewrite
from ortops.rewrite.opsets.convert import fragment_of
from ortops.runtime.rounding import Misreading, with_misreadings
from ortops.runtime.simulation import Roundings
from ortops.shapes.cache import Cache
from ortops.shapes.inference import Inference
from ortops.shapes.types import Type


class Compilation:
    """The Rounder for one model and one target. Without `misreads`, it only rounds.

    Misreadings are looked for at the sizes of the `samples` too, or else at those of the options.
    """

    def __init__(
        self,
        model: ir.Model,
        options: Options,
        samples: Iterable[Mapping[str, Array]] = (),
        *,
        misreads: bool = True,
        cache: Cache | None = None,
    ) -> None:
        self.options = options = with_recorded(options, model)
        self.least_opset = 13 if "bf16" in options.mode else 11
        self.saturates = options.chip.family in SATURATING
        inline(model, model.functions.keys())
        record_origins(model.graph)
        self._graph, self._opset = model.graph, max(model.opset_imports[""], self.least_opset)
        self.matches: list[RuleMatch] = []
        """Of all misreadings, in the order of the nodes."""
        self._instead: dict[tuple[ir.Node, Rule | None], _Instead] = {}
        if misreads:
            self._find_misreadings(RuleContext(model, options, cache), self._sizes_to_try(samples))

    def compiled(self, model: ir.Model) -> "Compilation":
        return self

    def roundings(self, inference: Inference) -> Roundings:
        for rule, diagnostic in self.unsimulated:
            if rule.is_error(diagnostic) and not rule.by_values and (node := diagnostic.node):
                cause = f"ATC reads it differently, which is not simulated: {diagnostic.what}"
                warn(str(NodeError(label(node), node.op_type, cause)))
        chooser = Chooser(inference, self.options)
        return with_misreadings(chooser.choose(chooser.kept).roundings, self.misreadings())

    def misreadings(self, only: Rule | None = None) -> dict[ir.Node, Misreading]:
        """What the chip computes for each node, by one rule or by all."""
        placed = (self._placed.get(key) for key in self._instead if key[1] is only)
        return dict(filter(None, placed))

    @property
    def unsimulated(self) -> list[RuleMatch]:
        """The misreadings whose result is unknown."""
        return [x for x in self.matches if not self._placed.get((x.diagnostic.node, x.pattern))]

    def _sizes_to_try(self, samples: Iterable[Mapping[str, Array]]) -> list[InputSizes]:
        inputs = fed_inputs(self._graph)
        names = [x.name for x in inputs if x.shape is None or not x.shape.is_static()]
        shapes = (
            {
                name: list(x.shape)
                for name, x in feeds.items()
                if name in names and isinstance(x, np.ndarray)
            }
            for feeds in (samples if names else ())
        )
        given: Sequence[InputSizes] = list(shapes) or self.options.gears or [self.options.sizes]
        return list({repr(each): each for each in given if each.keys() & names}.values())

    def _find_misreadings(self, context: RuleContext, all_sizes: list[InputSizes]) -> None:
        found = at_sizes(context, lambda rule: rule.effect == "misread", all_sizes)
        self.matches = [each for each in found if each.diagnostic.node]
        by_node = defaultdict[ir.Node, dict[Rule, None]](dict)
        for rule, diagnostic in self.matches:
            if rule.computes is not None and diagnostic.node:
                by_node[diagnostic.node][rule] = None
        for node, rules in by_node.items():
            known = [rule for rule in rules if self._add(context, node, rule, [rule])]
            if known:
                self._add(context, node, None, known)

    def _add(
        self, context: RuleContext, node: ir.Node, key: Rule | None, rules: list[Rule]
    ) -> bool:
        n, names = _Widened(node, context), tuple(rule.name for rule in rules)
        kind = Compilation, names, self._opset, n.chip.soc, n.releases
        try:
            fragment = n.cached(kind, lambda: _as_compiled(n, rules, self._opset))
        except InputError:
            return False
        certain = tuple(rule.name for rule in rules if not rule.by_values)
        inputs, output = [x.name if x else None for x in node.inputs], node.outputs[0].name
        self._instead[node, key] = _Instead(Misreading(fragment, certain), inputs, output)
        return True

    @functools.cached_property
    def _placed(self) -> dict[object, tuple[ir.Node, Misreading] | None]:
        """Each misreading with its node as that is now, after a simulation has raised the opset."""
        makers = {y.name: node for node in all_nodes(self._graph) for y in node.outputs}
        return {
            key: (key[0], each.misreading) if key[0].graph else each.moved_to(makers[each.output])
            for key, each in self._instead.items()
        }


class _Instead(NamedTuple):
    """A misreading, with the names by which its node is found in a copy of the model."""

    misreading: Misreading
    inputs: Sequence[str | None]
    output: str | None

    def moved_to(self, node: ir.Node) -> tuple[ir.Node, Misreading] | None:
        """The same for a converted node, if that still reads all that the misreading does."""
        fragment, names = self.misreading.fragment, [x.name if x else None for x in node.inputs]
        by_name = dict(zip(self.inputs, fragment.inputs, strict=True))
        read = {x for each in fragment.nodes for x in each.inputs}
        if any(x and x in read and name not in names for name, x in by_name.items()):
            return None
        moved = fragment._replace(inputs=[by_name.get(name) for name in names])
        return node, dataclasses.replace(self.misreading, fragment=moved)


class _Widened(RuleNode):
    """A node as a simulation runs it: with float32 for each 16-bit float, unless it is of the dialect."""

    @functools.cached_property
    def input_types(self) -> list[Type | None]:
        return list(map(self._wide, super().input_types))

    @functools.cached_property
    def output_types(self) -> list[Type | None]:
        return list(map(self._wide, super().output_types))

    def _wide(self, x: Type | None) -> Type | None:
        if isinstance(x, TensorType) and x.dtype in HALVES and not self.is_dialect:
            return TensorType(DataType.FLOAT, x.shape)
        return x


def _as_compiled(view: RuleNode, rules: Sequence[Rule], opset: int) -> Fragment:
    """All changes of attributes hold together. Of several formulas, the first is for the whole node."""
    n, formulas = RuleDraft(view), []
    if not view.is_sound or not all(x.dtype for x in n.inputs if x is not None):
        raise CannotRewrite("the type of an input is unknown")
    for computes in (rule.computes for rule in rules):
        if isinstance(computes, Mapping):
            for name, value in computes.items():
                n[name] = value
        elif computes:
            formulas.append(computes)
    if (results := formulas[0](n.g, n) if formulas else n.emit()) is None:
        raise CannotRewrite("its result is unknown")
    return fragment_of(n, results, opset)
