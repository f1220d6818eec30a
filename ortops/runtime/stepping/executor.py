"""Steps through a model one node at a time, for the analyses that look between its nodes."""

import functools
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.definition import TensorType
from ortops.definition.nesting import all_nodes
from ortops.errors import InputError, NodeError, blame, suggestion
from ortops.model.graph import branches_of, is_random, label, reads_of, stored
from ortops.model.io.large_files import PLAIN_TYPES
from ortops.model.io.load import ModelSource, load
from ortops.model.metadata import marks
from ortops.model.ort_probe import require_runnable_opset
from ortops.model.tensors import reading
from ortops.progress import counted
from ortops.runtime.exact_products import make_products_exact
from ortops.runtime.session import Backend
from ortops.runtime.simulation import Rounder, Roundings, Simulation, with_cause
from ortops.runtime.stepping.runner import NodeRunner, dtype_of
from ortops.runtime.stepping.shortcuts import LookAhead, SharingRunner
from ortops.shapes.cache import Cache
from ortops.shapes.inference import Inference

Swap = Callable[[ir.Node, int, Any], Any]
"""Takes a node, a place among its inputs or outputs, and an array. Returns the array to use."""


def _unchanged(_node: ir.Node, _place: int, array: Any) -> Any:
    return array


@dataclass(frozen=True)
class Policy:
    """What happens to tensors between nodes."""

    input_stand_in: Swap = _unchanged
    """What one node reads in place of a fed or computed input."""
    roundings: Roundings | None = None
    """How the nodes of a simulation round, if not as the executor's precision has it."""
    stand_in: Swap = _unchanged
    """What all later nodes read in place of a result."""
    keep: Collection[ir.Value] = ()
    """The tensors that stay in `Run.live`. Any other is freed after its last reader."""
    enters_branches: bool = False
    """Whether the nodes of the branch that an If takes are steps too."""
    looks_ahead: bool = False
    """Whether nodes may run several at a time. Only for runs in which nothing stands in."""


class Output(NamedTuple):
    """One result of a node: as computed, and as the later nodes read it."""

    node: ir.Node
    place: int
    """Among the node's outputs."""
    computed: Any
    used: Any
    """What later nodes read: `computed`, or its stand-in."""


class Executor:
    """Runs a model node by node. One that is `reused` opens fewer sessions and keeps them, for many runs."""

    def __init__(
        self,
        model: ModelSource | ir.Model,
        backend: Backend = "auto",
        precision: Rounder | None = None,
        *,
        reused: bool = False,
        cache: Cache | None = None,
    ) -> None:
        self.model = model if isinstance(model, ir.Model) else load(model)
        require_runnable_opset(self.model.opset_imports[""])
        make_products_exact(self.model)
        self.simulation = Simulation(self.model, precision, cache) if precision else None
        self.inference = (
            self.simulation.inference if self.simulation else Inference(self.model, cache=cache)
        )
        self.inference.raise_first_fault()
        self.runner = (SharingRunner if reused else NodeRunner)(
            self.inference, backend, self.simulation
        )

    @functools.cached_property
    def roundings(self) -> Roundings:
        return self.simulation.arithmetic.roundings(self.inference) if self.simulation else {}

    def narrowed(self, value: ir.Value, array: Any) -> Any:
        """A simulation's result in the type that the model gives it, if that holds it."""
        if not (self.simulation and self.simulation.is_widened(value)):
            return array
        with np.errstate(all="ignore"):
            narrow = array.astype(self.inference.dtype(value).numpy())
        return (
            narrow if np.array_equal(narrow.astype(array.dtype), array, equal_nan=True) else array
        )

    def outputs_called(self, name: str) -> list[ir.Value]:
        """The outputs of the node of this name, or else the tensor of this name."""
        for nodes in (self.model.graph, all_nodes(self.model.graph)):
            called = (node for node in nodes if name == (marks(node).dumped_as or label(node)))
            found = [y for node in called for y in node.outputs if y.name]
            if found := found or [y for node in nodes for y in node.outputs if y.name == name]:
                return found
        raise InputError(
            f"no node or tensor is called '{name}'{suggestion(name, map(label, nodes))}"
        )

    def run(self, feeds: Mapping[str, Any], policy: Policy | None = None) -> "Run":
        self.require_fit(feeds)
        fed = {x: feeds[x.name] for x in self.model.graph.inputs if x.name and x.name in feeds}
        policy = policy or Policy()
        return Run(self.runner, fed, policy, self._roundings_for(policy))

    def outputs(self, feeds: Mapping[str, Any], policy: Policy) -> dict[str, Any]:
        """The model's outputs after a whole run."""
        ends = self.model.graph.outputs
        run = self.run(feeds, replace(policy, keep={*ends, *policy.keep})).finished()
        return {y.name or "": run.array(y) for y in ends}

    def rerun(
        self, nodes: Collection[ir.Node], given: dict[ir.Value, Any], policy: Policy
    ) -> "Run":
        """Run only these nodes, from the tensors that they read. Of a branch, only those that are listed run."""
        return Run(self.runner, given, policy, self._roundings_for(policy), nodes)

    def _roundings_for(self, policy: Policy) -> Roundings:
        return self.roundings if policy.roundings is None else policy.roundings

    def require_fit(self, feeds: Mapping[str, Any]) -> None:
        """Refuse inputs of other names, types or shapes than the model's."""
        inputs = {value.name: value for value in self.model.graph.inputs}
        needed = [name for name, value in inputs.items() if not value.is_initializer()]
        if not set(needed) <= feeds.keys() <= inputs.keys():
            raise InputError(f"found the inputs {list(feeds)}, expected {needed}")
        for name, array in feeds.items():
            if wanted := self.inference.tensor(inputs[name]):
                found = TensorType(dtype_of(array), np.shape(array), name=f"input '{name}'")
                found.require_dtype([wanted.dtype])
                found.require_shape(found.shape or () if wanted.shape is None else wanted.shape)


class Run:
    """One pass through the model. Iterating gives each output as soon as it is computed."""

    def __init__(
        self,
        runner: NodeRunner,
        feeds: dict[ir.Value, Any],
        policy: Policy,
        roundings: Roundings,
        nodes: Collection[ir.Node] | None = None,
    ) -> None:
        self._only = None if nodes is None else set(nodes)
        entered = {body for node in nodes or () for body in branches_of(node).values()}
        self._nodes = (
            runner.model.graph if nodes is None else [x for x in nodes if x.graph not in entered]
        )
        self._runner, self._policy, self._roundings = runner, policy, roundings
        self.live = feeds
        """The tensors in memory."""
        self._ahead = (
            LookAhead(runner, feeds) if policy.looks_ahead and not runner.simulation else None
        )

    def __iter__(self) -> Iterator[Output]:
        return self._steps(self._nodes)

    def finished(self) -> "Run":
        deque(self, maxlen=0)
        return self

    def _steps(
        self, nodes: Iterable[ir.Node], results: Container[ir.Value] = ()
    ) -> Iterator[Output]:
        reads = {node: reads_of(node) for node in nodes}
        last_use = {value: node for node in reads for value in (*node.outputs, *reads[node])}
        dying = defaultdict(list)
        for value, node in last_use.items():
            if (
                value.graph is node.graph
                and value not in self._policy.keep
                and value not in results
            ):
                dying[node].append(value)
        for node in counted(reads, "nodes") if nodes is self._runner.model.graph else reads:
            yield from self._step(node, reads[node])
            for value in dying[node]:
                self.live.pop(value, None)

    def _step(self, node: ir.Node, reads: list[ir.Value]) -> Iterator[Output]:
        policy = self._policy
        inputs = {value: self.live[value] for value in reads if value in self.live}
        for place, value in enumerate(node.inputs):
            if value is not None and value in inputs:
                inputs[value] = policy.input_stand_in(node, place, inputs[value])
        branches = list(branches_of(node).values()) if policy.enters_branches else []
        # ONNX Runtime is left to refuse an If that lacks a part, or has no single condition.
        if branches and (test := self.array(node.inputs[0])).size == 1:
            branch = branches[not test.item()]
            yield from self._steps(
                [each for each in branch if self._only is None or each in self._only],
                branch.outputs,
            )
            results = dict(enumerate(map(self.array, branch.outputs)))
            for value in (y for y in branch.outputs if y.graph is branch):
                self.live.pop(value, None)
        elif node.op_type == "Constant" and (tensor := _plain_constant(node)) is not None:
            results = {0: tensor}
        elif self._ahead and (ready := self._ahead.results(node)) is not None:
            results = ready
        else:
            try:
                with blame(label(node), node.op_type):
                    results = self._runner.run(node, reads, inputs, self._roundings)
            except NodeError as fault:
                raise with_cause(fault, node, self._roundings) from fault.__cause__
        for place, computed in results.items():
            value, used = node.outputs[place], policy.stand_in(node, place, computed)
            # A dialect node may need an unchanged constant as a constant, and not as an input.
            if used is not computed or value in policy.keep or stored(value) is None:
                self.live[value] = used
            yield Output(node, place, computed, used)

    def array(self, value: ir.Value | None) -> Any:
        """A tensor that is in memory or stored."""
        tensor = stored(value) if value and value not in self.live else None
        return self.live.get(value) if tensor is None else tensor.numpy()  # type: ignore[arg-type]


def _plain_constant(node: ir.Node) -> Any:
    """The array of a Constant that needs no session."""
    tensor = stored(node.outputs[0]) if node.outputs else None
    if tensor is None or tensor.dtype not in PLAIN_TYPES:
        return None
    with reading(tensor):
        return tensor.numpy()


def pin_seeds(model: ir.Model, draw: int | None = None) -> None:
    """Give each random node without a seed one that follows from its name. With a `draw`, all get one for that.

    Seeds are truncated to integers, and 0 means none.
    """
    for node in filter(is_random, all_nodes(model.graph)):
        own = node.attributes["seed"].value if "seed" in node.attributes else 0
        if isinstance(own, int | float) and (abs(own) < 1 or draw is not None):
            seed = 1 + zlib.crc32(f"{label(node)}{draw or ''}".encode()) % 2**20
            given = seed if node.op_type == "Dropout" else float(seed)
            node.attributes.add(ir.convenience.convert_attribute("seed", given))
