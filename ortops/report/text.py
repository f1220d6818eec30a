"""Tables and JSON, as text that is safe for a terminal."""

import json
import math
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def printable(text: str) -> str:
    """Names come from files, so they must not reach the terminal as control codes."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def as_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(_cell(value))) for value in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # Whoever reads a pipe wants each row on one line.
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def percent(share: float) -> str:
    if not math.isfinite(share):
        return "not finite"
    return f"{share:,.0%}" if share >= 0.0995 else f"{100 * share:.2g}%"


def as_json(report: object) -> str:
    return json.dumps(_finite(report), indent=2)


def _finite(item: object) -> object:
    """JSON has no NaN and no infinity, so they become strings."""
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return list(map(_finite, item))
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
