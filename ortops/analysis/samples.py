"""Sets of inputs that an analysis goes through several times, one at a time."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ortops.definition.dtypes import Array
from ortops.errors import OrtOpsError, OrtOpsWarning
from ortops.model.arrays import in_native_order
from ortops.runtime.executor import Executor
from ortops.runtime.feeds import Input, completed, read_feeds

Feeds = Mapping[str, Array]

_SUFFIXES = (".npz", ".npy", ".pb", ".bin", ".raw")


class Samples(NamedTuple):
    """Files are read again whenever they are needed, so memory does not grow with their number."""

    names: list[str]
    """For messages."""
    read: Callable[[int], Feeds]
    drawn: bool = False
    """Whether any input is made up."""

    def each(self) -> Iterator[Feeds]:
        return map(self.read, range(len(self.names)))

    def require_fit(self, executor: Executor, model: str = "the model") -> None:
        """Before any work is done."""
        for name, feeds in zip(self.names, self.each(), strict=True):
            try:
                executor.run(feeds)
            except OrtOpsError as error:
                raise OrtOpsError(f"{name} does not fit {model}: {error}") from error


def given_samples(given: Sequence[Feeds] | Feeds | None, inputs: dict[str, Input]) -> Samples:
    """Without any, one is drawn."""
    if given is None:
        return file_samples((), inputs, 0)
    samples = [given] if isinstance(given, Mapping) else given
    if isinstance(samples, str) or not hasattr(samples, "__getitem__") or not len(samples):
        raise OrtOpsError(
            f"samples is {samples!r:.80}, expected a list of one dict of inputs or more"
        )

    def read(index: int) -> Feeds:
        if not isinstance(feeds := samples[index], Mapping):
            raise OrtOpsError(
                f"sample {index} is a {type(feeds).__name__}, expected a dict of inputs"
            )
        return in_native_order(feeds)

    return Samples([f"sample {index}" for index in range(len(samples))], read)


def file_samples(arguments: Sequence[str], inputs: dict[str, Input], seed: int) -> Samples:
    """Each file, or each in a folder, is a sample. A NAME=FILE belongs to all of them."""
    shared = [each for each in arguments if "=" in each and not Path(each).exists()]
    files = [file for each in arguments if each not in shared for file in _files(Path(each))]
    parts = [[file, *shared] for file in files] or [shared]
    required = {name for name, each in inputs.items() if each.required}
    drawn = sum(not required <= read_feeds(inputs, each, seed).keys() for each in parts)

    def read(index: int) -> Feeds:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", OrtOpsWarning)  # They have been given once.
            return completed(inputs, read_feeds(inputs, parts[index], seed), seed + index)

    return Samples(files or ["the sample"], read, drawn > 0)


def _files(path: Path) -> list[str]:
    if not path.is_dir():
        return [str(path)]
    visible = (each for each in sorted(path.iterdir()) if not each.name.startswith("."))
    if not (files := [str(each) for each in visible if each.suffix.lower() in _SUFFIXES]):
        raise OrtOpsError(f"{path}: holds no sample, expected .npz files")
    return files
