"""Tells from a model's bytes, without parsing its weights, whether ONNX Runtime may have it as is.

Only names that count in the default domain are looked for. ONNX Runtime refuses the others itself.
"""

import contextlib
import functools
import mmap
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ortops.names import BOUND_DOMAIN, names_in, of_users

Buffer = bytes | mmap.mmap

_SMALL_FILE = 2**16
GRAPH, _IMPORT, _FUNCTION, _NODE = 7, 8, 25, 1  # Field numbers in ModelProto and GraphProto.


class Plain(NamedTuple):
    """A model that ONNX Runtime can open as it is."""

    argument: str | bytes
    """For ONNX Runtime's own constructor."""
    bound: bool
    has: set[str]
    """Those of the operators asked for that it may have."""


def as_plain(model: Any, asked: tuple[str, ...] = ()) -> Plain | None:
    """What to give ONNX Runtime, if the model may need nothing of ortops."""
    if type(model).__name__ == "ModelProto":
        with contextlib.suppress(ValueError):
            model = model.SerializeToString()
    with _content(model) as content:
        if is_ort_format(content[:8]):
            return Plain(os.fspath(model), _may_be_bound(content), set())
        if not is_binary(content[:1]):
            return None
        found, pattern = set[str](), _pattern(len(of_users), asked)
        try:
            for span in _node_spans(content):
                for match in pattern.finditer(content, *span):
                    found.add(name := match[0][2:].decode())
                    if name not in asked:
                        return None
        except (IndexError, ValueError):
            return None
        return Plain(os.fspath(model), _may_be_bound(content), found)


def is_bound(model: object) -> bool:
    """Whether a path or bytes may hold Python ops of ortops."""
    with _content(model) as content:
        return _may_be_bound(content)


def is_ort_format(model: object) -> bool:
    """Whether a path or bytes are in ONNX Runtime's own format, which only a session reads."""
    with _content(model) as content:
        return content[4:8] == b"ORTM"


def is_binary(model: object) -> bool:
    """Whether a path or bytes start as a binary model does, with its IR version. No text does."""
    with _content(model) as content:
        return content[:1] == b"\x08"


def can_be_read_twice(model: object) -> bool:
    """Whether it is bytes or a file, and not a pipe."""
    is_file = isinstance(model, str | os.PathLike) and os.path.isfile(model)  # noqa: PTH113
    return is_file or isinstance(model, bytes)


@contextlib.contextmanager
def _content(model: Any) -> Iterator[Buffer]:
    with contextlib.ExitStack() as opened:
        content: Buffer = model if isinstance(model, bytes) else b""
        with contextlib.suppress(OSError, ValueError):
            if can_be_read_twice(model) and not isinstance(model, bytes):
                file = opened.enter_context(open(model, "rb", buffering=0))  # noqa: PTH123
                if len(start := file.read(_SMALL_FILE)) < _SMALL_FILE:
                    content = start
                else:
                    whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                    content = opened.enter_context(whole)
        yield content


def _node_spans(content: Buffer) -> Iterator[tuple[int, int]]:
    """The stretches of a binary model that hold its nodes."""
    for number, _, start, end in fields(content, 0, len(content)):
        if number == GRAPH:
            if nodes := [span for inner, _, *span in fields(content, start, end) if inner == _NODE]:
                yield nodes[0][0], nodes[-1][1]
        elif number == _FUNCTION:
            yield start, end


def _may_be_bound(content: Buffer) -> bool:
    """Whether the model may import a domain of ortops' Python ops."""
    spans = [(0, len(content))]
    if not is_ort_format(content[:8]):
        with contextlib.suppress(IndexError, ValueError):
            found = fields(content, 0, len(content))
            spans = [(start, end) for number, _, start, end in found if number == _IMPORT]
    return any(content.find(BOUND_DOMAIN.encode(), *span) >= 0 for span in spans)


@functools.cache
def _pattern(_defined: int, others: tuple[str, ...]) -> re.Pattern[bytes]:
    """Matches a node's `op_type` field that names a dialect operator, or one of the others."""
    spelt = (bytes([len(name)]) + name.encode() for name in (*names_in(""), *others))
    return re.compile(b"\x22(?:" + b"|".join(map(re.escape, spelt)) + b")")


def fields(content: Buffer, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each length-delimited field of a message: its number and start, and its value's two ends."""
    while at < end:
        head, key, length = at, content[at], content[at + 1]
        if key | length < 0x80:
            at += 2
        else:
            key, at = _varint(content, at)
            length, at = _varint(content, at)
        if key & 7 == 2:
            yield key >> 3, head, at, at + length
            at += length
        elif key & 7:
            raise ValueError


def _varint(content: Buffer, at: int) -> tuple[int, int]:
    value = content[at]
    if value < 0x80:
        return value, at + 1
    value = 0
    for index in range(10):
        value |= (content[at + index] & 0x7F) << 7 * index
        if content[at + index] < 0x80:
            return value, at + index + 1
    raise ValueError
