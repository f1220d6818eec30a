"""The reports of `run` and `shapes`, which list values."""

import dataclasses
from collections.abc import Sequence

from ortops.analysis.summaries import Summary, ValueTable
from ortops.report.report import Report, plain_table


def outputs_report(summaries: Sequence[Summary]) -> Report:
    headings = ("output", "type", "shape", "min", "max", "mean", "NaN", "Inf")
    table = plain_table(headings, map(dataclasses.astuple, summaries))
    return Report({"outputs": summaries}, [table])


def shapes_report(values: ValueTable) -> Report:
    _, rows, ranges = values
    entries = [
        row._asdict() | ({} if ranges is None else {"range": ranges.get(row.name)}) for row in rows
    ]
    cells = (
        (x["name"], x["type"] or "?", _listed(x["shape"]), _listed(x.get("range"))) for x in entries
    )
    table = plain_table(("value", "type", "shape", "range"), cells)
    return Report({"values": entries}, [table._replace(hidden=["range"] if ranges is None else [])])


def _listed(axes: Sequence[object] | None) -> str:
    def shown(axis: object) -> str:
        if isinstance(axis, tuple):
            low, high = axis
            return str(low) if low == high else f"{low}~{'inf' if high is None else high}"
        return "?" if axis is None else str(axis)

    return "?" if axes is None else f"[{', '.join(map(shown, axes))}]"
