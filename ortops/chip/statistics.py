"""The tables that a chip writes in place of tensors under `dump_data: stats`."""

import csv
from pathlib import Path

from ortops.chip.contents import FileError, Statistic

_COUNTS = ("nan count", "negative inf count", "positive inf count")


def read_statistics(file: Path, node: str, time: int) -> list[Statistic]:
    try:
        with file.open(encoding="utf-8-sig", newline="") as stream:
            cells = ([cell.strip().lower() for cell in row] for row in csv.reader(stream))
            headings, *rows = filter(any, cells)
        return [
            Statistic(
                file,
                node,
                row["input/output"],
                int(row["index"]),
                row["data type"].removeprefix("dt_"),
                _number(row.get("min value")),
                _number(row.get("max value")),
                sum(int(_number(row.get(name)) or 0) for name in _COUNTS),
                time,
            )
            for row in (dict(zip(headings, each, strict=False)) for each in rows)
        ]
    except KeyError as error:
        raise FileError(file, f"is no table of statistics: it lacks the column {error}") from error
    except (ValueError, OverflowError, csv.Error) as error:
        raise FileError(file, f"is no table of statistics: {error}") from error


def _number(cell: str | None) -> float | None:
    return None if cell in (None, "", "-", "na", "n/a") else float(cell or "")
