"""The errors and warnings that ortops raises on purpose."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class OrtOpsError(Exception):
    """Base of every error that ortops raises on purpose."""


class OrtOpsWarning(UserWarning):
    """The work was done, but in a way that the caller should know about."""


class InternalError(OrtOpsError):
    """A failure of ortops' own code. It is never reported as a fault of the model."""

    def __str__(self) -> str:
        return f"{self.args[0]}. This is a bug in ortops, not a fault of the model"


class NodeError(OrtOpsError):
    """A fault of one node."""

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
    except (NodeError, InternalError):
        raise
    except OrtOpsError as error:
        raise NodeError(node, operator, str(error)) from error.__cause__


def warn(message: str) -> None:
    """Warn at the line that called into ortops."""
    package, frame, level = str(Path(__file__).parent), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, OrtOpsWarning, stacklevel=level)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a wrong name: the nearest right one, if any is near."""
    by_lowercase = {candidate.lower(): candidate for candidate in known if candidate != name}
    nearest = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    return f"; did you mean {by_lowercase[nearest[0]]}?" if nearest else ""
