"""The ranking of quantised layers."""

import json
import shlex
from collections.abc import Mapping, Sequence

from ortops.analysis.layers.rank import LayerDetail, Ranking
from ortops.report.drawing import Plot, Point, Series
from ortops.report.report import DETAILS, DRAWN, Detail, Line, Listing, Report, Table
from ortops.report.text import percent

_SHOWN, _UNPAIRED = 12, 5
_SHARES = ("own error", "accumulated", "inputs clipped")
_HEADINGS = ("#", "layer", "operator", *_SHARES, "wraps", "what to do")


def layers_report(
    ranking: Ranking, layers: Mapping[str, LayerDetail], quantize: Sequence[str] = ()
) -> Report:
    """The report of `layers`. The details are in graph order, and the ranking is worst first.

    `quantize` are the words of a command that quantises the float model.
    """
    rows, left = {row.node: row for row in ranking}, ranking.leave_in_float
    places = {name: place for place, name in enumerate(layers)}
    links = {name: f"layer-{places[name] + 1}" for name in left[:DETAILS]}

    def line(name: str, *lead: str) -> Line:
        row = rows[name]
        shares = map(percent, (row.error, row.accumulated, row.clipped))
        advice = ("yes" if row.wraps else ""), ("leave in float" if name in left else "")
        cells = (*lead, places[name] + 1, name, row.operator, *shares, *advice)
        return Line(cells, name in left, links.get(name, ""))

    def detail(name: str) -> Detail:
        lines = [
            *(line(each, "feeds it") for each in layers[name].before),
            line(name, "this one"),
            *(line(each, "reads it") for each in layers[name].after),
        ]
        table = Table("Neighbours", ("", *_HEADINGS), lines, ("#", *_SHARES))
        title = f"{name} ({rows[name].operator})"
        about = "The other is the int8 layer alone, fed the float model's input."
        return Detail(links[name], title, table, layers[name].look, about)

    lines = [line(row.node) for row in sorted(ranking, key=lambda each: not each.wraps)]
    table = Table("Layers", _HEADINGS, lines, ("#", *_SHARES), ("#", "what to do"), _SHOWN)
    step = "Quantise again, and give the quantiser these layers to leave in float:"
    step = f"{step}\n  {json.dumps(left, ensure_ascii=False)}" if left else ""
    if left and quantize:
        step += f"\nOr let ortops quantise it, which leaves the worst in float:\n  {shlex.join(quantize)}"
    own = [Point(at, rows[name].error, name, links.get(name, "")) for name, at in places.items()]
    accumulated = [Point(at, rows[name].accumulated, name) for name, at in places.items()]
    plot = Plot(
        "Relative error along the graph",
        Series("accumulated", "other ring", accumulated),
        Series("own error", "passes", own),
        along="layers in graph order",
        limit=("the limit for the outputs", ranking.max_error),
    )
    verdict = _verdict(ranking)
    data = {"layers": ranking, **vars(ranking), "verdict": verdict}
    parts = (table, Listing("Not measured", ranking.unpaired, _UNPAIRED), step)
    details = list(map(detail, links))
    return Report(data, parts, verdict, ranking.passed, "layers", plot=plot, details=details)


def _verdict(ranking: Ranking) -> str:
    before, limit = percent(ranking.output_error), percent(ranking.max_error)
    outcome = f"{'PASS' if ranking.passed else 'FAIL'}: the outputs' error is {before}, against a limit of {limit}."
    if ranking.failure and ranking.output_error < ranking.max_error:
        outcome += f" But {ranking.failure}."
    if count := len(ranking.leave_in_float):
        outcome += f" With {count} of {len(ranking)} layers in float, expect {percent(ranking.expected_error)}."
    wraps = sum(row.wraps for row in ranking)
    outcome += f" Layers whose accumulator wraps: {wraps}." if wraps else ""
    outcome += f" Layers not measured: {len(ranking.unpaired)}." if ranking.unpaired else ""
    outcome += DRAWN if ranking.drawn else ""
    return f"{outcome} This was computed here, not on a chip."
