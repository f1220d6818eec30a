"""The result of `compare`, and its picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ortops.analysis.accuracy.metrics import Metrics
from ortops.analysis.accuracy.outputs import OutputError
from ortops.analysis.accuracy.profile import ErrorProfile
from ortops.errors import InputError

CauseKind = Literal[
    "inputs", "overflow", "random", "misread", "rounding", "node", "weight", "evidence"
]
_CAUSES = ("misread", "random", "overflow", "length", "weight")
_FLOOR = 1e-9


@dataclass(frozen=True)
class Row:
    """The measures and the verdict of one tensor."""

    node: str
    operator: str
    """"Data" for an input of the model."""
    index: int
    metrics: Metrics
    failures: tuple[str, ...]
    """The measures that are beyond their limits. Before them comes "unexplained" for a node that
    is wrong for its own inputs, or the way in which it spoils the outputs."""
    look: ErrorProfile | None = None
    """Only for the first few rows that fail."""
    before: tuple[str, ...] = ()
    """The nearest compared nodes that feed one that fails. Empty if the model was not given."""
    after: tuple[str, ...] = ()
    """The nearest compared nodes that read it."""
    file: str = ""
    """The name of the file in the other dump."""
    own_error: float | None = None
    """The relative error for the chip's own inputs, if the node was computed anew."""
    detail: str = ""
    """What is wrong, for the row that the verdict names."""

    @property
    def gravity(self) -> int:
        """2 for a node that is unexplained, 1 for another cause, and 0 for a consequence."""
        return (
            2 if "unexplained" in self.failures else int(not {*_CAUSES}.isdisjoint(self.failures))
        )


@dataclass(frozen=True)
class Comparison:
    """The verdict on a dump, with a row for each tensor."""

    rows: list[Row]
    """In graph order."""
    unmatched: list[str]
    """Each tensor that was not compared, with the reason."""
    missing_outputs: tuple[str, ...] = ()
    """The model's outputs that were not compared."""
    notes: tuple[str, ...] = ()
    cause: str | None = None
    """Why it fails, in all likelihood."""
    cause_kind: CauseKind | None = None
    suspects: tuple[str, ...] = ()
    """The nodes among which the fault lies."""
    advice: str | None = None
    """What to type or do next."""
    outputs: tuple[OutputError, ...] = ()
    """The errors of the model's outputs."""
    has_model: bool = True
    """Without it, only the plain measures apply."""

    @property
    def first_failure(self) -> Row | None:
        """The first node that is unexplained, or else the cause, or else the first row that fails."""
        return max(
            (row for row in self.rows if row.failures), key=lambda row: row.gravity, default=None
        )

    @property
    def passed(self) -> bool:
        return bool(self.rows) and self.first_failure is None and not self.missing_outputs

    def figure(self) -> Any:
        """A matplotlib figure of the error along the graph."""
        errors = [(row.node, row.metrics.euclidean, bool(row.failures)) for row in self.rows]
        return error_figure(self.verdict(), errors)

    def verdict(self) -> str:
        if not self.rows:
            return "FAIL: no tensor could be compared"
        count = len(self.unmatched)
        left = f"and {count} {'was' if count == 1 else 'were'} not compared"
        left += "" if self.has_model else "; without the model, only the plain measures apply"
        if row := self.first_failure:
            failing = sum(bool(row.failures) for row in self.rows)
            return (
                f"FAIL: the first failing node is '{row.node}' (output {row.index}):"
                f" {row.detail or ', '.join(row.failures)}; {failing} of {len(self.rows)} tensors fail, {left}"
            )
        agreeing = "1 tensor agrees" if len(self.rows) == 1 else f"{len(self.rows)} tensors agree"
        counts = f"{agreeing}, {left}"
        if self.missing_outputs:
            return f"FAIL: the output '{self.missing_outputs[0]}' was not compared; {counts}"
        return f"PASS: {counts}"


def error_figure(title: str, rows: Sequence[tuple[str, float, bool]]) -> Any:
    """A plot of errors along the graph. Each row is a node, its error, and whether it fails."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise InputError("a plot needs matplotlib, which the extra `plot` installs") from error
    made = Figure(figsize=(9, 4), layout="constrained")
    # What could not be measured is wholly wrong.
    errors = [1.0 if math.isnan(error) else min(max(error, _FLOOR), 1e30) for _, error, _ in rows]
    axes = made.subplots()
    failing = [index for index, row in enumerate(rows) if row[2]]
    axes.plot(errors, ".-", color="#1f6fb4", label="passes")
    axes.plot(
        failing,
        [errors[index] for index in failing],
        "X",
        color="#c4302b",
        markersize=9,
        label="fails",
    )
    axes.set(yscale="log", ylabel=f"relative Euclidean distance (0 is at {_FLOOR:g})")
    shown = sorted({*range(0, len(rows), len(rows) // 30 + 1), *failing[:1]})
    names = [rows[index][0][-28:] for index in shown]
    axes.set_xticks(shown, names, rotation=45, ha="right", fontsize=8, parse_math=False)
    heading = "\n".join(line[:120] for line in title.splitlines()[:2])
    axes.set_title(heading, fontsize=10, parse_math=False)
    axes.legend()
    return made
