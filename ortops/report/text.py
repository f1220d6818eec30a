"""A report as JSON, or as text that fits a terminal and is safe for it."""

import dataclasses
import itertools
import json
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence, Sized

from rich.cells import cell_len, chop_cells
from rich.console import Console

from ortops.report.report import Attachment, Figure, Listing, Part, Report

_PIPE_WIDTH, _NARROWEST, _GAP = 120, 40, 3
_WORDS = re.compile(r" *[^ ]+")
_WORDS_AND_COMMANDS = re.compile(r" *(?:`[^`]*`[^ ]*|(?:ortops|atc) .*|[^ ]+)")
_ARGUMENTS = re.compile(r""" *(?:'[^']*'|"(?:\\.|[^"\\])*"|[^ ])+""")


def as_text(report: Report) -> str:
    where = "--json and --html list all" if report.title else "--json lists all"
    body = "\n\n".join(filter(None, (_part(each, where) for each in report.parts)))
    joint = "\n" if report.compact else "\n\n"
    return fitted(printable(joint.join(filter(None, (body, report.verdict)))))


def _part(part: Part, where: str) -> str:
    def rest(items: Sized, shown: int) -> list[str]:
        return [f"and {len(items) - shown} more; {where}"] if len(items) > shown else []

    if isinstance(part, str):
        return part
    if isinstance(part, Attachment):
        return ""
    if isinstance(part, Listing):
        texts = [*map(one_line, part.texts[: part.shown]), *rest(part.texts, part.shown)]
        return "\n- ".join([f"{part.title}:", *texts]) if texts else ""
    if part.summary is not None:
        return _part(part.summary, where)
    if not part.lines:
        return ""
    shown = part.shown
    lines = [part.lines[at] for at in shown] if isinstance(shown, list) else part.lines[:shown]
    kept = [heading not in part.hidden for heading in part.headings]
    rows = (list(itertools.compress(each.cells, kept)) for each in lines)
    table = as_table(list(itertools.compress(part.headings, kept)), rows, part.prose)
    return "\n".join(filter(None, [part.header, table, *rest(part.lines, len(lines)), part.footer]))


def printable(text: str) -> str:
    """The text with its control codes escaped. Names come from files, and may hold any."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def one_line(value: object) -> str:
    shown = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return printable(shown).replace("\n", "\\n")


def _width() -> int | None:
    """The width of a line: COLUMNS, or else the terminal's. None in a pipe."""
    columns = shutil.get_terminal_size((0, 0)).columns
    return max(columns, _NARROWEST) if columns else None


def fitted(text: str) -> str:
    """Breaks lines between words, and never inside a name or a command in backticks.

    In a pipe of unknown width nothing is broken, so that a script finds the verdict on one line.
    """
    if (width := _width()) is None:
        return text
    return "\n".join(
        line if cell_len(line) <= width else _broken(line, width) for line in text.split("\n")
    )


def _broken(line: str, width: int) -> str:
    # An indented line is a command or a JSON list, and means the same when it is pasted.
    if not line.startswith(" "):
        return "\n".join(_filled(_WORDS_AND_COMMANDS.findall(line), width))
    joint = "\n   " if line.lstrip().startswith("[") else " \\\n    "
    return joint.join(_filled(_ARGUMENTS.findall(line), width - len(joint) + 1))


def _filled(words: Iterable[str], width: int) -> Iterator[str]:
    line = ""
    for word in words:
        if line and cell_len(line + word) > width:
            yield line
            line, word = "", word.lstrip()
        line += word
    yield line


def _folded(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    return [cut for line in _filled(_WORDS.findall(text), width) for cut in chop_cells(line, width)]


def as_table(headings: Sequence[str], rows: Iterable[Sequence[object]], prose: int = 0) -> str:
    """A table no wider than the terminal.

    A cell that is too wide for its column runs on, and the rest of its row follows on the next line.
    That keeps names whole. The last `prose` columns hold a sentence or a list of them. They go
    under their row if the table is too wide with them.
    """
    width, split = _width() or _PIPE_WIDTH, len(headings) - prose
    cells = [
        [*map(one_line, row[:split]), *map(_sentences, row[split:])] for row in (headings, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    several = any("\n" in each for row in cells for each in row[split:])
    if not several and sum(widths) + _GAP * (len(widths) - 1) <= width:
        split = len(headings)
    choices = _narrowed(widths[:split], width - _GAP * (split - 1), cells[0])
    lines = min((_table_lines(cells, each, width) for each in choices), key=len)
    return "\n".join(line.rstrip() for line in lines)


def _sentences(cell: object) -> str:
    return "\n".join(map(one_line, cell if isinstance(cell, list) else [cell]))


def _table_lines(cells: Sequence[Sequence[str]], widths: Sequence[int], width: int) -> list[str]:
    rule, split = "-" if Console().options.ascii_only else "─", len(widths)
    ruled = width if split < len(cells[0]) else sum(widths) + _GAP * (split - 1)
    lines = [*_laid_out(cells[0][:split], widths, width), rule * ruled]
    for row in cells[1:]:
        lines += _laid_out(row[:split], widths, width)
        for sentence in (each for cell in row[split:] for each in cell.split("\n") if each):
            first, *rest = _folded(sentence, width - 4)
            lines += [f"  {first}", *(f"    {each}" for each in rest)]
    return lines


def _narrowed(widths: Sequence[int], room: int, headings: Sequence[str]) -> Iterator[list[int]]:
    """The widest columns give way together, or the very widest does alone."""
    caps = range(max(room, 2), 1, -1)
    cap = next((cap for cap in caps if sum(min(each, cap) for each in widths) <= room), 2)
    yield [min(each, cap) for each in widths]
    widest, excess = widths.index(max(widths)), sum(widths) - room
    if 0 < excess <= widths[widest] - len(headings[widest]):
        yield [each - excess * (place == widest) for place, each in enumerate(widths)]


def _laid_out(cells: Sequence[str], widths: Sequence[int], width: int) -> list[str]:
    lines, start = [""], 0
    for cell, own in zip(cells, widths, strict=True):
        # A long name moves left before it is cut.
        longest = min(max(map(cell_len, cell.split(" "))), width)
        for index, part in enumerate(_folded(cell, max(width - start, longest)) if cell else ()):
            indent = min(start, width - cell_len(part))
            if index or (lines[-1] and cell_len(lines[-1]) + 2 > indent):
                lines.append("")
            lines[-1] += " " * (indent - cell_len(lines[-1])) + part
        start += own + _GAP
    return lines


def percent(share: float) -> Figure:
    if not math.isfinite(share):
        return Figure("not finite", math.nan)
    return Figure(f"{share:,.0%}" if share >= 0.0995 else f"{100 * share:.2g}%", share)


def counted_names(names: Sequence[str], kind: str) -> str:
    """The one name, or how many there are and the first."""
    return names[0] if len(names) == 1 else f"{len(names)} {kind}, first {names[0]}"


def as_json(data: object) -> str:
    return json.dumps(_plain(data), indent=2, default=os.fspath)


def _plain(item: object) -> object:
    """The item in JSON's types. It has no NaN and no infinity, so those become strings."""
    if dataclasses.is_dataclass(item):
        return {each.name: _plain(getattr(item, each.name)) for each in dataclasses.fields(item)}
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
