"""`cut`: the part of a model between named tensors."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ortops.cann.context import RuleContext
from ortops.cann.folding import prune
from ortops.cann.options import Options
from ortops.cann.recorded import KEY, REWRITTEN, record, with_recorded
from ortops.cann.target import AtcTarget
from ortops.definition import TensorType
from ortops.definition.nesting import all_nodes, graphs_in, subgraphs
from ortops.errors import InputError, suggestion, warn
from ortops.model.collector import collector_paused
from ortops.model.graph import downstream, label, made_from, reads_of, upstream, values_of
from ortops.model.io.load import ModelSource, load
from ortops.model.io.overwrite_guard import overwrite_guard, will_write
from ortops.model.io.save import save, to_proto
from ortops.model.metadata import marks
from ortops.model.passes.inline import called_by, check_calls, inline
from ortops.model.splice import Splicer
from ortops.model.tensors import as_tensor
from ortops.rewrite.legalize import apply
from ortops.rewrite.rewriter import Rewriter
from ortops.runtime.stepping.constants import Constants
from ortops.shapes.annotate import declare
from ortops.shapes.inference import Inference
from ortops.shapes.named_sizes import Dims, fix_named_sizes
from ortops.shapes.types import declared_type


@collector_paused()
def cut(
    model: ModelSource,
    *,
    inputs: Collection[str] = (),
    outputs: Collection[str] = (),
    pin: Mapping[str, Any] | None = None,
    output: str | os.PathLike[str] | None = None,
    body: str | None = None,
) -> onnx.ModelProto:
    """Take the part of a model that computes `outputs` from `inputs`.

    Args:
        model: A path, bytes or a ModelProto. It is not changed.
        inputs: The tensors that become inputs. The model's own stay as far as they are still needed.
        outputs: The tensors that become the outputs. By default those stay as they are.
        pin: Values for inputs, which become constants. Each If that they decide gives way to its branch.
        output: Where to write the result as well. It cannot be the model's own file.
        body: A Loop or a Scan, whose body becomes the model, for one step. Naming tensors in it does the same.
    """
    with overwrite_guard():
        if output is not None:
            will_write(Path(output))
        inputs, outputs = (
            [names] if isinstance(names, str) else list(names) for names in (inputs, outputs)
        )
        cut_in_place(loaded := load(model), inputs, outputs, pin or {}, body)
        return to_proto(loaded) if output is None else save(loaded, Path(output))


def load_with_sizes(source: ModelSource, dims: Dims) -> ir.Model:
    """The model with these sizes on its named axes, and in the target that `fix` has recorded."""
    model = load(source)
    if dims and KEY in model.metadata_props and all(type(x) is int for x in dims.values()):
        record(model, with_recorded(Options(dims=dims), model))
    fix_named_sizes(model.graph, dims)
    return model


def cut_in_place(
    model: ir.Model,
    inputs: Sequence[str],
    outputs: Sequence[str],
    pin: Mapping[str, Any],
    body: str | None,
    *,
    keeps_inputs: bool = False,
) -> list[tuple[ir.Value, ir.Value]]:
    """Returns, for a body, each output that is an input of the next step, with that input."""
    if not (inputs or outputs or pin or body):
        raise InputError("there is nothing to cut by: name inputs, outputs, a pin or a body")
    _pin(model, pin)
    scope = _scope(model.graph, [*inputs, *outputs], body)
    starts, ends = (
        [_tensor(model.graph, scope, name) for name in dict.fromkeys(x)] for x in (inputs, outputs)
    )
    unchanged = _hoist_invariants(model.graph, scope, {*starts, *ends})
    inference = Inference(model, report=True)
    ends = ends or [y for y in scope.outputs if y not in unchanged]
    # What a body reads of the model around it is fed to it, unless it is constant.
    constants = None if scope is model.graph else Constants(inference)

    def is_start(x: ir.Value) -> bool:
        return x in starts or (
            constants is not None and x.graph is not scope and x not in constants
        )

    needed = upstream(ends, is_start)
    nodes = [node for node in all_nodes(model.graph) if node in needed]
    reads = dict.fromkeys([*(x for node in nodes for x in reads_of(node)), *ends])
    if idle := [x for x in starts if x not in reads]:
        raise InputError(
            f"the outputs do not depend on '{idle[0].name}', or only through another of the inputs"
        )
    _require_whole_layers(nodes, starts)
    own = [
        x
        for x in (*scope.inputs, *model.graph.inputs)
        if (x in reads or (keeps_inputs and not x.is_initializer()))
        and (x.graph is scope or is_start(x))
    ]
    fed = list(dict.fromkeys([*starts, *own, *filter(is_start, reads)]))
    for value in (*fed, *ends):
        _declare(inference, value, is_input=value in fed)
    stored = [x for x in reads if x.is_initializer() and x not in starts]
    carried = [(y, x) for y, x in _carried(model.graph, scope) if y in ends and x in fed]
    model.graph = _graph_of(model, nodes, fed, ends, stored, starts)
    _drop_unused(model, keeps_shapes=constants is None and not (inputs or pin))
    return carried


def _carried(main: ir.Graph, body: ir.Graph) -> Iterable[tuple[ir.Value, ir.Value]]:
    for node in (each for each in all_nodes(main) if body in subgraphs(each)):
        scanned = node.attributes.get_int("num_scan_inputs") or 0
        formals = body.inputs[1:] if node.op_type == "Loop" else body.inputs[: -scanned or None]
        yield from zip(body.outputs, formals, strict=False)


def _pin(model: ir.Model, pin: Mapping[str, Any]) -> None:
    inputs = {x.name or "": x for x in model.graph.inputs}
    for name, given in pin.items():
        if name not in inputs:
            raise InputError(f"the model has no input '{name}' to pin{suggestion(name, inputs)}")
        value = inputs[name]
        model.graph.inputs.remove(value)
        value.const_value = as_tensor(array := _fitted(value, given))
        value.shape = ir.Shape(array.shape)
        model.graph.initializers[name] = value
        model.ir_version = max(model.ir_version, 4)  # Before that, each initializer is an input.
    if pin:  # A function's If is decided for each call by itself.
        inline(model, _functions_with_ifs(model))
    while pin:
        target = AtcTarget(
            RuleContext(model, Options()), lambda rule: rule.name == "constant-condition"
        )
        behind = downstream(model.graph, (inputs[name] for name in pin))
        decided = (
            x
            for x in target.all_matches()
            if x.diagnostic.node and x.diagnostic.node.inputs[0] in behind
        )
        if not apply(Rewriter(model), target.legalize(decided).changes):
            return
        prune(model, [inputs[name] for name in pin])


def _functions_with_ifs(model: ir.Model) -> set[ir.OperatorIdentifier]:
    """Those that hold an If, or call one that does."""
    found = set[ir.OperatorIdentifier]()
    for function in check_calls(model):
        if any(x.op_type == "If" or x.op_identifier() in found for x in all_nodes(function.graph)):
            found.add(function.identifier())
    return found


def _fitted(value: ir.Value, given: Any) -> np.ndarray:
    """The value in the input's type. A single number fills an input of a fixed shape."""
    if not isinstance(wanted := declared_type(value), TensorType):
        raise InputError(f"the input '{value.name}' is no tensor, and cannot be pinned")
    refusal = InputError(f"'{value.name}' is pinned to {given!r:.80}, expected {wanted!r}")
    try:
        with np.errstate(all="ignore"):
            array = (exact := np.asarray(given)).astype(wanted.dtype.numpy())
    except (ValueError, TypeError, OverflowError):
        raise refusal from None
    if wanted.dtype != ir.DataType.STRING:
        is_whole = array.dtype.kind in "biu"
        if (
            exact.dtype.kind in "OSUc"
            or (array != exact if is_whole else np.isinf(array) > np.isinf(exact)).any()
        ):
            raise refusal
    shape = wanted.shape
    if shape is not None and not array.ndim and value.shape is not None and value.shape.is_static():
        array = np.broadcast_to(array, value.shape.numpy()).copy()
    if shape is not None and (
        len(shape) != array.ndim
        or any(isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True))
    ):
        raise refusal
    return array


def _scope(main: ir.Graph, names: Sequence[str], body: str | None) -> ir.Graph:
    """The graph to cut in: the named body, or else the innermost that holds a named tensor."""
    if body is not None:
        loops = {
            label(x): subgraphs(x)[0]
            for x in all_nodes(main)
            if x.op_type in ("Loop", "Scan") and subgraphs(x)
        }
        if body not in loops:
            raise InputError(
                f"no Loop or Scan is called '{body}', only {list(loops)}{suggestion(body, loops)}"
            )
        return loops[body]
    inner = set(names) - {x.name for x in values_of(main)}
    holding = [
        graph for graph in graphs_in(main) if not inner.isdisjoint(x.name for x in values_of(graph))
    ]
    if not holding:
        return main
    if any(holding[-1] not in graphs_in(graph) for graph in holding):
        raise InputError(
            f"{sorted(inner)} are found in several subgraphs; cut by a pin or a body first"
        )
    return holding[-1]


def _hoist_invariants(main: ir.Graph, body: ir.Graph, named: set[ir.Value]) -> set[ir.Value]:
    """Let a Loop's body read from outside what it only hands on, as Paddle's does with its weights.

    Returns the body's outputs for those.
    """
    loops = (x for x in all_nodes(main) if x.op_type == "Loop" and body in subgraphs(x))
    first = [x for loop in loops for x in loop.inputs[2:]]
    unchanged, inner = set(), [x for graph in graphs_in(body) for x in values_of(graph)]
    for outer, formal, result in zip(first, body.inputs[2:], body.outputs[1:], strict=False):
        source = made_from(result, "Identity")
        is_only_use = list(body.outputs).count(result) == 1
        is_hidden = outer and any(x.name == outer.name and x is not formal for x in inner)
        if outer and source is formal and is_only_use and not is_hidden and formal not in named:
            for reader, place in list(formal.uses()):
                reader.replace_input_with(place, outer)
            unchanged.add(result)
    return unchanged


def _tensor(main: ir.Graph, scope: ir.Graph, name: str) -> ir.Value:
    around = [graph for graph in graphs_in(main) if scope in graphs_in(graph)]
    tensors = {x.name or "": x for graph in around for x in values_of(graph)}
    if name in tensors:
        return tensors[name]
    if node := next((x for x in all_nodes(main) if label(x) == name and x.outputs), None):
        raise InputError(
            f"'{name}' is a node, expected a tensor such as its result '{node.outputs[0].name}'"
        )
    raise InputError(f"no tensor is called '{name}'{suggestion(name, tensors)}")


def _require_whole_layers(nodes: list[ir.Node], starts: list[ir.Value]) -> None:
    """Refuses a cut inside a quantised layer.

    A deploy model's layer takes its offset from its quantiser. What else follows from neighbours is
    written out.
    """
    for node in (each for each in nodes if marks(each).implied):
        if marks(node).definition is None:
            if node.op_type == "AscendQuant" or not set(starts).isdisjoint(
                [node.inputs[0], *(x for each in node.predecessors() for x in each.inputs)]
            ):
                node.attributes.update(marks(node).implied)
        elif (x := node.inputs[0]) in starts and x is not None:
            raise InputError(
                f"'{x.name}' lies inside the quantised layer '{label(node)}'; cut before its AscendQuant"
            )


def _declare(inference: Inference, value: ir.Value, *, is_input: bool) -> None:
    """Give an end of the part its true type. The model's own inputs keep theirs."""
    if value.is_graph_input() and value.graph is inference.model.graph:
        return
    if (found := inference.types.get(value)) is not None:
        value.type = None
        declare(value, found)
    elif is_input:
        raise InputError(f"the type of '{value.name}' is unknown; cut at a tensor before it")


def _graph_of(
    model: ir.Model,
    nodes: list[ir.Node],
    fed: list[ir.Value],
    ends: list[ir.Value],
    stored: list[ir.Value],
    starts: list[ir.Value],
) -> ir.Graph:
    """A new main graph, which takes its parts away from the old one."""
    old, names = model.graph, Splicer(model).value_names
    for node in set(all_nodes(old)).difference(all_nodes(nodes)):
        for place in range(len(node.inputs)):
            node.replace_input_with(place, None)
    inner = {body for node in all_nodes(nodes) for body in subgraphs(node)}
    for graph in (each for each in graphs_in(old) if each not in inner):
        graph.inputs.clear()
        graph.outputs.clear()
        graph.initializers.clear()
        graph.remove([node for node in nodes if node.graph is graph])
    fresh = {
        x: ir.Value(name=x.name, type=x.type, shape=x.shape)
        for x in fed
        if x.producer() or x in starts
    }
    for x, new in fresh.items():
        x.replace_all_uses_with(new, replace_graph_outputs=True)
        x.name = names.fresh(f"{new.name}/unused")
    inputs, outputs = ([fresh.get(x, x) for x in each] for each in (fed, ends))
    return ir.Graph(
        inputs,
        outputs,
        nodes=nodes,
        initializers=stored,
        name=old.name,
        doc_string=old.doc_string,
        opset_imports=old.opset_imports,
        metadata_props=old.metadata_props,
    )


def _drop_unused(model: ir.Model, *, keeps_shapes: bool) -> None:
    """The functions that nothing calls, and the shapes that `fix` has recorded for other inputs."""
    called = {each.identifier() for node in model.graph for each in called_by(node, model)}
    for key in model.functions.keys() - called:
        del model.functions[key]
    if KEY in model.metadata_props:
        options = with_recorded(Options(), model)
        fits = keeps_shapes and options.ranges.keys() <= {x.name for x in model.graph.inputs}
        if not fits and REWRITTEN in model.metadata_props and (options.gears or options.ends):
            warn(
                "`fix` has rewritten this model for ranges or gears, so the part may be wrong at other sizes"
            )
        record(model, options if fits else options.without_shapes)
