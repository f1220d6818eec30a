"""The outputs of a run."""

import dataclasses
from collections.abc import Sequence

from ortops.analysis.outputs import Summary
from ortops.report.text import as_json, as_table


def json(summaries: Sequence[Summary]) -> str:
    return as_json({"outputs": list(map(dataclasses.asdict, summaries))})


def text(summaries: Sequence[Summary]) -> str:
    headings = ("output", "type", "shape", "min", "max", "mean", "NaN", "Inf")
    return as_table(headings, map(dataclasses.astuple, summaries))
