"""The `atc` line that compiles a model, with the steps that its files need first."""

import filecmp
import itertools
import os
import re
import shlex
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import onnx_ir as ir

from ortops.cann.line.table import FILES
from ortops.cann.options import (
    ANY,
    SHAPE_OPTIONS,
    Options,
    declared_sizes,
    fed_inputs,
    format_shapes,
)
from ortops.cann.precision.modes import mode_option
from ortops.errors import warn
from ortops.model.io.overwrite_guard import real_path
from ortops.model.io.scan import is_binary
from ortops.model.tensors import external_tensors

_NOT_IN_MODEL_PATHS = re.compile(r"[^A-Za-z0-9_./\u4e00-\u9fa5-]")
_NOT_IN_OPTION_PATHS = re.compile(r"[^A-Za-z0-9_./-]")
_TO_BINARY = (
    "import onnx, sys; _, a, b = sys.argv; "
    'onnx.save(onnx.parser.parse_model(open(a, encoding="utf-8-sig").read()), b)'
)
_WITH_WEIGHTS = (
    "import onnx, sys; _, a, b, c = sys.argv; "
    "onnx.save(onnx.load(a), b, save_as_external_data=True, location=c)"
)


def atc_command(options: Options, path: Path, model: ir.Model) -> str:
    """The line, quoted for a POSIX shell.

    If ATC would refuse a file, the line first makes a copy that it takes.
    """
    steps = _Steps()
    path = steps.for_model(path, movable=not external_tensors(model))
    files = {name: steps.for_option(file) for name, file in option_files(options).items()}
    atc = atc_words(options, path, model, files)
    return " && ".join(map(shlex.join, [*steps.commands, atc]))


def option_files(options: Options) -> dict[str, Path]:
    """The files that the options name."""
    files = {
        "keep_dtype": options.keep.path,
        "modify_mixlist": options.mixlist.path if options.mixlist else None,
        **{name: Path(text) for name, text in options.further.items() if name in FILES},
    }
    return {name: file for name, file in files.items() if file}


def atc_words(
    options: Options, path: Path, model: ir.Model, files: Mapping[str, Path]
) -> list[str]:
    """The line itself, for a model and `files` at paths that ATC takes."""
    declared = {value.name or "": declared_sizes(value) or [] for value in fed_inputs(model.graph)}
    listed = any(None in shape for shape in declared.values()) or options.ranges
    others = {name: shape for name, shape in declared.items() if name not in options.ranges}
    # ATC takes no range with one open end.
    ranges = {k: [ANY if x[1] < 0 else x for x in shape] for k, shape in options.ranges.items()}
    gears = ";".join(",".join(map(str, row)) for row in options.rows)
    settings = {
        "framework": 5,
        "model": path.as_posix(),
        "output": path.with_suffix("").as_posix(),
        "soc_version": options.chip.soc,
        "input_shape": format_shapes({**ranges, **others}) if listed else None,
        "input_format": options.format if options.gear_options or options.input_format else None,
        **dict.fromkeys(options.gear_options, gears),
        **(mode_option(options.precision_mode) if options.precision_mode else {}),
        **options.further,
        **{name: file.as_posix() for name, file in files.items()},
    }
    return ["atc", *(f"--{k}={v}" for k, v in settings.items() if v is not None)]


MODEL = "MODEL.onnx"
"""Stands for the model's path in advice, where that is not known."""


def cut_command(model: str, result: str, **flags: Iterable[str | None]) -> str:
    """The line of `ortops cut` with these flags, which writes a file that does not exist yet."""
    words = (f"--{flag}={name}" for flag, names in flags.items() for name in names)
    output = vacant_path(Path(f"{result}.onnx"))
    return shlex.join(["ortops", "cut", model, *words, "-o", str(output)])


def fix_command(model: Path, options: Options, *flags: str) -> str:
    """The line of `ortops fix` for this target, which writes a file that does not exist yet."""
    given = {
        name: getattr(options, name) for name in ("soc", "cann", "precision_mode", *SHAPE_OPTIONS)
    }
    given["input_shape"] = format_shapes(options.ranges) or None
    given |= {**options.further, **option_files(options)}
    output = vacant_path(model.with_name(f"{model.stem}_fixed.onnx"))
    target = (f"--{name}={value}" for name, value in given.items() if value is not None)
    return shlex.join(["ortops", "fix", operand(model), "-o", operand(output), *target, *flags])


def with_model(advice: str, path: Path | None) -> str:
    """The advice, with the model's path in its command of `ortops cut`."""
    own = shlex.quote(operand(path) if path else MODEL)
    return advice.replace(f"ortops cut {MODEL} ", f"ortops cut {own} ")


def model_file_stem(stem: str) -> str:
    """A name that ATC takes for a model's file."""
    return _NOT_IN_MODEL_PATHS.sub("_", stem).strip("_-.") or "model"


def warn_of_folder(folder: Path) -> None:
    if odd := _refused(folder):
        warn(
            f"ATC refuses the character {odd!r} in {real_path(folder)}; move the "
            "files to a folder whose whole path has only letters, digits, Chinese and -._/"
        )


def option_file_stem(stem: str) -> str:
    """A name that ATC takes for an option's file. A checksum stands for letters that it has none for."""
    plain = _NOT_IN_OPTION_PATHS.sub("_", stem)
    if stem.isascii():
        return plain
    return f"{plain.strip('_') or 'model'}_{zlib.crc32(os.fsencode(stem)):08x}"


def vacant_path(path: Path, serves: Callable[[Path], bool] = lambda _: False) -> Path:
    """The first of NAME, NAME_2 and so on that does not exist, or is a file that `serves` as it is."""
    numbered = (path.with_stem(f"{path.stem}_{n}") for n in itertools.count(2))
    return next(
        each
        for each in itertools.chain([path], numbered)
        if not os.path.lexists(each) or (each.is_file() and serves(each))
    )


class _Steps:
    """The commands that come before `atc`. Each method gives the path for ATC, and notes how to make that file."""

    def __init__(self) -> None:
        self.commands: list[list[str]] = []

    def for_model(self, path: Path, *, movable: bool) -> Path:
        """A binary model, since ATC reads no text. onnx writes the copy, so it has the nodes that a keep file names."""
        is_text = path.is_file() and not is_binary(path)
        if not (is_text or _refused(path)):
            return path
        stem = model_file_stem(path.stem)
        copy = _place_for(path, f"{stem}.onnx")
        if is_text:
            copy = copy or vacant_path(path.with_suffix(".onnx"))
            self.commands.append(["python3", "-c", _TO_BINARY, operand(path), operand(copy)])
        elif copy and not movable and copy.parent != path.parent:
            weights = vacant_path(copy.with_suffix(".data")).name
            operands = operand(path), operand(copy), weights
            self.commands.append(["python3", "-c", _WITH_WEIGHTS, *operands])
        elif copy:
            self.commands.append(["cp", operand(path), operand(copy)])
        return copy or path

    def for_option(self, path: Path) -> Path:
        if not (odd := _NOT_IN_OPTION_PATHS.search(path.as_posix())):
            return path
        name = option_file_stem(path.stem) + _NOT_IN_OPTION_PATHS.sub("", path.suffix)
        copy = vacant_path(Path(name), _is_copy_of(path))
        _explain_copy(path, odd[0])
        self.commands.append(["cp", operand(path), operand(copy)])
        return copy


def _refused(path: Path) -> str:
    """The first character that ATC refuses in a model's path, as it is spelt or as it resolves."""
    spellings = (each.relative_to(each.anchor).as_posix() for each in (path, real_path(path)))
    return found[0] if (found := _NOT_IN_MODEL_PATHS.search("/".join(spellings))) else ""


def _place_for(path: Path, name: str) -> Path | None:
    """A path for a copy of a model: beside it, or else in the current folder."""
    for folder in (path.parent, Path()):
        if not _refused(folder):
            if odd := _refused(path):
                _explain_copy(path, odd)
            return vacant_path(folder / name, _is_copy_of(path))
    warn_of_folder(path.parent)
    return None


def _explain_copy(path: Path, character: str) -> None:
    warn(
        f"ATC refuses the character {character!r} in {path}, so the atc line copies the file first"
    )


def _is_copy_of(path: Path) -> Callable[[Path], bool]:
    def is_copy(other: Path) -> bool:
        return not other.is_symlink() and path.is_file() and filecmp.cmp(path, other, shallow=False)

    return is_copy


def operand(path: Path) -> str:
    """The path, spelt so that no command takes it for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)
