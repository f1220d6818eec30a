"""ONNX Runtime's errors, told as the faults of dialect nodes that they are."""

import functools
import re
from typing import Any

import onnx_ir as ir

from ortops.definition.roles import role_of
from ortops.definition.shape_code import Guard
from ortops.errors import NodeError, OrtOpsError
from ortops.lowering.rewrite import Origin
from ortops.model.support import is_runtime_error
from ortops.runtime.state import take_failure

_FAILED_NODE = re.compile(r" node\. Name:'(.*?)' Status Message: ", re.DOTALL)
_INDEX = re.compile(r"out of data bounds, idx=(-?\d+)")


class Failures:
    def __init__(self, origins: dict[ir.Node, Origin]) -> None:
        self._nodes: dict[str | None, tuple[Origin, Guard | None]] = {
            node.name: (origin, role_of(node).guard) for node, origin in origins.items()
        }

    def translate(self, error: Exception) -> BaseException:
        """What to raise in place of an error from a run."""
        # Some of ONNX Runtime's own errors have Python's plain types.
        if is_runtime_error(error) or type(error) in (ValueError, RuntimeError):
            return as_both(error, self.explain(str(error)))
        return error

    def explain(self, message: str) -> BaseException | None:
        """The real error behind a failed run, if a dialect node caused it."""
        index = int(found[1]) if (found := _INDEX.search(message)) else 0
        if recorded := take_failure(index):
            return recorded
        # A failure in a subgraph names the nodes around it first.
        for failed in _FAILED_NODE.finditer(message):
            if failed[1] in self._nodes:
                origin, guard = self._nodes[failed[1]]
                cause = guard.explain(index) if guard else message[failed.end() :].strip()
                return NodeError(origin.label, origin.operator, cause)
        return None


def as_both(original: Exception, ours: BaseException | None = None) -> BaseException:
    """An error that is caught both as an OrtOpsError and as what ONNX Runtime raised."""
    if ours is not None and not isinstance(ours, OrtOpsError):
        return ours
    bases: Any = (type(ours) if ours else OrtOpsError, type(original))
    both = _subclass(bases)(*(ours or original).args)
    both.__cause__ = ours.__cause__ if ours else None
    both.__suppress_context__ = True
    return both


@functools.cache
def _subclass(bases: tuple[type[OrtOpsError], type[Exception]]) -> type[OrtOpsError]:
    ours = bases[0]
    # Pickle cannot find a class made here, so such an error crosses processes as ours alone.
    namespace = {"__module__": ours.__module__, "__reduce__": lambda self: (ours, self.args)}
    return type(ours.__name__, bases, namespace)
