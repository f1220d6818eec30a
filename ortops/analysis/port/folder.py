"""The files of a port beside its model: what ATC reads, and what the first run on a board needs."""

import hashlib
import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ortops.cann.command import operand, option_file_stem, option_files
from ortops.cann.line.aipp_file import aipp_text
from ortops.cann.line.table import HONOURED
from ortops.cann.options import Options
from ortops.cann.precision.files import keep_text, mixlist_text, read_text
from ortops.definition import Array
from ortops.errors import InputError
from ortops.model.io.arrays import write_npz
from ortops.model.io.atomic import atomic_folder

MANIFEST, SCRIPT, PAGE = "port.json", "compile.sh", "report.html"
INPUTS, EXPECTED, DUMP, ACL = "inputs", "expected", "dump", "acl.json"
_VERSION = 1
_COMPARED = ("keep_dtype", "modify_mixlist", *HONOURED)


@contextmanager
def port_folder(path: Path) -> Iterator[Path]:
    """A folder that takes the place of `path` whole. That is new, empty, or as `port` has left it."""
    with atomic_folder(path, MANIFEST, lambda: _own_entries(path)) as scratch:
        yield scratch
        digests = {name: _digest(scratch / name) for name in _files(scratch)}
        manifest = {"version": _VERSION, "sha256": digests}
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _files(folder: Path) -> list[str]:
    found = (x.relative_to(folder) for x in folder.rglob("*") if x.is_symlink() or not x.is_dir())
    return sorted(x.as_posix() for x in found if not x.parts[0].startswith(".ortops-"))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _own_entries(folder: Path) -> set[str]:
    """Those of an earlier port. A compiled model in it would seem to belong to the new one, so it is refused."""
    try:
        written = {**json.loads((folder / MANIFEST).read_bytes())["sha256"]}
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return set()
    for name in (each for each in _files(folder) if each != MANIFEST):
        file = folder / name
        is_own = name in written and not file.is_symlink() and file.is_file()
        if not is_own or _digest(file) != written[name]:
            how = "has changed since port wrote it" if name in written else "is not from port"
            raise InputError(
                f"cannot write {folder}: its file {name} {how}; move it away, or give another --into"
            )
    return {MANIFEST, DUMP, *(Path(name).parts[0] for name in written)}


def file_names(options: Options) -> dict[str, Path]:
    """What each option's file is called in the folder."""
    suffixes = {"keep_dtype": ".cfg", "modify_mixlist": ".json", "insert_op_conf": ".cfg"}
    return {
        name: Path(name + suffixes.get(name, option_file_stem(file.suffix)))
        for name, file in option_files(options).items()
    }


def option_texts(options: Options) -> dict[str, str]:
    """The content of each option's file, without a byte order mark, which ATC would stumble over."""
    texts = {"keep_dtype": keep_text(options.keep.entries)} if options.keep.entries else {}
    if options.mixlist:
        texts["modify_mixlist"] = mixlist_text(options.mixlist)
    for name, file in option_files(options).items():
        if name == "insert_op_conf":
            texts[name] = aipp_text(file)
        elif name in options.further:
            texts[name] = read_text(file, f"the file of --{name}", errors="surrogateescape")
    return texts


def write_for_atc(folder: Path, options: Options, command: str) -> None:
    texts = option_texts(options)
    for name, file in file_names(options).items():
        (folder / file).write_text(texts[name], "utf-8", "surrogateescape", newline="\n")
    lines = "#!/bin/sh", "set -e", 'CDPATH= cd -- "$(dirname -- "$0")"', f'{command} "$@"', ""
    (script := folder / SCRIPT).write_text(
        "\n".join(lines), "utf-8", "surrogateescape", newline="\n"
    )
    script.chmod(script.stat().st_mode | 0o111)


def write_for_board(
    folder: Path,
    name: str,
    inputs: Mapping[str, Array],
    expected: Mapping[str, Array],
    outputs: Sequence[str],
) -> None:
    """Raw files in the model's order, and the same by name in one .npz. The `outputs` may repeat."""
    for called, stem, arrays in ((INPUTS, "input", inputs), (EXPECTED, "output", expected)):
        if not arrays:
            continue
        write_npz(folder / f"{called}.npz", arrays)
        (folder / called).mkdir()
        names = outputs if arrays is expected and arrays.keys() == set(outputs) else arrays
        for place, array in enumerate(np.asarray(arrays[each]) for each in names):
            if array.dtype.kind not in "OSU":
                array.tofile(folder / called / f"{stem}_{place}.bin")
    (folder / DUMP).mkdir()  # ACL does not make it.
    dump = {"dump_path": DUMP, "dump_mode": "all", "dump_list": [{"model_name": name}]}
    (folder / ACL).write_text(json.dumps({"dump": dump}, indent=2) + "\n")
    for path in (folder / ACL, *folder.glob(f"{INPUTS}/*")):
        path.chmod(path.stat().st_mode & ~0o022)  # ais_bench refuses a file that others may write.


def compare_command(
    folder: Path, model: str, options: Options, has_inputs: bool, *flags: str
) -> str:
    """The line that judges the first run. The model has recorded the rest of the target."""
    files = {name: folder / file for name, file in file_names(options).items()}
    given = {name: x for name, x in {**options.further, **files}.items() if name in _COMPARED}
    paths = [operand(folder / each) for each in (model, DUMP)]
    inputs = [f"--input={folder / INPUTS}.npz"] if has_inputs else []
    return shlex.join(
        ["ortops", "compare", *paths, *inputs, *(f"--{k}={x}" for k, x in given.items()), *flags]
    )
