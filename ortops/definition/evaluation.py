"""A decomposition, evaluated on NumPy arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops.definition.base import Operator, as_list
from ortops.definition.builder import Builder, Target
from ortops.definition.dtypes import INTEGERS, Array
from ortops.definition.erf import erf
from ortops.definition.nesting import needed
from ortops.definition.roles import Role
from ortops.definition.standard import NeedsOpset
from ortops.definition.tensor_type import MAX_FOLLOWED, TensorType
from ortops.definition.value import Value
from ortops.errors import DefinitionError, OrtOpsError

_OPSET = 18
_CHECK = "ortops.check"

Form = tuple[ir.DataType, tuple[int, ...], tuple[int, ...] | None] | None
"""What a decomposition may depend on of an input: its type, its shape, and a few integers."""
Run = Callable[[Sequence[Array | None]], list[Array]]


class Evaluator:
    """Builds the nodes once for each form of the inputs, and runs them in onnx's reference."""

    def __init__(self, op: Operator) -> None:
        self._op = op
        self._compiled = functools.lru_cache(maxsize=16)(self._compile)

    def __call__(self, inputs: Sequence[Array | None]) -> list[Array]:
        return self._compiled(tuple(map(_form, inputs)))(inputs)

    def _compile(self, forms: Sequence[Form], opset: int = _OPSET) -> Run:
        g, arguments = _CheckingBuilder(opset, Target(fixed_opset=True)), list[Value | None]()
        for index, form in enumerate(forms):
            known_as = form and TensorType(*form, name=self._op.input_name(index))
            arguments.append(g.adopt(ir.Value(), known_as) if known_as else None)
        try:
            results = as_list(self._op.decompose(g, *self._op.marked(arguments)))
        except NeedsOpset as need:
            return self._compile(forms, need.opset)
        if not all(isinstance(each, Value) for each in results):
            raise DefinitionError(f"its formula gives {results}, expected Values of the Builder")
        outputs = [g.Identity(y).handle for y in results[: len(self._op.site.declared)]]
        given = {index: x.handle for index, x in enumerate(arguments) if x is not None}
        graph = ir.Graph([*given.values()], outputs, nodes=needed(g.nodes, outputs), name="formula")
        for number, value in enumerate(y for node in graph.all_nodes() for y in node.outputs):
            value.name = f"y{number}"  # A branch would reuse the names around it.
        reference = _reference(graph, opset)
        return lambda inputs: reference.run(None, {x.name: inputs[i] for i, x in given.items()})


def _form(x: Array | None) -> Form:
    if x is None:
        return None
    dtype = ir.DataType.from_numpy(x.dtype)
    followed = dtype in INTEGERS and x.size <= MAX_FOLLOWED
    return dtype, x.shape, tuple(x.ravel().tolist()) if followed else None


class _CheckingBuilder(Builder):
    def check(self, holds: Value, message: str) -> None:
        self.node(_CHECK, "Check", [holds], {"message": message}, [holds.dtype])
        Role(checks=True).give(self.nodes[-1])


def _reference(graph: ir.Graph, opset: int) -> Any:
    from onnx.reference import ReferenceEvaluator  # Slow to import.

    proto, opsets = ir.serde.serialize_graph(graph), {"": opset, _CHECK: 1}
    return ReferenceEvaluator(proto, opsets=opsets, new_ops=_own_nodes())


@functools.cache
def _own_nodes() -> list[Any]:
    from onnx.reference.op_run import OpRun

    class Check(OpRun):
        op_domain = _CHECK

        def _run(self, holds: Array, message: str = "") -> tuple[Array]:
            if not holds.all():
                raise OrtOpsError(message)
            return (holds,)

    class Erf(OpRun):
        """The reference's own calls Python for each element, and keeps only float32."""

        def _run(self, x: Array) -> tuple[Array]:
            return (np.asarray(erf(x), x.dtype),)

    return [Check, Erf]
