"""What the page of each command holds."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortops.analysis.check import Finding
from ortops.analysis.comparison import Comparison, Row
from ortops.analysis.layers import Ranking
from ortops.analysis.metrics import Metrics
from ortops.analysis.precision import PrecisionPlan
from ortops.cann.precision import Precision
from ortops.model.load import load
from ortops.model.nodes import label
from ortops.report import findings as findings_report
from ortops.report import layers as layers_report
from ortops.report import precision as precision_report
from ortops.report.comparison import name_of
from ortops.report.drawing import Plot, Point, Series
from ortops.report.page import Detail, Line, Page, Table
from ortops.report.text import percent

_DETAILS, _NEIGHBOURS = 20, 8
_MEASURES = [field.name for field in dataclasses.fields(Metrics)]


def comparison(found: Comparison) -> Page:
    rows = found.rows
    failing = [place for place, row in enumerate(rows) if row.failures]
    passing = [place for place, row in enumerate(rows) if not row.failures]
    detailed = {*failing[:_DETAILS], *(place for place in failing if rows[place].look)}
    links = {place: f"tensor-{place + 1}" for place in sorted(detailed)}
    places = defaultdict(list)
    for place, row in enumerate(rows):
        places[row.node].append(place)

    def line(place: int, *lead: str, measures: Sequence[str] = _MEASURES) -> Line:
        row = rows[place]
        values = (getattr(row.metrics, name) for name in measures)
        cells = (*lead, place + 1, name_of(row), row.operator, _result(row), *values)
        return Line(cells, "fails" * bool(row.failures), links.get(place, ""))

    def point(place: int) -> Point:
        row = rows[place]
        return Point(place, row.metrics.euclidean, name_of(row), links.get(place, ""))

    def around(place: int) -> Iterator[tuple[str, int]]:
        def side(names: Sequence[str], role: str, step: int) -> list[tuple[str, int]]:
            if names:
                return [(role, at) for name in names for at in places[name]][:_NEIGHBOURS]
            near = sorted({place + step, place + 2 * step})
            return [("later" if step > 0 else "earlier", at) for at in near if 0 <= at < len(rows)]

        yield from side(rows[place].before, "feeds it", -1)
        yield "this one", place
        yield from side(rows[place].after, "reads it", 1)

    def detail(place: int) -> Detail:
        few = ("cosine", "euclidean", "max_error")
        lines = [line(at, role, measures=few) for role, at in around(place)]
        neighbours = Table("Neighbours", ("", *headings, *few), lines, ("#", *few))
        title = f"{name_of(rows[place])} ({rows[place].operator})"
        return Detail(links[place], title, neighbours, rows[place].look)

    headings = ("#", "node", "operator", "result")
    lines = list(map(line, failing + passing))
    return Page(
        "compare",
        found.passed,
        found.verdict(),
        [
            Table("Tensors", (*headings, *_MEASURES), lines, ("#", *_MEASURES)),
            _listing("Not compared", found.unmatched),
        ],
        plot=Plot(
            "Relative Euclidean distance along the graph",
            Series("passes", "passes", list(map(point, passing))),
            Series("fails", "fails", list(map(point, failing))),
            along="tensors in graph order",
        ),
        details=list(map(detail, links)),
    )


def _result(row: Row) -> str:
    return f"fails: {', '.join(row.failures)}" if row.failures else "passes"


def precision(plan: PrecisionPlan, settings: Precision, keep_file: Path) -> Page:
    after = {each.name: percent(each.error) for each in plan.planned_errors}
    outputs = [
        Line(
            (each.name, percent(each.error), ", ".join(each.failures), after.get(each.name)),
            "fails" * bool(each.failures),
        )
        for each in plan.errors
    ]
    errors = ("error", "with the plan")
    troubles, causes, consequences = [], list[Point](), list[Point]()
    for place, each in enumerate(plan.troubles):
        role = "follows" if each.follows else "cause" if causes else "first cause"
        cells = (place + 1, role, each.node, each.operator, each.what, each.value)
        troubles.append(Line(cells, "" if each.follows else "fails"))
        (consequences if each.follows else causes).append(Point(place, each.value, each.node))
    headings = ("#", "role", "node", "operator", "in float16", "value")
    return Page(
        "precision",
        plan.passed,
        precision_report.verdict(plan, settings),
        [
            Table("Outputs", ("output", errors[0], "fails on", errors[1]), outputs, errors),
            Table("Troubles", headings, troubles, ("#", "value")),
            _listing("Nodes to keep in float32", plan.keep_dtype, "node"),
        ],
        notes=list(precision_report.advice(plan, keep_file)),
        plot=Plot(
            "Magnitudes that float16 has trouble with",
            Series("follows", "passes", consequences),
            Series("cause", "fails", causes),
            along="troubles in graph order",
            limit=("the largest float16", 65504),
        ),
    )


def layers(ranking: Ranking, float_model: Path) -> Page:
    """The ranking is worst first, so the order of the graph is read from the model."""
    order = {label(node): place for place, node in enumerate(load(float_model).graph)}
    along = sorted(ranking, key=lambda row: order[row.node])
    places = {row: place for place, row in enumerate(along)}
    left = set(ranking.leave_in_float)
    shares = ("own error", "accumulated", "inputs clipped")
    lines = [
        Line(
            (
                places[row] + 1,
                row.node,
                row.operator,
                *map(percent, (row.error, row.accumulated, row.clipped)),
                "wraps" * row.wraps,
                "leave in float" * (row.node in left),
            ),
            "fails" * (row.wraps or row.node in left),
        )
        for row in ranking
    ]
    headings = ("#", "layer", "operator", *shares, "accumulator", "what to do")
    own = [Point(places[row], row.error, row.node) for row in along]
    accumulated = [Point(places[row], row.accumulated, row.node) for row in along]
    return Page(
        "layers",
        ranking.passed,
        layers_report.verdict(ranking),
        [
            Table("Layers", headings, lines, ("#", *shares)),
            _listing("Not measured", ranking.unpaired),
        ],
        plot=Plot(
            "Relative error along the graph",
            Series("accumulated", "other ring", accumulated),
            Series("own error", "passes", own),
            along="layers in graph order",
            limit=("the limit for the outputs", ranking.max_error),
        ),
    )


def findings(found: Sequence[Finding], target: str) -> Page:
    lines = [
        Line(
            (x.severity, x.rule, x.node or "the model", x.operator, x.message, x.advice),
            "fails" * (x.severity == "error"),
        )
        for x in sorted(found, key=lambda each: each.severity)
    ]
    headings = ("severity", "rule", "node", "operator", "cause", "what to do")
    return Page(
        f"check --target {target}",
        not any(each.severity == "error" for each in found),
        (findings_report.verdict if target == "cann" else findings_report.counts)(found),
        [Table("Findings", headings, lines)],
    )


def _listing(title: str, texts: Sequence[str], heading: str = "what, and why") -> Table:
    return Table(title, (heading,), [Line((each,)) for each in texts])
