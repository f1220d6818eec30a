"""ATC's `--keep_dtype` and `--modify_mixlist` files."""

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping, Set
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ortops.errors import InputError, warn
from ortops.model.io.overwrite_guard import will_read

Colour = Literal["white", "black", "gray"]

BY_TYPE, _MARK = "OpType::", "\ufeff"
_LISTS: dict[str, Colour] = {"black-list": "black", "white-list": "white", "gray-list": "gray"}


def read_text(path: Path, role: str, *, errors: str = "strict", encoding: str = "utf-8-sig") -> str:
    will_read(path, role)
    try:
        return path.read_text(encoding, errors)
    except (OSError, ValueError) as error:
        is_garbled = isinstance(error, UnicodeError)
        cause = "it is not UTF-8" if is_garbled else getattr(error, "strerror", error)
        raise InputError(f"{role} {path} cannot be read: {cause}") from error


class KeepList(NamedTuple):
    """The trimmed lines of a keep file. There are no comments and no wildcards."""

    entries: tuple[str, ...] = ()
    path: Path | None = None


class Mixlist(NamedTuple):
    """The list that each type is added to, and each type with a list that it is removed from."""

    added: Mapping[str, Colour]
    removed: Set[tuple[str, Colour]]
    path: Path


KeepSource = str | os.PathLike[str] | Collection[str]
MixlistSource = str | os.PathLike[str] | Mapping[str, Any]


def read_keep_list(given: KeepSource | None) -> KeepList:
    """Reads `--keep_dtype` from a path, or from the lines themselves."""
    path, lines = None, list(given) if isinstance(given, Iterable) else [given or ""]
    if given and isinstance(given, str | os.PathLike):
        text = read_text(path := Path(given), "the keep_dtype file", encoding="utf-8")
        if text.startswith(_MARK):
            warn(
                f"{path} starts with a byte order mark, which ATC may take as part of the first name"
            )
        lines = [*text.removeprefix(_MARK).split("\n")]
    if len(texts := [line.strip() for line in lines if isinstance(line, str)]) < len(lines):
        raise InputError(f"keep_dtype is {lines!r}, expected a path or the names of nodes")
    return KeepList(tuple(dict.fromkeys(filter(None, texts))), path)


def keep_text(names: Collection[str]) -> str:
    """The content of a keep file."""
    if odd := [each for each in names if each != each.strip() or "\n" in each]:
        raise InputError(
            f"the node {odd[0]!r} must be kept, but no line of a file can name it; rename it"
        )
    return "".join(f"{name}\n" for name in names)


def is_malformed(unmatched: str) -> bool:
    """Whether ATC refuses the entry: a type that is not in PascalCase. Others that match nothing, it only logs."""
    return unmatched.startswith(BY_TYPE) and not re.fullmatch(
        f"{BY_TYPE}[A-Z][A-Za-z0-9]*", unmatched
    )


def read_mixlist(given: MixlistSource | None) -> Mixlist | None:
    """Reads `--modify_mixlist` from a path, or from the content itself."""
    if not isinstance(given, str | os.PathLike):
        return None if given is None else _mixlist(given, Path("mixlist.json"))
    try:
        content = json.loads(read_text(Path(given), "the mixlist"))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"the mixlist {given} is not strict JSON: {error}") from error
    return _mixlist(content, Path(given))


def _mixlist(content: Any, path: Path) -> Mixlist:
    added: dict[str, Colour] = {}
    removed: set[tuple[str, Colour]] = set()
    for name, changes in _entries(content, _LISTS, "the mixlist").items():
        for how, types in _entries(changes, ("to-add", "to-remove"), f"'{name}'").items():
            if not isinstance(types, list | tuple) or not all(isinstance(t, str) for t in types):
                raise InputError(f"'{how}' of '{name}' is {types!r}, expected a list of types")
            for each in types:
                if how == "to-remove":
                    removed.add((each, _LISTS[name]))
                elif added.setdefault(each, _LISTS[name]) != _LISTS[name]:
                    raise InputError(f"the mixlist adds {each} to two lists")
    if both := removed & added.items():
        each, colour = min(both)
        raise InputError(f"the mixlist both adds {each} to the {colour} list and removes it")
    return Mixlist(added, removed, path)


def _entries(content: Any, keys: Iterable[str], what: str) -> Mapping[str, Any]:
    expected = f"expected the keys {', '.join(keys)}"
    if not isinstance(content, Mapping):
        raise InputError(f"{what} is a {type(content).__name__}, {expected}")
    if unknown := [each for each in content if each not in keys]:
        raise InputError(f"{what} has the key {unknown[0]!r}, {expected}")
    return content


def mixlist_text(mixlist: Mixlist) -> str:
    changes = {"to-add": mixlist.added.items(), "to-remove": sorted(mixlist.removed)}
    lists = {
        name: {how: [x for x, own in pairs if own == colour] for how, pairs in changes.items()}
        for name, colour in _LISTS.items()
    }
    used = {k: {how: x for how, x in v.items() if x} for k, v in lists.items() if any(v.values())}
    return json.dumps(used, indent=2)
