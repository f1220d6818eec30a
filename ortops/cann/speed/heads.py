"""The rule on key and value heads that are copied for each query head."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from ortops.cann.kernels.matching import need, only_reader, operand
from ortops.cann.speed.rule import QWEN, AllOf, Candidate, Respell, slow_rule
from ortops.definition import Builder, Value, known
from ortops.rewrite.patterns import Diagnostic, Rewrite, Unfixable


class _Form(NamedTuple):
    """What has been done to the repeated heads so far."""

    groups: int
    repeats: int
    is_turned: bool = False
    factors: tuple[float, ...] = ()


@slow_rule(
    "repeated-heads",
    "Expand",
    fix="gives the query an axis of groups, and lets MatMul broadcast",
    source=QWEN,
    measured="that took 11.5 of 203 ms (likely an A3)",
    weight=3,
)
def _repeated_heads(at: Candidate) -> Diagnostic | None:
    """It repeats key or value heads, which only products then read."""
    heads = operand(at.node)
    own, expanded = at.shape(heads), at.shape(at.node.outputs[0])
    need(len(own) == len(expanded) == 5 and own[2] == 1 and known(*expanded[1:3]))
    batch, groups, repeats, *rest = expanded
    merged = only_reader(at.node, "Reshape").outputs[0]
    need(repeats > 1 and (own[0], *own[3:]) == (batch, *rest))
    need(at.shape(merged) == (batch, groups * repeats, *rest))
    rewrites = list(_of_readers(at, heads, merged, _Form(int(groups), int(repeats))))
    fix: Rewrite = AllOf(rewrites)
    is_open = not (at.context.is_static or at.context.options.gears)
    if is_open and at.context.opset < 14:  # There a Reshape to an empty axis copies another.
        fix = Unfixable("export the model at opset 14 or later, or fix its sizes")
    return Diagnostic(f"it copies each head {repeats} times", fix)


def _of_readers(at: Candidate, heads: ir.Value, value: ir.Value, form: _Form) -> Iterator[Rewrite]:
    """The rewrites after which nothing reads the value."""
    need(not value.is_graph_output())
    turned, shape = form._replace(is_turned=not form.is_turned), at.shape(value)
    for node in value.consumers():
        need(not node.domain)
        y, order = node.outputs[0], list(node.attributes.get_ints("perm", ()))
        match node.op_type:
            case "Shape":
                part = slice(node.attributes.get_int("start"), node.attributes.get_int("end"))
                yield Respell(at.context, node, [heads], functools.partial(_shape, form, part))
            case "MatMul":
                query = at.shape(node.inputs[0])
                need(node.inputs[0] is not value and len(query) == 4)
                need(query[1] == shape[1])
                reads = [operand(node), heads]
                yield Respell(at.context, node, reads, functools.partial(_product, form))
            case "Transpose":
                need(order == [0, 1, 3, 2])
                yield from _of_readers(at, heads, y, turned)
            case "Mul":
                factor = at.number(operand(node, node.inputs[0] is value))
                need(len(node.inputs) == 2 and at.shape(y) == shape)
                yield from _of_readers(at, heads, y, form._replace(factors=(*form.factors, factor)))
            case "Reshape":  # PyTorch's newer exporter turns the keys with three axes.
                turn = only_reader(node, "Transpose")
                back = only_reader(turn, "Reshape").outputs[0]
                need(at.shape(y)[1:] == shape[2:])
                need(list(turn.attributes.get_ints("perm", ())) == [0, 2, 1])
                need(at.shape(back) == (*shape[:2], shape[3], shape[2]))
                yield from _of_readers(at, heads, back, turned)
            case _:
                need(node.op_type == "Cast" and at.tensor(y).dtype == at.tensor(value).dtype)
                yield from _of_readers(at, heads, y, form)


def _shape(form: _Form, part: slice, g: Builder, heads: Value) -> Value:
    batch, _, _, *rest = heads.dims(5)
    shape = [batch, form.groups * form.repeats, *(reversed(rest) if form.is_turned else rest)]
    return g.tensor(shape[part])


def _product(form: _Form, g: Builder, query: Value, heads: Value) -> Value:
    (batch, _, rows, depth), columns = query.dims(4), heads.extent(3 if form.is_turned else 4)
    if form.is_turned:
        heads = g.Transpose(heads, perm=[0, 1, 2, 4, 3])
    for factor in form.factors:
        heads = heads * g.constant(factor, heads.dtype)
    y = g.reshape(query, [batch, form.groups, form.repeats, rows, depth]) @ heads
    return g.reshape(y, [y.extent(0), form.groups * form.repeats, rows, columns])
