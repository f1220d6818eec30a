"""Dump folders: ours with their manifest, and those of Huawei's tools."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ortops.definition.dtypes import Array
from ortops.errors import OrtOpsError
from ortops.model.arrays import read_arrays
from ortops.model.ledger import replaces_files, will_read

MANIFEST = "manifest.json"
VERSION = 1

_REFERENCE = re.compile(r"(?P<node>.+)\.(?P<place>\d+)\.(?P<time>\d+)\.npy")
_CHIP = re.compile(
    r"[^.]+\.(?P<node>.+?)(?:\.\d+){1,2}\.(?P<time>\d+)\.(?P<side>input|output)\.(?P<place>\d+)\.npy"
)


class Entry(NamedTuple):
    """One tensor of a dump."""

    node: str
    place: int
    path: Path
    operator: str = ""
    is_input: bool = False
    """Whether the node reads the tensor. Only a chip dumps those."""

    def read(self) -> Array:
        return read_npy(self.path)


class Folder(NamedTuple):
    entries: list[Entry]
    """In graph order, or else in the order of their times."""
    inputs: dict[str, Path]
    """The model's inputs, if there is a manifest."""
    exact_names: bool
    """Whether the nodes go by their true names."""
    strays: list[Path]
    graph: Sequence[tuple[str, int]] = ()
    """The node and place of every output of the model, dumped or not, if that is known."""


def file_stem(node: str) -> str:
    """A node's name as it stands in a file name. Nothing in it can lead out of a folder."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", node)


def read_npy(path: Path) -> Array:
    array = read_arrays(path, "a recorded tensor")
    if not isinstance(array, np.ndarray):
        raise OrtOpsError(f"{path}: expected a file of one array, such as an .npy")
    if array.dtype.kind not in "biufSU":
        raise OrtOpsError(f"{path}: its type is {array.dtype}, expected real numbers or strings")
    return array


def read_folder(folder: Path) -> Folder:
    if not folder.is_dir():
        raise OrtOpsError(f"{folder}: is not a folder")
    if replaces_files():
        # Tensors are read late or not at all, and each belongs to the dump all the same.
        for path in folder.rglob("*"):
            if path.suffix.lower() in (".npy", ".bin") or path.name in (MANIFEST, "mapping.csv"):
                will_read(path, "a file of a dump")
    if (folder / MANIFEST).exists():
        return _from_manifest(folder)
    long_names, timed, strays = _long_names(folder), [], []
    for path in sorted(folder.rglob("*.npy")):
        # A name of over 255 characters is stored as a number, which mapping.csv explains.
        stem, dot, rest = path.name.partition(".")
        name = long_names.get(path.name) or long_names.get(stem, stem) + dot + rest
        if match := _CHIP.fullmatch(name) or _REFERENCE.fullmatch(name):
            entry = Entry(
                match["node"],
                int(match["place"]),
                path,
                "",
                match.groupdict().get("side") == "input",
            )
            timed.append((int(match["time"]), entry))
        else:
            strays.append(path)
    return Folder([entry for _, entry in sorted(timed)], {}, False, strays)


def _long_names(folder: Path) -> dict[str, str]:
    lines = (
        line
        for path in folder.rglob("mapping.csv")
        for line in path.read_text("utf-8-sig", "replace").splitlines()
    )
    return {new.strip(): old.strip() for new, _, old in (line.partition(",") for line in lines)}


def _from_manifest(folder: Path) -> Folder:
    def inside(name: str) -> Path:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"'{name}' lies outside the folder")
        return folder / name

    try:
        manifest = json.loads((folder / MANIFEST).read_text("utf-8-sig"))
        if manifest["version"] != VERSION:
            raise ValueError(
                f"it has version {manifest['version']}, but this ortops reads {VERSION}"
            )
        entries = [
            Entry(str(t["node"]), int(t["index"]), inside(t["file"]), t["operator"])
            for t in manifest["tensors"]
        ]
        inputs = {each["name"]: inside(each["file"]) for each in manifest["inputs"]}
        graph = [(str(node), int(place)) for node, place in manifest.get("graph", ())]
        return Folder(entries, inputs, True, [], graph)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise OrtOpsError(f"{folder / MANIFEST}: cannot be read: {error}") from error
