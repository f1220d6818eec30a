"""What a compiled model or a dump holds."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from ortops.analysis.inspection import ModelContents
from ortops.analysis.source_check import SourceCheck
from ortops.report.text import as_json, as_table, fitted, one_line

_SHOWN = 10


def model_json(model: ModelContents) -> str:
    report = {**asdict(model), "path": str(model.path)}
    if source := model.source:
        report["source"] |= {"model": str(source.model), "verdict": _verdict(source)}
    return as_json(report)


def model_text(model: ModelContents) -> str:
    """With a source to check, its verdict takes the place of the long table."""
    facts = {"Chip": model.soc, "From": model.framework, "ATC": model.atc_version}
    lines = [f"{key}: {one_line(value) or 'not recorded'}" for key, value in facts.items()]
    options = " ".join(shlex.quote(one_line(each)) for each in model.options)
    lines.append(f"Options:\n  {options}" if options else "Options: not recorded")
    ends = [
        (side, each.name, each.dtype, _shape(each.shape), each.layout)
        for side, group in (("input", model.inputs), ("output", model.outputs))
        for each in group
    ]
    parts = ["\n".join(lines), as_table(("", "name", "type", "shape", "layout"), ends)]
    if model.source is None:
        table = as_table(("chip operator", "runs in", "source nodes"), _kernel_rows(model))
        command = f"ortops inspect {_quoted(model.path)} MODEL.onnx"
        parts += [table, f"{_summary(model)}\nTo check its source: {command}"]
    else:
        parts += [_summary(model), *_listed("Differences", model.source.conflicts)]
        parts += _listed("Not confirmed", [] if model.source.conflicts else model.source.doubts)
        parts.append(_verdict(model.source))
    return fitted("\n\n".join(parts))


def _shape(shape: Sequence[int] | None) -> str:
    if shape is None:
        return ""
    return "any" if list(shape) == [-2] else f"[{','.join(map(str, shape))}]"


def _quoted(path: object) -> str:
    return one_line(shlex.quote(str(path)))


def _listed(heading: str, lines: Sequence[str]) -> list[str]:
    rest = [f"and {len(lines) - _SHOWN} more; --json lists all"] * (len(lines) > _SHOWN)
    return ["\n- ".join([f"{heading}:", *map(one_line, lines[:_SHOWN]), *rest])] * bool(lines)


def _kernel_rows(model: ModelContents) -> Iterator[tuple[str, str, str]]:
    for kernel in model.nodes:
        if kernel.source_nodes:
            yield kernel.operator, "/".join(kernel.runs_in), kernel.source_nodes[0]
            yield from (("", "", f"+ {name}") for name in kernel.source_nodes[1:])


def _summary(model: ModelContents) -> str:
    fused = [each.source_nodes for each in model.nodes if each.source_nodes[1:]]
    added = sum(not each.source_nodes for each in model.nodes)
    types = defaultdict[str, set[str]](set)
    for kernel in model.nodes:
        for name in kernel.source_nodes:
            types[name].update(kernel.runs_in)
    counts = Counter("/".join(sorted(each)) for each in types.values()).most_common()
    return (
        f"Nodes on the chip: {len(model.nodes)} ({len(fused)} fused, {added} added by the compiler).\n"
        f"Source nodes: {', '.join(f'{count} in {kind}' for kind, count in counts) or 'none'}."
    )


def _verdict(source: SourceCheck) -> str:
    name = one_line(source.model)
    counts = (
        f"Nodes found by name: {source.nodes_found} of {source.nodes}. "
        f"Nodes with equal weights: {source.nodes_with_equal_weights} of {source.nodes_with_weights}."
    )
    return {
        "yes": f"PASS: {name} is the source, as far as names and weights tell. {counts} "
        "Operator types and attributes were not compared.",
        "no": f"FAIL: {name} is not the source. {counts} "
        "Find the file that was compiled, or compile this one.",
        "unsure": f"UNSURE: {name} may be the source. {counts} "
        f"Points not confirmed: {len(source.doubts)}. To be sure, compile it again.",
    }[source.answer]
