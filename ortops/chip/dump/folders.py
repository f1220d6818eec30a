"""Finds the dumps at any depth under a folder. `read_dump` gives their tensors."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ortops.chip.dump.contents import Contents, DumpTensor, FileError, reading_file
from ortops.chip.dump.files import RESULT, raw_name, read_files
from ortops.chip.dump.manifest import MANIFEST, read_manifest
from ortops.errors import InputError, warn
from ortops.model.io.overwrite_guard import replaces_files, will_read

_TIME = re.compile(r"\d{14}|\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d")
_OF_A_DUMP = re.compile(r".*(\.npy|\.bin|\d)|manifest\.json|mapping\.csv", re.IGNORECASE)


class DumpRun(NamedTuple):
    """The files of one inference: one iteration of one model on one device."""

    path: Path
    """Its folder, or one of its files if the folder holds several samples of ais_bench."""
    files: list[tuple[Path, str]]
    """With their full names."""

    @property
    def is_numbered(self) -> bool:
        """Whether its name is a number, as those of Huawei's folders for iterations and devices are."""
        return self.path.name.isdecimal()

    @property
    def family(self) -> Path:
        """The same for the iterations of one model."""
        return self.path.parent if self.is_numbered else self.path

    @property
    def time(self) -> int:
        """The time of the run, as a folder above it is named, or 0."""
        stamps = (re.sub(r"\D", "", part) for part in self.path.parts if _TIME.fullmatch(part))
        return int(next(reversed([*stamps]), 0))

    def read(self) -> Contents:
        if all(name != MANIFEST for _, name in self.files):
            return read_files(self.files)
        try:
            manifest = read_manifest(self.files[0][0].parent)
        except FileError as error:
            return Contents(unread=[error])
        return Contents(manifest.inputs + manifest.tensors)


def read_dump(path: str | os.PathLike[str]) -> Iterator[DumpTensor]:
    """The tensors of a dump file, or of all dumps under a folder. Elements are read on demand.

    Each has a `file`, a `node`, a `side` ("input" or "output"), an `index`, and an `array` with the
    chip's layout undone. A file in a folder that cannot be read gives a warning.
    """
    return _tensors(find_runs(Path(path), whole_samples=False), Path(path).is_dir())


def _tensors(runs: list[DumpRun], in_folder: bool) -> Iterator[DumpTensor]:
    for run in runs:
        contents = run.read()
        if contents.unread and not (in_folder or contents.tensors):
            raise contents.unread[0]
        for error in contents.unread:
            warn(str(error))
        yield from contents.tensors


def find_runs(
    root: Path, *, whole_samples: bool = True, is_tensor: Callable[[str], bool] = lambda _: False
) -> list[DumpRun]:
    """The inferences under a folder.

    The latest dump comes first, and in it the first device, model and iteration.

    With `whole_samples`, one output file of ais_bench stands for all of its sample. A file
    whose stem `is_tensor` of the model is none of ais_bench's, even if it ends in `_0`.
    """
    with reading_file(root):
        if root.is_dir():
            folders = dict(_listed(root))
        elif root.is_file():
            folders = dict([next(_listed(root.parent))])
        else:
            raise InputError("is not a folder, nor a file")
    tables = (file for files in folders.values() for file in files if _is_mapping(file))
    long_names = {short: long for table in tables for short, long in _mapping(table)}
    runs = [
        run
        for folder, files in sorted(folders.items(), key=lambda item: _order(item[0]))
        for run in _runs(
            folder, [(file, _full_name(file.name, long_names)) for file in files], is_tensor
        )
    ]
    if not root.is_dir():
        name = _full_name(root.name, long_names)
        sample = _sample(name) if whole_samples else None
        rest = [each for run in runs for each in run.files if sample and _sample(each[1]) == sample]
        runs = [DumpRun(root, rest or [(root, raw_name(name))])]
    if replaces_files():
        # Tensors are read late or not at all, and each belongs to the dump all the same.
        for file, _ in (each for run in runs for each in run.files):
            if _OF_A_DUMP.fullmatch(file.name):
                will_read(file, "a file of a dump")
    return runs


def _listed(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    def refuse(error: OSError) -> None:
        raise FileError(Path(error.filename), f"cannot be read: {error.strerror}")

    for folder, folders, names in os.walk(root, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield Path(folder), list(filter(Path.is_file, files))


def _order(folder: Path) -> list[tuple[int, int, str]]:
    def place(name: str) -> tuple[int, int, str]:
        if _TIME.fullmatch(name):
            return 0, -int(re.sub(r"\D", "", name)), ""
        return (1, int(name), "") if name.isdecimal() else (2, 0, name)

    return list(map(place, folder.parts))


def _runs(
    folder: Path, files: list[tuple[Path, str]], is_tensor: Callable[[str], bool]
) -> list[DumpRun]:
    firsts = {
        match["sample"]
        for _, name in files
        if (match := RESULT.fullmatch(name))
        and match["index"] == "0"
        and not is_tensor(Path(name).stem)
    }
    samples = defaultdict(list)
    for file, name in files:
        samples[_sample(name) if len(firsts) > 1 and _sample(name) in firsts else None].append(
            (file, name)
        )
    return [DumpRun(each[0][0] if sample else folder, each) for sample, each in samples.items()]


def _sample(name: str) -> str | None:
    return match["sample"] if (match := RESULT.fullmatch(name)) else None


def _is_mapping(file: Path) -> bool:
    return file.name.lower() == "mapping.csv"


def _mapping(file: Path) -> list[tuple[str, str]]:
    """The full names of files that are stored under a number, as those of over 255 characters are."""
    try:
        with reading_file(file), file.open(encoding="utf-8-sig", newline="") as stream:
            rows = csv.reader(stream, skipinitialspace=True)
            # The chip does not quote a name that holds a comma.
            return [(row[0].strip(), ",".join(row[1:]).strip(" ,")) for row in rows if row[1:]]
    except (UnicodeError, csv.Error) as error:
        raise FileError(file, f"is no table of names in UTF-8: {error}") from error


def _full_name(name: str, long_names: dict[str, str]) -> str:
    # `convert` shortens a long name again, and appends to a hash.
    stem, dot, rest = (long_names.get(name) or name).partition(".")
    return (long_names.get(stem) or stem) + dot + rest
