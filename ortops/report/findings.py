"""The findings of `check`."""

import dataclasses
from collections.abc import Sequence

from ortops.analysis.check import Finding
from ortops.report.text import as_json, as_table


def json(findings: Sequence[Finding], target: str) -> str:
    return as_json({"target": target, "findings": list(map(dataclasses.asdict, findings))})


def text(findings: Sequence[Finding]) -> str:
    errors = sum(each.severity == "error" for each in findings)
    counts = f"errors: {errors}, warnings: {len(findings) - errors}"
    headings = ("severity", "node", "operator", "cause", "what to do")
    return (
        f"{as_table(headings, map(dataclasses.astuple, findings))}\n{counts}"
        if findings
        else counts
    )
