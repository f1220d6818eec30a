"""The errors and warnings that ortops raises on purpose."""

import contextlib
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_TOO_LARGE = ("array is too big", "Maximum allowed dimension exceeded")


class OrtOpsError(Exception):
    """Base of every error that ortops raises on purpose."""


class InputError(OrtOpsError):
    """A fault of a model, a file or an argument.

    Code that goes on after a failure catches this and not its base, so it cannot swallow a bug.
    """


class OrtOpsWarning(UserWarning):
    """The work was done, but in a way that the caller should know about."""


class InternalError(OrtOpsError):
    """A failure of ortops' own code. It is never reported as a fault of the model."""

    def __init__(self, cause: str, node: str = "", operator: str = "") -> None:
        super().__init__(cause, node, operator)
        self.cause, self.node, self.operator = cause, node, operator

    def __str__(self) -> str:
        where = f"node '{self.node}' ({self.operator}): " if self.node else ""
        return f"{where}{self.cause}. This is a bug in ortops, not a fault of the model"

    def at(self, node: str, operator: str) -> "InternalError":
        """Name the node, unless one is named already."""
        if not self.node:
            self.node, self.operator, self.args = node, operator, (self.cause, node, operator)
        return self


class DefinitionError(InputError):
    """An operator's code breaks the rules for operators. In one of ortops' own, that is a bug."""


class Unsupported(InputError):
    """Raised for a node or a type that ortops cannot handle, though it may well be valid."""


class NodeError(InputError):
    """A fault of one node."""

    unsupported = False
    """Whether the cause is `Unsupported`."""

    def __init__(self, node: str, operator: str, cause: str) -> None:
        super().__init__(node, operator, cause)
        self.node, self.operator, self.cause = node, operator, cause

    def __str__(self) -> str:
        return f"node '{self.node}' ({self.operator}): {self.cause}"


@contextmanager
def blame(node: str, operator: str) -> Iterator[None]:
    """Attribute the errors of a block to one node."""
    try:
        yield
    except NodeError:
        raise
    except InternalError as error:
        error.at(node, operator)
        raise
    except InputError as error:
        raise NodeError(node, operator, str(error)) from error.__cause__


def unexpected(part: str, error: Exception, *, ours: bool = True) -> OrtOpsError:
    """What to raise for an exception that nobody meant. `ours` is False for a user's code."""
    # NumPy has a ValueError for sizes that it does not even try to allocate.
    if isinstance(error, MemoryError) or str(error).startswith(_TOO_LARGE):
        found: OrtOpsError = InputError(
            f"{part} ran out of memory{f': {error}' if str(error) else ''}"
        )
    elif ours:
        found = InternalError(f"{part} raised {error!r}{_last_own_line(error)}")
    else:
        found = InputError(f"{part} raised {type(error).__name__}({str(error)!r})")
    found.__cause__ = error
    return found


def _last_own_line(error: Exception) -> str:
    """The command shows no traceback, and a bug report needs a place."""
    import traceback  # Like difflib, it would slow the start of every process.

    package = Path(__file__).parent
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if (file := Path(frame.f_code.co_filename)).is_relative_to(package):
            return f" at {file.relative_to(package.parent).as_posix()}:{line}"
    return ""


def warn(message: str) -> None:
    """Warn at the line that called into ortops."""
    ours, frame, level = (str(Path(__file__).parent), contextlib.__file__), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, OrtOpsWarning, stacklevel=level)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a wrong name: the nearest right one, if any is near."""
    import difflib

    by_lowercase = {candidate.lower(): candidate for candidate in known if candidate != name}
    nearest = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    return f"; did you mean {by_lowercase[nearest[0]]}?" if nearest else ""


def is_runtime_error(error: BaseException) -> bool:
    """Whether ONNX Runtime raised this. Its errors share no base class.

    One that quotes a damaged name fails to decode on its way out of C++.
    """
    return type(error).__module__.startswith("onnxruntime") or isinstance(error, UnicodeDecodeError)
