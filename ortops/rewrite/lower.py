"""`lower`: a dialect model as standard ONNX."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx
import onnx_ir as ir

from ortops.definition import Builder, Operator, Value
from ortops.definition.builder import BuildOptions, Fragment
from ortops.definition.nesting import all_nodes
from ortops.definition.registry import spellings
from ortops.errors import InputError, NodeError, suggestion, warn
from ortops.model.collector import collector_paused
from ortops.model.graph import definition_of, every_node, is_bound, label
from ortops.model.io.load import ModelSource, load
from ortops.model.io.overwrite_guard import overwrite_guard, will_write
from ortops.model.io.save import save, to_proto
from ortops.model.metadata import marks
from ortops.model.ort_probe import newest_opset, require_runnable_opset, unknown_operators
from ortops.model.passes.inline import inline
from ortops.rewrite.contrib import CONTRIB, is_contrib, spelt_out
from ortops.rewrite.contrib.table import MICROSOFT
from ortops.rewrite.decompose import decomposed, guarded
from ortops.rewrite.dialect import rewrite
from ortops.rewrite.draft import Draft
from ortops.rewrite.legalize import Target, apply
from ortops.rewrite.node_view import NodeView
from ortops.rewrite.opsets.convert import fragment_of
from ortops.rewrite.opsets.formulas.table import FORMULAS
from ortops.rewrite.patterns import Change, Diagnostic, Pattern, Rewrite, replacement
from ortops.rewrite.rewriter import Rewriter
from ortops.shapes.inference import Inference

_FOURIER = ("DFT", "STFT")


@collector_paused()
def lower(
    model: ModelSource,
    opset: int | None = None,
    keep: Collection[str] = (),
    random: Literal["runtime", "philox"] = "runtime",
    *,
    output: str | os.PathLike[str] | None = None,
    only: Collection[str] = (),
    guards: bool = True,
) -> onnx.ModelProto:
    """Replace each dialect node by standard ONNX nodes.

    Args:
        model: A path, bytes or a ModelProto. It is not changed.
        opset: The opset of the result. By default the model's own, raised only if it must be.
        keep: Operators not to decompose. Col2Im then becomes a valid standard node.
        random: "runtime" leaves random numbers to whatever runs the result. "philox" writes CANN's
            exact stream in integer nodes, with the run number as the optional input `ortops_run`.
        output: Where to write the result as well. External weights are then streamed to a file
            beside it, which the returned model refers to; so the model may be of any size.
        only: If given, just these operators are lowered, and all other nodes stay as they are.
            They may be ONNX Runtime's own too, or DFT and STFT.
        guards: False leaves out the run-time checks, and the second computation that keeps a
            masked NaN out of a result. Invalid inputs may then give wrong numbers.
    """
    with overwrite_guard():
        if output is not None:
            will_write(Path(output), model=True)
        loaded = load(model)
        keep, only = ([names] if isinstance(names, str) else names for names in (keep, only))
        lower_in_place(loaded, opset, keep, random, only=only, guards=guards)
        return to_proto(loaded) if output is None else save(loaded, Path(output))


def lower_in_place(
    model: ir.Model,
    opset: int | None,
    keep: Collection[str],
    random: Literal["runtime", "philox"],
    *,
    only: Collection[str] = (),
    guards: bool = True,
) -> None:
    _check_request(model, opset, {"keep": keep, "only": only}, random)
    inference, source = Inference(model), model.opset_imports[""]
    for node, fault in unknown_operators(model).items():
        if node.op_type not in keep and (not only or node.op_type in only):
            raise fault
    inference.raise_first_fault()

    def chosen(node: ir.Node) -> bool:
        definition = definition_of(node)
        names = [definition.alias_of, *spellings(definition)] if definition else []
        return not {node.op_type, *names}.isdisjoint(only)

    def emit(g: Builder, op: Operator, inputs: Sequence[Value | None]) -> list[Value]:
        if {op.alias_of, *spellings(type(op))}.isdisjoint(keep):
            return decomposed(g, op, inputs)
        return guarded(op.standardize, g, op, inputs)

    options = BuildOptions(random, fixed_opset=opset is not None, guards=guards)
    with meanings_kept(model):
        wanted = chosen if only else lambda _: True
        reason = rewrite(inference, emit, options, opset, only=wanted).opset_reason
    _spell_out(model, only)
    if reason and opset is None:
        result = model.opset_imports[""]
        warn(
            f"{'raised' if result > source else 'reduced'} the opset from {source} to {result}: {reason}"
        )


def _spell_out(model: ir.Model, only: Collection[str]) -> None:
    """Write the named operators of ONNX Runtime, and Fourier transforms, in other standard ones."""

    def is_named(n: NodeView | ir.Node) -> bool:
        has_formula = is_contrib(n) or (not n.domain and n.op_type in _FOURIER)
        return has_formula and n.op_type in only

    def match(n: NodeView) -> Diagnostic:
        return Diagnostic("it is to be lowered", _SpellOut(n))

    inline(
        model,
        [key for key, each in model.functions.items() if any(map(is_named, all_nodes(each.graph)))],
    )
    # A node may have to wait for the shapes that come with the rewrite of one before it.
    while any(map(is_named, all_nodes(model.graph))):
        target = Target(Inference(model), [Pattern(is_named, match)])
        plan = target.legalize(target.matches(), partial=True)
        if not apply(Rewriter(model), plan.changes):
            node, error = next(iter(plan.failures.items()))
            raise NodeError(label(node), node.op_type, str(error))
        if all(node.domain != MICROSOFT for node in every_node(model)):
            model.opset_imports.pop(MICROSOFT, None)


@dataclass
class _SpellOut(Rewrite):
    """Writes a node out as its formula."""

    n: NodeView

    def plan(self) -> Change:
        n = self.n
        formula = spelt_out if is_contrib(n) else FORMULAS[n.op_type]

        def fragment() -> Fragment:
            return fragment_of(draft := Draft(n), draft.written_by(formula), n.opset)

        return replacement(n, _SpellOut, fragment)


def _check_request(
    model: ir.Model, opset: int | None, named: Mapping[str, Collection[str]], random: str
) -> None:
    if random not in ("runtime", "philox"):
        raise InputError(f"random is {random!r}, expected 'runtime' or 'philox'")
    if is_bound(model):
        raise InputError("the model is the result of `bind`; lower the original instead")
    names = {*spellings(), *_FOURIER, *(name for _, name in CONTRIB)}
    names |= {*(node.op_type for node in all_nodes(model.graph))}
    for option, given in named.items():
        if unknown := set(given) - names:
            name = min(unknown)
            hint = suggestion(name, names)
            raise InputError(f"{option} names the unknown operator {name!r}{hint}")
    if opset is None:
        require_runnable_opset(model.opset_imports[""])
    elif not isinstance(opset, int) or not 7 <= opset <= onnx.defs.onnx_opset_version():
        raise InputError(f"opset is {opset!r}, expected 7 to {onnx.defs.onnx_opset_version()}")
    elif opset > newest_opset():
        warn(f"the installed ONNX Runtime runs no opset after {newest_opset()}")


@contextmanager
def meanings_kept(model: ir.Model) -> Iterator[None]:
    """Keep the meaning of a deploy model's nodes that a rewrite in this block leaves among lowered ones.

    Such a node has attributes that follow from its neighbours, which a reader could no longer find.
    """
    marked = {node: _dialect(node) for node in all_nodes(model.graph) if marks(node).implied}
    yield
    some_are_lowered = any(node.graph is None for node in marked)
    for node, before in marked.items():
        if node.graph is None:
            continue
        if marks(node).definition is None:
            if some_are_lowered:
                node.attributes.update(marks(node).implied)
        elif lowered := [each for each in before if each.graph is None]:
            cause = (
                f"it is part of a quantised layer, and means something else once '{label(lowered[0])}' "
                f"is lowered; lower both {lowered[0].op_type} and {node.op_type}, or neither"
            )
            raise NodeError(label(node), node.op_type, cause)


def _dialect(reader: ir.Node) -> list[ir.Node]:
    """The dialect nodes that make its two operands."""
    makers = (x.producer() for x in reader.inputs[:2] if x)
    return [node for node in makers if node and definition_of(node)]
