"""Writes inferred types and shapes into a model: `infer_shapes`, and the repair of false ones."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator

import onnx
import onnx_ir as ir
import sympy

from ortops.definition import Dim, TensorType, known
from ortops.definition.nesting import all_nodes, graphs_in
from ortops.model.collector import collector_paused
from ortops.model.graph import downstream, values_of
from ortops.model.io.load import ModelSource, load
from ortops.model.io.save import to_proto
from ortops.model.splice import Names
from ortops.shapes.extents import in_plain_functions
from ortops.shapes.inference import Inference
from ortops.shapes.types import Type, unknown_dim, written_dim, written_shape


def repair_declarations(inference: Inference, replaced: Collection[ir.Node | None]) -> None:
    """Give outputs the types that ONNX Runtime and onnx's checker need, and drop doubtful shapes.

    ONNX Runtime folds declared extents into constants, so a false one gives wrong numbers.
    """
    main = inference.model.graph
    inner = {
        value: found
        for graph in graphs_in(inference.model.graph)
        for value in values_of(graph)
        if (found := inference.types.get(value)) and not (graph is main and value.is_graph_input())
        # No other value has a declaration to repair, or needs one.
        if value.shape is not None
        or value.producer() in replaced
        or graph is not main
        or value.is_graph_output()
    }
    # Exporters carry a false shape on to the values after it, where it may not be provably false.
    tainted = downstream(
        main, [value for value, found in inner.items() if contradicts(value, found)]
    )
    # onnx's checker would refuse a true extent that its own rules get wrong.
    for value in downstream(main, inference.disputed) & inner.keys():
        if isinstance(found := inner[value], TensorType) and found.shape is not None:
            inner[value] = TensorType(found.dtype, [unknown_dim() for _ in found.shape])
    for value, found in inner.items():
        unranked = value.shape is None and value.graph is main
        untyped_input = value.is_graph_input() and value.type is None  # Of a body.
        if untyped_input or (value.is_graph_output() and (not value.dtype or unranked)):
            declare(value, found)
        elif value.is_graph_output() and value.graph is main:
            # Other nodes may read an output too, and its shape would mislead them.
            if value in tainted or (value.uses() and _doubtful(value, found) and replaced):
                declare(value, found)
        elif _doubtful(value, found) or (
            value.producer() in replaced and not value.is_graph_output()
        ):
            declare(value, found)


def drop_false_names(inference: Inference) -> None:
    """Take a name from inner axes that may differ. ONNX Runtime would give them one buffer."""
    main, extents = inference.model.graph, defaultdict[str | None, set[Dim]](set)
    inner = [y for node in all_nodes(main) for y in node.outputs if y.shape]

    def named(value: ir.Value) -> Iterator[tuple[int, str | None, Dim]]:
        pairs = enumerate(zip(value.shape or (), inference.shape(value) or (), strict=False))
        return ((axis, x.value, dim) for axis, (x, dim) in pairs if not isinstance(x, int))

    for _, name, dim in (each for value in inner for each in named(value)):
        extents[name].add(dim)
    for value in (x for x in inner if not (x.is_graph_output() and x.graph is main)):
        if false := {axis for axis, name, _ in named(value) if name and len(extents[name]) > 1}:
            value.shape = ir.Shape(
                [None if at in false else x for at, x in enumerate(value.shape or ())]
            )


def declare(value: ir.Value, found: Type) -> None:
    if isinstance(found, TensorType):
        shape = written_shape(found)
        value.dtype = value.dtype or found.dtype
        value.shape = None if shape is None else ir.Shape(shape)
    else:
        value.type = ir.serde.deserialize_type_proto_for_type(found)


def contradicts(value: ir.Value, found: Type) -> bool:
    if not isinstance(found, TensorType) or found.shape is None or value.shape is None:
        return False
    return len(value.shape) != len(found.shape) or any(
        isinstance(said, int) and known(dim) and said != dim
        for said, dim in zip(value.shape, found.shape, strict=True)
    )


def _doubtful(value: ir.Value, found: Type) -> bool:
    """Whether the file fixes an extent that inference leaves open, or contradicts it."""
    if not isinstance(found, TensorType) or found.shape is None or value.shape is None:
        return False
    pairs = zip(value.shape, found.shape, strict=False)
    return contradicts(value, found) or any(type(a) is int and a != b for a, b in pairs)


@collector_paused()
def infer_shapes(model: ModelSource) -> onnx.ModelProto:
    """The model, tidied, with symbolic shapes. Weights in external data stay where they are."""
    loaded = load(model)
    write_shapes(Inference(loaded, report=True))
    return to_proto(loaded, self_contained=False)


def write_shapes(inference: Inference) -> None:
    model = inference.model
    inference.raise_first_fault()
    values = [value for graph in graphs_in(model.graph) for value in values_of(graph)]
    names = Names(d.value for v in values for d in v.shape or () if not isinstance(d, int))
    symbols: dict[sympy.Symbol, sympy.Symbol] = {}

    @functools.cache
    def written(dim: sympy.Expr) -> int | str | None:
        dim = sympy.sympify(in_plain_functions(sympy.sympify(dim)))
        for unknown in sorted(
            dim.atoms(sympy.Dummy) - symbols.keys(), key=lambda each: each.dummy_index
        ):
            symbols[unknown] = sympy.Symbol(names.fresh("unknown"), integer=True, nonnegative=True)
        return written_dim(dim.xreplace({each: symbols[each] for each in dim.atoms(sympy.Dummy)}))

    for value in values:
        found = inference.types.get(value)
        if found is None or (value.is_graph_input() and value.graph is model.graph):
            continue
        if not isinstance(found, TensorType) or found.shape is None:
            declare(value, found)
        else:
            value.dtype = value.dtype or found.dtype
            value.shape = ir.Shape([written(dim) for dim in found.shape])
