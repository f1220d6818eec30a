"""What the files of a dump hold: tensors that are read late, overflow records and statistics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ortops.chip.layouts import Shape, guessed, is_plain, regrouped, undone
from ortops.definition import Array
from ortops.errors import InputError

Key = tuple[str, int]
"""A node, and the place of a tensor among its outputs or inputs."""

Side = Literal["input", "output"]
Kind = Literal["raw", "converted", "atb", "result", "named", "reference", "ortops"]
"""Who wrote a file. A `result` is from ais_bench, and a `named` file is called after its tensor."""


class FileError(InputError):
    """A fault of one file, which need not stop the work on the others."""

    def __init__(self, file: Path, cause: str) -> None:
        super().__init__(file, cause)
        self.file, self.cause = file, cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


class ShapeError(FileError):
    """A tensor that no known layout brings into the wanted shape."""

    is_other_tensor = False
    """Whether no unknown layout could do so either."""


@contextmanager
def reading_file(file: Path) -> Iterator[None]:
    """Attribute the errors of a block to one file."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(file, f"cannot be read: {error.strerror or error}") from error
    except InputError as error:
        raise FileError(file, str(error).removeprefix(f"{file}: ")) from error


@dataclass(frozen=True)
class DumpTensor:
    """One tensor of a dump. Its elements are read anew each time that they are asked for."""

    file: Path
    node: str
    side: Side
    index: int
    kind: Kind
    load: Callable[[], Array] = field(repr=False, compare=False)
    operator: str = ""
    has_true_name: bool = False
    """A file's name has `_` for characters such as `/` and `.`."""
    origin: Key | None = None
    """The output of the uncompiled model that the compiler says it equals."""
    dtype: str = ""
    layout: str = ""
    device_shape: Shape | None = None
    shape: Shape | None = None
    """Before the layout, if the file says."""
    original_layout: str = ""
    groups: int = 1
    time: int = 0
    task: tuple[int, int | None] | None = None
    """With its stream."""

    @property
    def stored(self) -> Array:
        """The elements in the chip's layout, padding included."""
        with reading_file(self.file):
            return self.load()

    @property
    def array(self) -> Array:
        """The elements with the layout undone. A file that does not give the tensor's shape comes as stored."""
        stored = self.stored
        return self._undone(stored, self.shape or ()) if self._is_described(stored) else stored

    @property
    def is_plain_bytes(self) -> bool:
        """Whether it is a result of ais_bench whose file has neither a type nor a shape."""
        return self.kind == "result" and self.file.suffix.lower() == ".bin"

    @property
    def is_seen_by_a_reader(self) -> bool:
        """Whether it is a model's input in its reader's shape, which a removed Reshape may have changed."""
        return self.operator == "Data" and self.kind in ("raw", "converted")

    def in_shape(self, shape: Shape) -> Array:
        """The elements with the layout undone, for a tensor whose shape is known from elsewhere."""
        found, shape = self.stored, tuple(shape)
        if self._is_described(found):
            fitted = regrouped(found := self._undone(found, self.shape or ()), shape)
        elif self.shape is None and self.layout and not is_plain(self.layout):
            fitted = self._undone(found, shape)
        elif (fitted := guessed(found, shape)) is None and self.is_seen_by_a_reader:
            fitted = regrouped(found, shape)
        if fitted is None:
            cause = f"its shape {list(found.shape)} is no layout of {list(shape)}"
            error = ShapeError(self.file, cause)
            error.is_other_tensor = self.kind == "ortops" or (
                found.ndim == len(shape) and sorted(found.shape) != sorted(shape)
            )
            raise error
        return fitted

    def _is_described(self, stored: Array) -> bool:
        # A converted file may have had its layout undone already.
        return self.shape is not None and stored.shape == self.device_shape

    def _undone(self, stored: Array, shape: Shape) -> Array:
        with reading_file(self.file):
            return undone(stored, self.layout, shape, self.original_layout, self.groups)


class Overflow(NamedTuple):
    """The chip's own report that a task overflowed."""

    file: Path
    task: int
    stream: int
    what: str


class Statistic(NamedTuple):
    """What `dump_data: stats` writes in place of a tensor. It covers the padding too."""

    file: Path
    node: str
    side: str
    place: int
    dtype: str
    smallest: float | None
    largest: float | None
    not_finite: int
    time: int


@dataclass
class Contents:
    """All that was read from the files of one inference."""

    tensors: list[DumpTensor] = field(default_factory=list)
    overflows: list[Overflow] = field(default_factory=list)
    statistics: list[Statistic] = field(default_factory=list)
    unread: list[FileError] = field(default_factory=list)

    def add(self, other: "Contents") -> None:
        for name, items in vars(other).items():
            getattr(self, name).extend(items)

    def offenders(self) -> list[tuple[Overflow, str]]:
        """Each overflow with the node of its task, or with "" if that was not dumped."""
        nodes = {each.task: each.node for each in self.tensors}
        return [
            (each, nodes.get((each.task, each.stream)) or nodes.get((each.task, None), ""))
            for each in self.overflows
        ]
