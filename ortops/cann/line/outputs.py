"""`--out_nodes` and `--output_type`: which tensors a compiled model gives, and in which types."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops.cann.line.table import Further, entries
from ortops.definition import Array
from ortops.errors import InputError, suggestion
from ortops.model.graph import label, values_of

_FLOATS = {"FP32": np.float32, "FP16": np.float16, "DOUBLE": np.float64}
_INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]


def out_tensors(further: Further, graph: ir.Graph) -> dict[str, str]:
    """For each entry of `--out_nodes`, the name of its tensor. To ATC, an input is a node too."""
    by_node = {f"{x.name}:0": x for x in graph.inputs}
    by_node |= {f"{label(x)}:{at}": y for x in graph for at, y in enumerate(x.outputs) if y.name}
    by_name = {x.name or "": x for x in values_of(graph)}
    if not (given := entries(further["out_nodes"])):
        raise InputError("--out_nodes is empty, expected NODE:INDEX or tensors")
    for known in (by_node, by_name):
        if all(each in known for each in given):
            return {each: known[each].name or "" for each in given}
    if wrong := next((x for x in given if x not in by_node and x not in by_name), None):
        hint = suggestion(wrong, [*by_node, *by_name])
        raise InputError(f"--out_nodes has '{wrong}', which the model lacks (E10016){hint}")
    raise InputError("--out_nodes mixes NODE:INDEX with tensors, expected one of the two")


def output_names(further: Further, graph: ir.Graph) -> list[str]:
    """The tensors that the compiled model gives, in order. One that is listed twice comes twice."""
    if "out_nodes" not in further:
        return [y.name or "" for y in graph.outputs]
    return list(map(out_tensors(further, graph).__getitem__, entries(further["out_nodes"])))


def respelt(further: Further, tensors: Mapping[str, str], graph: ir.Graph) -> Further:
    """The options for a rewritten graph, in which other nodes give the same `tensors`."""
    ends = {
        y.name: f"{label(node)}:{y.index()}" if (node := y.producer()) else f"{y.name}:0"
        for y in graph.outputs
    }
    # ATC would split such a name.
    if any(";" in ends[x] or ends[x].count(":") > 1 for x in tensors.values()):
        if output_types(further).keys() - {""}:
            raise InputError(
                "--output_type cannot name a node with a ';' or a ':' in its name; give one type for all outputs"
            )
        ends = {tensor: tensor for tensor in tensors.values()}
    names = {old: ends[tensor] for old, tensor in tensors.items()}
    changed = {"out_nodes": ";".join(names[each] for each in entries(further["out_nodes"]))}
    if types := [f"{names[old]}:{name}" for old, name in output_types(further).items() if old]:
        changed["output_type"] = ";".join(types)
    return {**further, **changed}


def output_types(further: Further) -> dict[str, str]:
    """The type for each entry of `--out_nodes` that has one, or for "" that of all outputs."""
    found, known = {}, [*_FLOATS, *_INTEGERS]
    for entry in (given := entries(further.get("output_type", ""))):
        node, _, name = entry.rpartition(":")
        if name not in known:
            expected = f"expected one of {', '.join(known)}{suggestion(name, known)}"
            raise InputError(f"--output_type has {name!r}, {expected}")
        if node not in entries(further.get("out_nodes", "")) and (node or given[1:]):
            raise InputError(
                f"--output_type has '{entry}', expected NODE:INDEX of --out_nodes before the type"
            )
        found[node] = name
    return found


def has_integer_type(further: Further) -> bool:
    """How a chip rounds floats to those is unknown."""
    return not _FLOATS.keys() >= set(output_types(further).values())


def output_places(further: Further, count: int) -> list[int]:
    """For each output of the compiled model, its place among those of the model that is cut at `--out_nodes`."""
    given = entries(further.get("out_nodes", ""))
    return list(map(list(dict.fromkeys(given)).index, given)) or list(range(count))


def stated_types(further: Further, count: int) -> list[np.dtype[Any] | None]:
    """For each output of that model, the type that `--output_type` gives it."""
    types = output_types(further)
    nodes = [*dict.fromkeys(entries(further.get("out_nodes", ""))), *[""] * count][:count]
    names = (types.get(node) or types.get("") for node in nodes)
    return [np.dtype(_FLOATS.get(name) or name.lower()) if name else None for name in names]


def in_output_types(further: Further, outputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs as the chip hands them over. Floats that are to become integers stay."""
    types = stated_types(further, len(outputs))
    return {name: as_handed(y, x) for x, (name, y) in zip(types, outputs.items(), strict=True)}


def as_handed(y: Array, wanted: np.dtype[Any] | None) -> Array:
    """One output in the type of `--output_type`."""
    if wanted is None or y.dtype.kind not in ("biuf" if wanted.kind == "f" else "biu"):
        return y
    with np.errstate(over="ignore"):
        return y.astype(wanted)
