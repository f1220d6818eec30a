"""A comparison as a report, as CSV and as a picture."""

import csv
import dataclasses
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortops.analysis.accuracy.metrics import Metrics
from ortops.analysis.accuracy.outputs import off_by
from ortops.analysis.compare.result import Comparison, Row
from ortops.errors import InputError
from ortops.model.io.atomic import atomic_write
from ortops.report.drawing import Plot, Point, Series
from ortops.report.report import (
    DETAILS,
    Detail,
    Figure,
    Line,
    Listing,
    Part,
    Report,
    Table,
    grouped,
    plain_table,
)
from ortops.report.text import one_line

_ROWS, _FAILING, _UNMATCHED = 12, 8, 5
_NEIGHBOURS = 8
_HEADINGS = ("#", "node", "operator", "result")
_MEASURES = [field.name for field in dataclasses.fields(Metrics)]
_CSV = ("node", "operator", "index", *_MEASURES, "failures", "file", "own_error")
_FEW = ("cosine", "euclidean", "max_error")


def comparison_report(found: Comparison) -> Report:
    first, verdict = found.first_failure, found.verdict()
    data = dataclasses.asdict(found) | {"passed": found.passed}
    data |= {"first_failure": first.node if first else None, "verdict": verdict}
    tensors, diagnosis = TensorParts(found.rows), _diagnosis(found)
    unmatched = Listing("Not compared", found.unmatched, _UNMATCHED).as_table()
    parts: list[Part] = [
        "\n".join(found.notes),
        tensors.table()._replace(summary=tensors.brief()),
        unmatched._replace(summary=_not_compared(found.unmatched)),
        _outputs(found),
        diagnosis,
    ]
    plot = Plot("Relative error along the graph", *tensors.series(), along="tensors in graph order")
    details = list(tensors.details())
    return Report(data, parts, verdict, found.passed, "compare", bool(diagnosis), plot, details)


def _outputs(found: Comparison) -> str:
    """The output that is furthest off."""
    worst = max(found.outputs, key=lambda each: (bool(each.failures), each.error), default=None)
    if worst is None:
        return ""
    how = worst.detail or f"'{worst.name}' is {off_by(worst.error) if worst.error else 'equal'}"
    return f"{'Worst output' if found.outputs[1:] else 'Output'}: {one_line(how)}."


def _diagnosis(found: Comparison) -> str:
    if not (found.cause and (advice := found.advice)):
        return ""
    step = f"\n  {one_line(advice)}" if advice.startswith("ortops ") else f" {advice}."
    return f"Likely cause: {one_line(found.cause)}.\nNext:{step}"


def _not_compared(unmatched: Sequence[str]) -> str:
    """The reasons take turns, so that a common one does not hide a rare one."""

    def reason(text: str) -> str:
        return re.sub(r"'.*'|\[.*\]|\S*\d\S*", "", text.rpartition(": ")[2])

    by_reason = grouped(unmatched, reason)
    turns = (each for turn in itertools.zip_longest(*by_reason.values()) for each in turn if each)
    lines = [f"not compared: {one_line(each)}" for each in itertools.islice(turns, _UNMATCHED)]
    if hidden := len(unmatched) - len(lines):
        lines.append(f"and {hidden} more not compared; --json and --html list all")
    return "\n".join(lines)


def write_csv(comparison: Comparison, path: Path) -> None:
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(_CSV)
    for x in comparison.rows:
        measures, failures = dataclasses.astuple(x.metrics), " ".join(x.failures)
        cells = (x.node, x.operator, x.index, *measures, failures, x.file, x.own_error)
        writer.writerow(map(_inert, cells))
    with atomic_write(path) as file:
        # The mark makes Excel read it as UTF-8.
        file.write(content.getvalue().encode("utf-8-sig", "backslashreplace"))


def _inert(cell: object) -> object:
    """The cell, made harmless. A spreadsheet would run a name that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    is_risky = cell[:1].isspace() or cell.startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_risky else cell


def plot_format(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path}: a plot must end in .png, .svg or .pdf")
    return suffix[1:]


def write_plot(comparison: Comparison, path: Path) -> None:
    with atomic_write(path) as file:
        comparison.figure().savefig(file, format=plot_format(path), dpi=120)


class TensorParts:
    """The parts of a report that show measured tensors: a table, the plot's points, and details."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._has_own = any(row.own_error is not None for row in rows)
        failing = (place for place, row in enumerate(rows) if row.failures)
        self._failing = sorted(failing, key=lambda place: -rows[place].gravity)  # Causes first.
        self._passing = [place for place, row in enumerate(rows) if not row.failures]
        detailed = {*self._failing[:DETAILS], *(at for at in self._failing if rows[at].look)}
        self._links = {place: f"tensor-{place + 1}" for place in self._failing if place in detailed}
        self._places = grouped(range(len(rows)), lambda place: rows[place].node)

    def table(self) -> Table:
        """All tensors, with those that fail first."""
        measures = ["own_error", *_MEASURES] if self._has_own else _MEASURES
        lines = [self._line(place, measures) for place in self._failing + self._passing]
        return Table("Tensors", (*_HEADINGS, *measures), lines, ("#", *measures))

    def brief(self) -> Table:
        """The first rows that fail, and then the passing ones with the largest error."""
        rows, has_own = self._rows, self._has_own

        def cells(place: int) -> tuple[object, ...]:
            row = rows[place]
            more = f" +{len(row.failures) - 1}" if len(row.failures) > 1 else ""
            fails = "".join(row.failures[:1]) + more
            own = "" if row.own_error is None else f"{row.own_error:.3g}"
            whole = f"{row.metrics.euclidean:.3g}"
            measures = (whole, own) if has_own else (f"{row.metrics.cosine:.6f}", whole)
            return place + 1, name_of(row), row.operator, *measures, fails

        errors = (row.own_error if has_own else row.metrics.euclidean for row in rows)
        passing = sorted(self._passing, key=[-(each or 0) for each in errors].__getitem__)
        first = self._failing[:_FAILING]
        closest = sorted(passing[: _ROWS - len(first)])
        measures = ("euclidean", "own error") if has_own else ("cosine", "euclidean")
        headings = ("#", "node", "operator", *measures, "fails on")
        left = {"fail": len(self._failing) - len(first), "pass": len(passing) - len(closest)}
        counts = ", ".join(f"{n} more that {outcome}" for outcome, n in left.items() if n)
        footer = f"and {counts}; --json, --csv and --html list all" if counts else ""
        return plain_table(headings, map(cells, first + closest))._replace(footer=footer)

    def series(self) -> list[Series]:
        sides = {"passes": self._passing, "fails": self._failing}
        return [
            Series(
                side, side, [point(at, self._rows[at], self._links.get(at, "")) for at in places]
            )
            for side, places in sides.items()
        ]

    def details(self) -> Iterator[Detail]:
        for place, anchor in self._links.items():
            row = self._rows[place]
            around = [
                *self._beside(place, row.before, "feeds it", -1),
                ("this one", place),
                *self._beside(place, row.after, "reads it", 1),
            ]
            lines = [self._line(at, _FEW, role) for role, at in around]
            table = Table("Neighbours", ("", *_HEADINGS, *_FEW), lines, ("#", *_FEW))
            source = f"From the file {row.file}." if row.file else ""
            yield Detail(anchor, f"{name_of(row)} ({row.operator})", table, row.look, source)

    def _beside(
        self, place: int, names: Sequence[str], role: str, step: int
    ) -> list[tuple[str, int]]:
        # Without the graph, the rows next to it will do.
        if names:
            return [(role, at) for name in names for at in self._places.get(name, ())][:_NEIGHBOURS]
        near = (at for at in sorted({place + step, place + 2 * step}) if 0 <= at < len(self._rows))
        return [("later" if step > 0 else "earlier", at) for at in near]

    def _line(self, place: int, measures: Sequence[str], *lead: str) -> Line:
        row = self._rows[place]
        result = f"fails: {', '.join(row.failures)}" if row.failures else "passes"
        known = vars(row.metrics) | {"own_error": "" if row.own_error is None else row.own_error}
        values = [known[name] for name in measures]
        if row.metrics.not_finite:  # The measures leave those elements out.
            values = [Figure(one_line(each), math.nan) for each in values]
        cells = (*lead, place + 1, name_of(row), row.operator, result, *values)
        return Line(cells, bool(row.failures), self._links.get(place, ""), row.file)


def name_of(row: Row) -> str:
    return f"{row.node} (output {row.index})" if row.index else row.node


def point(place: int, row: Row, link: str = "") -> Point:
    """The distance leaves out elements that are not finite, but the plot must not."""
    error = math.inf if row.metrics.not_finite else row.metrics.euclidean
    return Point(place, error, name_of(row), link)
