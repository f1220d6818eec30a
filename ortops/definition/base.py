"""The base class of operators."""

import dataclasses
import functools
import inspect
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import onnx_ir as ir
from onnx_ir import DataType

from ortops.definition.attributes import attributes_of
from ortops.definition.dims import Requirement, collect_requirements
from ortops.definition.dtypes import CARRIED, type_name
from ortops.definition.notes import Note
from ortops.definition.tensor_type import TensorType
from ortops.definition.value import Value
from ortops.errors import (
    DefinitionError,
    InputError,
    InternalError,
    OrtOpsError,
    OrtOpsWarning,
    Unsupported,
    unexpected,
)
from ortops.limits import MAX_RANK, MAX_TILES

T = TypeVar("T")


class LeaveAsIs(Exception):
    """Raised in place of a decomposition when the node needs none."""


@dataclass(frozen=True)
class Site:
    """What is known of a node, beside its attributes and inputs."""

    label: str = ""
    declared: tuple[DataType | None, ...] = (None,)
    """For each output that the node lists, the element type that the graph declares."""
    input_types: tuple[DataType, ...] = ()
    """The element types before any widening; UNDEFINED where an input is absent."""
    consumed: tuple[bool, ...] = (True,)
    """For each output, whether another node reads it."""
    unread: frozenset[int] = frozenset()
    """The outputs that nothing reads, not even the caller."""
    attributes: frozenset[str] = frozenset()
    """The names of the attributes that the node spells out."""
    standard: bool = False
    """Whether onnx's own schema and shape rule take the node as it is."""
    op_type: str = ""
    opset: int = 0
    """The version of the node's domain."""
    producer: str = ""
    threads: int = 0
    """How many threads a kernel may use. 0 means one for each core."""


class Parameter(NamedTuple):
    """One input of an operator."""

    name: str
    optional: bool
    variadic: bool


class Inferred(NamedTuple):
    """The types of a node's outputs, and what must hold at run time for them."""

    outputs: list[TensorType]
    """One type for each output that the node lists."""
    requirements: list[Requirement]


@dataclass(frozen=True, kw_only=True)
class Operator:
    """One operator. Fields are its ONNX attributes; the parameters of `infer` are its inputs."""

    name: ClassVar[str]
    domains: ClassVar[tuple[str, ...]]
    """Where nodes of this operator are recognised. The first domain is the usual one."""
    alias_of: ClassVar[str] = ""
    """The operator that this one is another form of."""
    outputs: ClassVar[tuple[str, ...]] = ("y",)
    """Output names. A node may list fewer. `("*name",)` stands for any number."""
    spare_outputs: ClassVar[int] = 0
    """How many more a node may list if nothing reads them, as they hold nothing of use."""
    omissible: ClassVar[tuple[str, ...]] = ()
    """The optional inputs that come before a required one, and so can have no default."""
    attribute_names: ClassVar[Mapping[str, str]] = {}
    """The ONNX name of each field that goes by another."""
    ignored_attributes: ClassVar[tuple[str, ...]] = ()
    """Those that nodes have, in whatever type, and that have no effect."""
    moves_data: ClassVar[bool] = False
    """Whether results are only copies of input elements, which may then have any type."""
    shape_only: ClassVar[bool] = False
    """Whether the values of the inputs do not matter, so that they need not reach the kernel."""
    adopts_declared_types: ClassVar[bool] = False
    """Whether results are cast to the types that the graph declares. Export stubs fake them."""
    types_from_readers: ClassVar[tuple[DataType, ...]] = ()
    """Without a declaration, the result has whichever of these types the nodes after it need."""
    needs_declared_types: ClassVar[bool] = False
    """Whether only the graph's declarations say what the results' types are. onnx's hooks see none."""
    reads_sums: ClassVar[bool] = False
    """Whether its first input is an integer layer's int32, which onnx types as that layer's input."""
    stateful: ClassVar[bool] = False
    """Whether a run changes the instance, so that no two nodes may share one."""
    cann_opsets: ClassVar[Mapping[str, Collection[int]]] = {}
    """For each domain in which Huawei's parser has the operator, the versions at which it does."""
    unparsed_spellings: ClassVar[tuple[str, ...]] = ()
    """Its other names that the parser does not have."""
    source: ClassVar[str] = ""
    confidence: ClassVar[str] = ""
    """What is only likely. An operator of ortops that says nothing here is certain from `source`."""

    site: Site = Site()

    def infer(self, *inputs: Any, **_: Any) -> TensorType | Sequence[TensorType]:
        """The output types. This is the only validator: it runs before the other methods."""
        raise NotImplementedError

    def specialised(self, *inputs: Any, **_: Any) -> Self:
        """This operator with the fields that follow from what is known before the run."""
        return self

    def compute(self, *inputs: Any, **_: Any) -> Any:
        """The results, in NumPy. Narrow types such as float16 come and go widened."""
        raise NotImplementedError

    def decompose(self, g: Any, *inputs: Any, **_: Any) -> Any:
        """The results, as standard ONNX nodes added to the Builder `g`."""
        raise NotImplementedError

    def accelerate(self, g: Any, *inputs: Any, **_: Any) -> Any:
        """The fastest right way to the results in ONNX Runtime, for the backend `auto`."""
        return self.decompose(g, *inputs)

    def standardize(self, g: Any, *inputs: Any, **_: Any) -> Any:
        """The node as the standard operator of the same meaning, for `lower(keep=...)`."""
        raise LeaveAsIs

    def caveats(self, *inputs: Any, **_: Any) -> Iterable[Note]:
        """Why the results may not be what the model's author expects. Running warns of each."""
        return ()

    def on_cann(self, *inputs: Any, **_: Any) -> Iterable[Note]:
        """What Huawei's parser would refuse or read differently."""
        return ()

    def on_stock_runtime(self, *inputs: Any, **_: Any) -> Iterable[Note]:
        """What stock ONNX Runtime would refuse or get wrong, if the node is valid standard ONNX."""
        return ()

    @classmethod
    def implements(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Operator, method)

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("ortops.")

    @classmethod
    def from_attributes(cls, given: Mapping[str, ir.Attr], site: Site) -> Self:
        """The operator of a node. Attributes that it does not have are ignored."""
        fields = {}
        for name, attribute in attributes_of(cls).items():
            if name in given:
                fields[attribute.field] = attribute.read(given[name])
            elif attribute.required:
                raise InputError(
                    f"the required attribute '{name}' ({attribute.kind.name}) is missing; "
                    f"found {sorted(given) or 'none'}"
                )
        try:
            return cls(site=site, **fields)
        except (InputError, InternalError):
            raise
        except OrtOpsError as error:  # The one class that a user's operator knows.
            raise InputError(*error.args) from error
        except Exception as error:
            fault = unexpected("its constructor", error, ours=cls.is_built_in())
            if isinstance(fault, InternalError):
                fault.at(site.label, site.op_type or cls.name)
            raise fault from error

    @classmethod
    @functools.cache
    def parameters(cls) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(
                each.name,
                each.default is None or each.name in cls.omissible,
                each.kind == each.VAR_POSITIONAL,
            )
            for each in cls.input_parameters()
        )

    @classmethod
    def input_parameters(cls) -> list[inspect.Parameter]:
        return list(inspect.signature(cls.infer).parameters.values())[1:]

    @classmethod
    def validate_definition(cls) -> None:
        if not cls.implements("infer"):
            raise DefinitionError("it must define `infer`, or subclass Formula")
        if not cls.implements("compute") and not cls.implements("decompose"):
            raise DefinitionError("it must define `compute`, `decompose` or both")

    def kind(self) -> Hashable:
        """A key that is equal for nodes that differ only in their names and inputs."""
        fields = [getattr(self, each.field) for each in attributes_of(type(self)).values()]
        site = [each for name, each in vars(self.site).items() if name != "label"]
        return type(self), repr(fields), *site  # Equality alone would take -0.0 for 0.0.

    @classmethod
    def _parameter(cls, index: int) -> Parameter:
        return cls.parameters()[min(index, len(cls.parameters()) - 1)]

    @classmethod
    def input_name(cls, index: int) -> str:
        name, _, variadic = cls._parameter(index)
        return f"{name}[{index - len(cls.parameters()) + 1}]" if variadic else name

    @classmethod
    @functools.lru_cache(maxsize=1024)
    def _parameters_for(cls, count: int) -> list[Parameter]:
        """The parameter of each of so many inputs, under the input's name."""
        parameters = cls.parameters()
        variadic = bool(parameters) and parameters[-1].variadic
        least = max((i for i, each in enumerate(parameters, 1) if not each.optional), default=0)
        if count < least or (count > len(parameters) and not variadic):
            names = ", ".join(parameter.name for parameter in parameters)
            most = (
                " or more"
                if variadic
                else (f" to {len(parameters)}" if len(parameters) > least else "")
            )
            raise InputError(f"found {count} inputs, expected {least}{most} ({names})")
        return [cls._parameter(at)._replace(name=cls.input_name(at)) for at in range(count)]

    def marked(self, inputs: Sequence[Value | None]) -> list[Value | None]:
        """The arguments of `decompose`, in which `if x` asks whether an optional input is there."""
        return [
            None if x is None else dataclasses.replace(x, optional=self._parameter(index).optional)
            for index, x in enumerate(inputs)
        ]

    def arguments(self, inputs: Sequence[TensorType | None]) -> list[TensorType | None]:
        """A node's inputs as the arguments of `infer`: named, and None where absent.

        An optional input is absent if the node omits it, leaves its name empty, or gives a
        constant without elements.
        """
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        parameters = self._parameters_for(len(inputs))
        if (tiles := max(len(inputs), len(self.site.declared))) > MAX_TILES:
            raise InputError(f"found {tiles} inputs or outputs; the limit is {MAX_TILES}")
        arguments: list[TensorType | None] = []
        for index, (given, (name, optional, _)) in enumerate(zip(inputs, parameters, strict=True)):
            if optional and (given is None or (given.constant is not None and given.size == 0)):
                arguments.append(None)
            elif given is None:
                raise InputError(f"input {index} ({name}) is required, but its name is empty")
            elif given.dtype and given.dtype not in CARRIED and not self.shape_only:
                found = type_name(given.dtype)
                raise InputError(f"{name} has type {found}, which ONNX Runtime cannot carry")
            elif len(given.shape or ()) > MAX_RANK:
                raise InputError(f"{name} has rank {given.rank}; the limit is {MAX_RANK}")
            else:
                arguments.append(given.called(name))
        return arguments

    def check(self, arguments: Sequence[TensorType | None]) -> Inferred:
        """Apply the shape rule, and hold the node's outputs against it."""
        types = [x.known_as if isinstance(x, Value) else x for x in arguments]
        with collect_requirements() as requirements, faults_of(self, "its shape rule"):
            for each in attributes_of(type(self)).values():
                each.require_choice(getattr(self, each.field))
            outputs = as_list(self.infer(*types))
            if not all(isinstance(each, TensorType) for each in outputs):
                raise DefinitionError(f"its shape rule gives {outputs}, expected TensorTypes")
        listed = len(self.site.declared)
        if len(outputs) < listed <= len(outputs) + self.spare_outputs:
            raise Unsupported(
                f"output {listed - 1} is read, which is not supported: it holds nothing of use"
            )
        if not 1 <= listed <= len(outputs):
            raise InputError(f"found {listed} outputs, expected {len(outputs)}")
        return Inferred(outputs[:listed], list(requirements.values()))

    def notes(
        self,
        kind: Literal["caveats", "on_cann", "on_stock_runtime"],
        arguments: Sequence[TensorType | None],
    ) -> Iterator[Note]:
        """The findings of one of those methods, with its mistakes told as `fault_of` tells them."""
        if self.implements(kind):
            with faults_of(self, f"its method `{kind}`"):
                yield from getattr(self, kind)(*arguments)


def fault_of(op: Operator, part: str, error: Exception) -> Exception:
    """What an exception from an operator's code comes out as.

    A mistake in one of ortops' own operators is a bug. One in a user's is an error of its node.
    """
    ours = op.is_built_in()
    if isinstance(error, DefinitionError) and ours:
        error = InternalError(str(error))
    elif type(error) is OrtOpsError:  # The one class that a user's operator knows.
        error = InputError(*error.args)
    elif not isinstance(error, OrtOpsError | OrtOpsWarning | LeaveAsIs):
        error = unexpected(part, error, ours=ours)
    if isinstance(error, InternalError):
        error.at(op.site.label, op.site.op_type or op.name)
    return error


@contextmanager
def faults_of(op: Operator, part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (fault := fault_of(op, part, error)) is error:
            raise
        raise fault from error


def as_list(results: T | Sequence[T]) -> list[T]:
    """The results of an operator's method, which returns a lone one bare."""
    return list(results) if isinstance(results, (list, tuple)) else [results]  # type: ignore[list-item]
