"""A comparison as a table, JSON, CSV and a picture."""

import csv
import dataclasses
import io
from pathlib import Path

from ortops.analysis.compare import Comparison
from ortops.analysis.metrics import Metrics
from ortops.errors import OrtOpsError
from ortops.model.atomic import atomic_write
from ortops.report.text import as_json, as_table, printable

_HEADINGS = (
    "node",
    "operator",
    "index",
    *(field.name for field in dataclasses.fields(Metrics)),
    "failures",
)


def json(comparison: Comparison) -> str:
    first = comparison.first_failure
    verdict = {"passed": comparison.passed, "first_failure": first.node if first else None}
    return as_json(dataclasses.asdict(comparison) | verdict)


def text(comparison: Comparison) -> str:
    lines = [*(f"not compared: {each}" for each in comparison.unmatched), comparison.verdict()]
    lines = [printable(line.replace("\n", "\\n")) for line in lines]
    return "\n".join([as_table(_HEADINGS, _rows(comparison)), *lines])


def _rows(comparison: Comparison) -> list[tuple[object, ...]]:
    return [
        (
            row.node,
            row.operator,
            row.index,
            *dataclasses.astuple(row.metrics),
            " ".join(row.failures),
        )
        for row in comparison.rows
    ]


def write_csv(comparison: Comparison, path: Path) -> None:
    content = io.StringIO()
    csv.writer(content).writerows([_HEADINGS, *(map(_inert, row) for row in _rows(comparison))])
    with atomic_write(path) as file:
        file.write(content.getvalue().encode("utf-8-sig"))  # The mark makes Excel read it as UTF-8.


def _inert(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    risky = isinstance(cell, str) and (
        cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1].isspace()
    )
    return f"'{cell}" if risky else cell


def plot_format(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in (".png", ".svg", ".pdf"):
        raise OrtOpsError(f"{path}: a plot must end in .png, .svg or .pdf")
    return suffix[1:]


def write_plot(comparison: Comparison, path: Path) -> None:
    with atomic_write(path) as file:
        comparison.figure().savefig(file, format=plot_format(path), dpi=120)
