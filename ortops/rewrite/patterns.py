"""What a pattern is, what it finds, and the rewrites that it can propose."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np
import onnx_ir as ir

from ortops.definition.builder import Fragment
from ortops.model.graph import label
from ortops.rewrite.node_view import CannotRewrite, NodeView
from ortops.rewrite.rewriter import Rewriter, copy_fragment


class Rewrite(ABC):
    """A way to do away with what a pattern has found."""

    @abstractmethod
    def plan(self) -> "Change":
        """Work it out, without touching the model. An InputError says why it does not work."""


class Change(Rewrite):
    """A rewrite that is worked out, and can no longer fail."""

    def plan(self) -> Self:
        return self

    @abstractmethod
    def apply(self, rewriter: Rewriter) -> None: ...


class Diagnostic(NamedTuple):
    """One place at which a pattern matches."""

    what: str
    """What is wrong there."""
    fix: Rewrite
    node: ir.Node | None = None
    """None for the model as a whole. The driver fills it in for a pattern on nodes."""
    likely: bool = False
    """Whether this case is less sure than its pattern."""
    open: bool = False
    """Whether it depends on sizes that the model leaves open."""
    opsets: Collection[int] = ()
    """The opsets at which it would vanish."""
    easier_at: int | None = None
    """An opset at which it needs a smaller rewrite, or none. It waits if the model is going there."""
    releases: tuple[str, ...] = ()
    """The releases of the compiler that it holds for, if not all of its pattern's."""
    stage: int | None = None
    """Rewrites with a stage come before all others, and the lowest first."""


Diagnostics = Diagnostic | Iterable[Diagnostic] | None
Operators = tuple[str, ...] | Callable[[Any], bool]
"""Types in the default domain, or a test of a view. That is asked once for each operator."""


@dataclass(frozen=True, eq=False)
class Pattern:
    """A function that looks at each node of some operators, and says what is not legal there."""

    operators: Operators
    match: Callable[[Any], Diagnostics]


def listed(found: Diagnostics) -> list[Diagnostic]:
    return [found] if isinstance(found, Diagnostic) else list(found or ())


def every_operator(_: NodeView) -> bool:
    return True


def dialect_operators(n: NodeView) -> bool:
    return n.is_dialect


P = TypeVar("P", bound=Pattern)
A = ParamSpec("A")


class Match(NamedTuple, Generic[P]):
    """A diagnostic, with the pattern that found it."""

    pattern: P
    diagnostic: Diagnostic


@dataclass
class Unfixable(Rewrite):
    """Stands for a rewrite that does not exist."""

    reason: str
    """Why there is no rewrite, and what to do instead."""

    def plan(self) -> Change:
        raise CannotRewrite(self.reason)


class _NoChange(Change):
    """Leaves the graph as it is."""

    def apply(self, rewriter: Rewriter) -> None:
        pass


NO_CHANGE = _NoChange()


class Edit(Change):
    """Changes the model by a function, which gets the Rewriter and then these arguments."""

    def __init__(
        self, function: Callable[Concatenate[Rewriter, A], None], *args: A.args, **kwargs: A.kwargs
    ) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs

    def apply(self, rewriter: Rewriter) -> None:
        self._function(rewriter, *self._args, **self._kwargs)


@dataclass
class Replace(Change):
    """Puts other nodes in the place of one."""

    node: ir.Node
    fragment: Fragment
    is_template: bool = False
    """Whether other nodes have the same fragment, so that each needs a copy."""

    def apply(self, rewriter: Rewriter) -> None:
        rewriter.replace(
            self.node, copy_fragment(self.fragment) if self.is_template else self.fragment
        )


def replacement(n: NodeView, kind: Hashable, build: Callable[[], Fragment | None]) -> Change:
    """Replaces the node by what `build` gives, if anything. Nodes that are alike share that."""
    if (fragment := n.cached(kind, build)) is None:
        return NO_CHANGE
    return Replace(n.untracked, fragment, is_template=not n.tracker.is_particular)


@dataclass
class Together(Change):
    """Several changes that make sense only as a whole. They are made once, however many nodes share them."""

    pending: list[Change]

    def apply(self, rewriter: Rewriter) -> None:
        changes, self.pending = self.pending, []
        for each in changes:
            each.apply(rewriter)


@dataclass
class SetAttributes(Change):
    """Changes a node's attributes in place."""

    node: ir.Node
    attributes: Mapping[str, Any]
    """None removes one."""
    op_type: str = ""
    """Another name for the node's operator, if it is to have one."""

    def apply(self, rewriter: Rewriter) -> None:
        self.node.op_type = self.op_type or self.node.op_type
        for name, value in self.attributes.items():
            if not isinstance(value, ir.Attr):
                self.node.attributes.pop(name, None)
            if value is not None:
                self.node.attributes.add(ir.convenience.convert_attribute(name, value))


@dataclass
class SetInputs(Change):
    """Reorders or drops a node's inputs."""

    node: ir.Node
    places: Sequence[int | None]
    """For each new input, which of the old ones it is. None leaves it empty."""

    def apply(self, rewriter: Rewriter) -> None:
        old = self.node.inputs
        self.node.resize_inputs(len(self.places))
        for index, place in enumerate(self.places):
            self.node.replace_input_with(index, None if place is None else old[place])


def needs_pin(value: ir.Value) -> bool:
    return any(use.node.op_type != "Reshape" or use.idx for use in value.uses())


@dataclass
class PinExtents(Change):
    """Lets the readers of a value read a Reshape to its true shape, in which 0 keeps an extent.

    For some pools and Resizes, onnx infers other extents than ONNX Runtime's kernels produce. ONNX
    Runtime believes onnx, and would fold the wrong numbers into every Shape node downstream.
    """

    value: ir.Value
    shape: list[int]

    def apply(self, rewriter: Rewriter) -> None:
        producer, uses = self.value.producer(), list(self.value.uses())
        if producer is None or not needs_pin(self.value):
            return
        constant = ir.node("Constant", [], {"value": ir.Tensor(np.array(self.shape, np.int64))})
        reshape = ir.node("Reshape", [self.value, constant.outputs[0]])
        rewriter.name(label(producer), [constant, reshape])
        producer.append([constant, reshape])
        for use in uses:
            use.node.replace_input_with(use.idx, reshape.outputs[0])
