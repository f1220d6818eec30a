"""What a command has to say, before it is rendered as text, as JSON or as a page."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from ortops.analysis.accuracy.profile import ErrorProfile
from ortops.report.drawing import Plot

T = TypeVar("T")
K = TypeVar("K")

DRAWN = " The inputs were drawn at random, so this proves little: give real ones with --input."
DETAILS = 20
"""How many failing nodes a page shows in detail."""


class Figure(str):
    """A number as it is shown, with the value that it sorts by. NaN comes first either way."""

    value: float

    def __new__(cls, text: str, value: float = 0) -> "Figure":
        figure = super().__new__(cls, text)
        figure.value = value
        return figure


class Line(NamedTuple):
    """A row of a table."""

    cells: Sequence[object]
    fails: bool = False
    link: str = ""
    """The anchor that the cell of the column `node` or `layer` leads to."""
    tip: str = ""
    """What a page shows when the pointer rests on it. The filter finds it too."""


class Table(NamedTuple):
    """A page shows all of it if it has a title, and a terminal the part that matters most."""

    title: str
    headings: Sequence[str]
    lines: Sequence[Line]
    numeric: Sequence[str] = ()
    """The headings of the columns that sort as numbers."""
    hidden: Sequence[str] = ()
    """The headings of the columns that a terminal leaves out."""
    shown: int | list[int] | None = None
    """How many lines a terminal shows, or which, if not all."""
    prose: int = 0
    """How many of the last columns hold sentences."""
    header: str = ""
    footer: str = ""
    summary: "Table | str | None" = None
    """What a terminal shows in its place, if no choice of lines and columns will do."""


class Listing(NamedTuple):
    """Sentences under a heading, of which a terminal shows the first."""

    title: str
    texts: Sequence[str]
    shown: int

    def as_table(self, heading: str = "what, and why") -> Table:
        return Table(self.title, (heading,), [Line((each,)) for each in self.texts])


class Detail(NamedTuple):
    """A closer look at one failing node."""

    anchor: str
    title: str
    neighbours: Table
    look: ErrorProfile | None
    remark: str = ""


class Attachment(NamedTuple):
    """A file that a page offers to save."""

    name: str
    text: str


Part = str | Table | Listing | Attachment
"""In a text, a line that is indented by two spaces is a command."""


class Report(NamedTuple):
    """All that one run of a command reports."""

    data: object
    """What `--json` prints."""
    parts: Sequence[Part]
    verdict: str = ""
    passed: bool = True
    title: str = ""
    """Of its page. A report without one has no page."""
    compact: bool = False
    """Whether the verdict follows the last part without an empty line."""
    plot: Plot | None = None
    details: Sequence[Detail] = ()
    is_open: bool = False
    """Whether nothing fails, but too little was judged for a pass."""


def plain_table(headings: Sequence[str], rows: Iterable[Sequence[object]], prose: int = 0) -> Table:
    return Table("", headings, list(map(Line, rows)), prose=prose)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for each in items:
        groups.setdefault(key(each), []).append(each)
    return groups
