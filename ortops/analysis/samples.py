"""Sets of inputs that an analysis goes through several times, one at a time."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ortops.analysis.compare.reference import dumped_inputs
from ortops.chip.dump.manifest import MANIFEST
from ortops.definition import Array
from ortops.errors import InputError, OrtOpsWarning
from ortops.model.io.byte_order import in_native_order
from ortops.runtime.feeds import Input, completed, given_feeds, read_feeds
from ortops.runtime.stepping.executor import Executor

Feeds = Mapping[str, Array]

_SUFFIXES = (".npz", ".npy", ".pb", ".bin", ".raw")


class Samples(NamedTuple):
    """Sets of inputs. Files are read again whenever they are needed, so memory does not grow with their number."""

    names: list[str]
    """For messages."""
    read: Callable[[int], Feeds]
    drawn: bool = False
    """Whether any input is made up."""
    arguments: Callable[[int], list[str]] = lambda _: []
    """What gives a sample to a command that takes one. Empty if no files do."""

    def each(self) -> Iterator[Feeds]:
        return map(self.read, range(len(self.names)))

    def through(self, change: Callable[[Feeds], Feeds]) -> "Samples":
        return self._replace(read=lambda index: change(self.read(index)))

    def only(self, places: Sequence[int]) -> "Samples":
        return Samples(
            [self.names[at] for at in places],
            lambda at: self.read(places[at]),
            self.drawn,
            lambda at: self.arguments(places[at]),
        )

    def repeated(self, count: int) -> "Samples":
        """Each sample several times in a row, for as many draws of a model's random numbers."""
        names = [f"{name}, draw {draw + 1}" for name in self.names for draw in range(count)]
        return Samples(
            names,
            lambda at: self.read(at // count),
            self.drawn,
            lambda at: self.arguments(at // count),
        )

    def require_fit(self, executor: Executor, model: str = "the model") -> None:
        """Refuse samples that do not fit the model, before any work is done."""
        for name, feeds in zip(self.names, self.each(), strict=True):
            try:
                executor.require_fit(feeds)
            except InputError as error:
                raise InputError(f"{name} does not fit {model}: {error}") from error


def given_samples(given: Sequence[Feeds] | Feeds | None, inputs: dict[str, Input]) -> Samples:
    """Samples from dicts of arrays. Without any, one is drawn."""
    if given is None:
        return file_samples((), inputs, 0)
    samples = [given] if isinstance(given, Mapping) else given
    if isinstance(samples, str) or not hasattr(samples, "__getitem__") or not len(samples):
        raise InputError(
            f"samples is {samples!r:.80}, expected a list of one dict of inputs or more"
        )

    def read(index: int) -> Feeds:
        if not isinstance(feeds := samples[index], Mapping):
            raise InputError(
                f"sample {index} is a {type(feeds).__name__}, expected a dict of inputs"
            )
        return in_native_order(feeds)

    return Samples([f"sample {index}" for index in range(len(samples))], read)


def file_samples(arguments: Sequence[str], inputs: dict[str, Input], seed: int) -> Samples:
    """Samples from files, folders of files, and dumps. A NAME=FILE belongs to all of them."""
    shared = [each for each in arguments if "=" in each and not Path(each).exists()]
    files = [file for each in arguments if each not in shared for file in _files(each, inputs)]

    def given(index: int) -> Feeds:
        if files and (path := Path(files[index])).is_dir():
            return dumped_inputs(path, inputs) | given_feeds(inputs, shared)
        return read_feeds(inputs, [*files[index : index + 1], *shared], seed)

    def read(index: int) -> Feeds:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", OrtOpsWarning)  # They have been given once.
            return completed(inputs, given(index), seed + index)

    names = files or ["the sample"]
    required = {name for name, each in inputs.items() if each.required}
    drawn = sum(not required <= given(index).keys() for index in range(len(names)))

    def as_arguments(index: int) -> list[str]:
        is_dump = bool(files) and Path(files[index]).is_dir()
        return [] if is_dump else [*files[index : index + 1], *shared]

    return Samples(names, read, drawn > 0, as_arguments)


def _files(argument: str, inputs: dict[str, Input]) -> list[str]:
    if not (path := Path(argument)).is_dir() or _is_dump(path, inputs):
        return [str(path)]
    visible = (each for each in sorted(path.iterdir()) if not each.name.startswith("."))
    if not (files := [str(each) for each in visible if each.suffix.lower() in _SUFFIXES]):
        raise InputError(f"{path}: holds no sample, expected .npz files or a dump")
    return files


def _is_dump(folder: Path, inputs: dict[str, Input]) -> bool:
    """One with inputs. A plain `x.npy` among samples is not the whole of input x."""
    is_marked = (folder / MANIFEST).exists() or any(folder.rglob("Data.*.*.*"))
    return is_marked and bool(dumped_inputs(folder, inputs))
