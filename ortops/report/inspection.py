"""What a compiled model or a dump holds."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortops.analysis.inspect.contents import DumpContents, ModelContents, OverflowRow, RunContents
from ortops.analysis.inspect.source import SourceCheck
from ortops.chip.layouts import is_plain
from ortops.report.report import Listing, Part, Report, Table, plain_table
from ortops.report.text import one_line

_SHOWN, _RUNS_SHOWN = 10, 40
_COUNTED = "nodes", "tensors", "statistics", "overflows", "bad files"


def inspection_report(contents: ModelContents | DumpContents) -> Report:
    if isinstance(contents, DumpContents):
        runs = [
            vars(run) | {"statistics": [x._asdict() for x in run.statistics]}
            for run in contents.runs
        ]
        return Report(vars(contents) | {"runs": runs}, _dump(contents), passed=contents.passed)
    data, verdict = dict(vars(contents)), ""
    if contents.source:
        verdict = _verdict(contents.source)
        data["source"] = vars(contents.source) | {"verdict": verdict}
    return Report(data, _model(contents), verdict, contents.passed)


def _model(model: ModelContents) -> list[Part]:
    # With a source to check, its verdict takes the place of the long table.
    facts = {"Chip": model.soc, "From": model.framework, "ATC": model.atc_version}
    lines = [f"{key}: {one_line(value) or 'not recorded'}" for key, value in facts.items()]
    options = " ".join(shlex.quote(one_line(each)) for each in model.options)
    lines.append(f"Options:\n  {options}" if options else "Options: not recorded")
    ends = [
        (side, each.name, each.dtype, _shape(each.shape), each.layout)
        for side, group in (("input", model.inputs), ("output", model.outputs))
        for each in group
    ]
    parts: list[Part] = [
        "\n".join(lines),
        plain_table(("", "name", "type", "shape", "layout"), ends),
    ]
    if (source := model.source) is None:
        table = plain_table(("chip operator", "runs in", "source nodes"), _kernel_rows(model))
        command = f"ortops inspect {_quoted(model.path)} MODEL.onnx"
        last = f"{_summary(model)}\nTo check its source: {command}"
        return [*parts, table, *_costly(model), last]
    if source.conflicts:
        return [*parts, _summary(model), Listing("Differences", source.conflicts, _SHOWN)]
    return [*parts, _summary(model), Listing("Not confirmed", source.doubts, _SHOWN)]


def _shape(shape: Sequence[int] | None) -> str:
    if shape is None:
        return ""
    return "any" if list(shape) == [-2] else f"[{','.join(map(str, shape))}]"


def _quoted(path: object) -> str:
    return one_line(shlex.quote(str(path)))


def _kernel_rows(model: ModelContents) -> Iterator[tuple[str, str, str]]:
    for kernel in model.nodes:
        if kernel.source_nodes:
            yield kernel.operator, "/".join(kernel.runs_in), kernel.source_nodes[0]
            yield from (("", "", f"+ {name}") for name in kernel.source_nodes[1:])


def _costly(model: ModelContents) -> list[Part]:
    """The nodes on the AI CPU, and the conversions that the compiler has inserted."""
    slow, inserted = [], []
    for x in model.nodes:
        if x.engine == "AI CPU":
            names = ", ".join(x.source_nodes) or f"added after {x.after or x.name}"
            slow.append((x.operator, "/".join(x.runs_in), names))
        if x.operator in ("Cast", "TransData") and not x.source_nodes:
            inserted.append((x.operator, " to ".join(x.runs_in), x.after))
    return [
        plain_table(("inserted", "type", "after"), inserted),
        plain_table(("on the AI CPU", "runs in", "source nodes"), slow),
    ]


def _summary(model: ModelContents) -> str:
    fused = [each.source_nodes for each in model.nodes if each.source_nodes[1:]]
    added = sum(not each.source_nodes for each in model.nodes)
    types = defaultdict[str, set[str]](set)
    for kernel in model.nodes:
        for name in kernel.source_nodes:
            types[name].update(kernel.runs_in)
    counts = Counter("/".join(sorted(each)) for each in types.values()).most_common()
    engines = Counter(each.engine for each in model.nodes)
    on_cpu = f" On the AI CPU: {engines['AI CPU']}." if any(engines) else ""
    return (
        f"Nodes on the chip: {len(model.nodes)} ({len(fused)} fused, {added} added by the compiler).{on_cpu}\n"
        f"Source nodes: {', '.join(f'{count} in {kind}' for kind, count in counts) or 'none'}."
    )


def _verdict(source: SourceCheck) -> str:
    name = one_line(source.model)
    counts = (
        f"Nodes found by name: {source.nodes_found} of {source.nodes}. "
        f"With the same operator: {source.nodes_with_equal_operators}. "
        f"Nodes with equal weights: {source.nodes_with_equal_weights} of {source.nodes_with_weights}."
    )
    return {
        "yes": f"PASS: {name} is the source, as far as names, operators and weights tell. {counts} "
        "Attributes were not compared.",
        "no": f"FAIL: {name} is not the source. {counts} "
        "Find the file that was compiled, or compile this one.",
        "unsure": f"UNSURE: {name} may be the source. {counts} "
        f"Points not confirmed: {len(source.doubts)}. To be sure, compile it again.",
    }[source.answer]


def _dump(dump: DumpContents) -> list[Part]:
    # Of several runs, only the counts, the overflows and the bad files.
    runs, parts = dump.runs, list[Part]()

    def short(path: Path) -> str:
        return str(path.relative_to(dump.path)) if dump.path in path.parents else path.name

    if len(runs) > 1:
        rows = [(short(run.path) or ".", *_counts(run)) for run in runs]
        parts.append(plain_table(("run", *_COUNTED), rows)._replace(shown=_RUNS_SHOWN))
    else:
        parts += [f"Run: {one_line(runs[0].path)}"] if runs[0].path != dump.path else []
        parts += [_tensor_table(runs[0]), _statistics_table(runs[0])]
    overflows = [
        (f"{short(run.path)}: " if len(runs) > 1 else "") + line
        for run in runs
        for line in _overflows(run)
    ]
    bad = [f"{short(each.file)}: {each.cause}" for run in runs for each in run.bad_files]
    totals = zip(_COUNTED, map(sum, zip(*map(_counts, runs), strict=True)), strict=True)
    last = ", ".join(f"{what}: {count}" for what, count in [("Runs", len(runs)), *totals]) + "."
    if len(runs) > 1:
        last += f"\nTo list one run: ortops inspect {_quoted(_single(dump))}"
    elif dump.path.is_dir() and any(each.kind != "atb" for each in runs[0].tensors):
        last += f"\nTo find a wrong node: ortops compare MODEL.onnx {_quoted(dump.path)}"
    parts += [Listing("Overflows", overflows, _SHOWN), Listing("Bad files", bad, _SHOWN)]
    return [*parts, last]


def _overflows(run: RunContents) -> list[str]:
    def spelt(each: OverflowRow) -> str:
        node = f", node '{each.node}'" if each.node else ""
        return f"task {each.task} of stream {each.stream}{node}: {each.cause}"

    return list(dict.fromkeys(map(spelt, run.overflows)))


def _single(dump: DumpContents) -> Path:
    """The first run with no other below it."""
    above = {parent for run in dump.runs for parent in run.path.parents}
    return next(run.path for run in dump.runs if run.path not in above)


def _counts(run: RunContents) -> tuple[int, ...]:
    return run.nodes, len(run.tensors), len(run.statistics), len(run.overflows), len(run.bad_files)


def _tensor_table(run: RunContents) -> Table:
    rows, last = [], None
    for each in run.tensors:
        shape = _shape(each.stored_shape if each.shape is None else each.shape)
        if each.shape is None and each.layout and not is_plain(each.layout):
            shape = f"stored {shape}"
        name, index = each.origin or (each.node, each.index)
        is_own = (name, index) == (each.node, each.index)
        origin = "" if is_own else f"equals {one_line(name)}:{index}"
        node, last = "" if each.node == last else each.node, each.node
        rows.append((node, f"{each.side} {each.index}", each.dtype, each.layout, shape, origin))
    headings = "node", "tensor", "type", "layout", "shape", "origin"
    return plain_table(headings, rows, prose=1)


def _statistics_table(run: RunContents) -> Table:
    rows = [
        (x.node, f"{x.side} {x.place}", x.dtype, x.smallest, x.largest, x.not_finite)
        for x in run.statistics
    ]
    return plain_table(("node", "tensor", "type", "min", "max", "not finite"), rows)
