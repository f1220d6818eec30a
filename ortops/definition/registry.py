"""The table of operators: ortops' own, users' and installed packages', and the closed types.

One of ortops' own is imported when it is first asked for.
"""

import functools
import importlib
import importlib.metadata
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, TypeVar, dataclass_transform

from ortops.catalogue import MODULES
from ortops.definition.attributes import attributes_of
from ortops.definition.base import Operator
from ortops.definition.schemas import standard_schema
from ortops.errors import DefinitionError, InputError, warn
from ortops.names import names_in, of_users

_GROUP = "ortops.operators"
_lock = threading.RLock()
_started, _done = threading.Event(), threading.Event()


def load_installed() -> None:
    """Load the operators of installed packages, once and before any thread goes on. A broken one only warns."""
    if _done.is_set():
        return
    with _lock:
        if _started.is_set():  # A package that is being loaded may itself look for an operator.
            return
        _started.set()
        try:
            for entry in importlib.metadata.entry_points(group=_GROUP):
                try:
                    entry.load()
                except Exception as error:
                    warn(f"the operators of '{entry.value}' failed to load: {error!r}")
            _done.set()
        finally:
            _started.clear()


class Closed(NamedTuple):
    """An operator type that cannot be run, and the reason."""

    what: str
    why: str


_NOT_PUBLIC = "no public tool writes it, and no public source says what it computes"
_NO_FILE = "its export function cannot run and no parser takes it"
_CAFFE2 = {
    "Int8Conv": "convolution",
    "Int8ConvRelu": "convolution with ReLU",
    "Int8Dequantize": "dequantiser",
    "Int8FC": "fully connected layer",
    "Int8GivenIntTensorFill": "constant of biases",
    "Int8GivenTensorFill": "constant of weights",
    "Int8Quantize": "quantiser",
    "Int8Transpose": "transposition",
}

CLOSED = {
    "Addcmul": Closed(
        "a parser's name for PyTorch's addcmul",
        "the parser has it under a key that no node matches",
    ),
    "AscendDequantS16": Closed("a dequantiser from int32 to int16", "its meaning is not public"),
    "AscendRequantS16": Closed("a requantiser from int16 to int8", _NOT_PUBLIC),
    "FillWindowCache": Closed("a cache of earlier frames for streaming models", _NOT_PUBLIC),
    **{name: Closed(f"a Caffe2-style int8 {what}", _NOT_PUBLIC) for name, what in _CAFFE2.items()},
    "LSTMP": Closed("an LSTM with a projection", _NOT_PUBLIC),
    "NPUFusedInferAttentionScoreOP": Closed("torch_npu's fused attention for inference", _NO_FILE),
    "NPUMmAllReduceBase": Closed(
        "a matrix product that is summed over several chips",
        "it needs the other chips, and its export function cannot run",
    ),
    "NPUQuantUpdateScatter": Closed("torch_npu's quantising update of a cache", _NO_FILE),
    "SwinAttentionFFN": Closed(
        "a fused layer after Swin's attention", "the parser drops an attribute that it needs"
    ),
    "SwinAttentionScore": Closed("Swin's fused window attention", _NOT_PUBLIC),
    "SwinTransformerLnQKV": Closed(
        "Swin's fused norm and projections", "the parser drops attributes that it needs"
    ),
}

_OTHERS = {
    "Custom": Closed(
        "MindSpore Lite's wrapper around a model that was compiled for a chip",
        "only a chip runs that code, so start from the model as it was before its conversion",
    )
}


def why_closed(op_type: str) -> str:
    """The error for such a node type. Empty for any other."""
    if not (found := CLOSED.get(op_type) or _OTHERS.get(op_type)):
        return ""
    return (
        f"{op_type} is {found.what}. ortops does not run it: {found.why}. If you know what it "
        "computes, define it as an operator of your own (docs/own-operator.md)"
    )


Definition = TypeVar("Definition", bound=type[Operator])

# Huawei's tools and the scripts around them move operators freely between these domains.
DIALECT_DOMAINS = ("", "ai.onnx", "npu", "mmdeploy")
ZOO_DOMAINS = ("ascend", "Ascend")
"""Some exports put the dialect here. So do users their own operators, which then stay here."""

_HOMES = {"ortops": "ortops", **dict.fromkeys((*DIALECT_DOMAINS, *ZOO_DOMAINS), "")}
_built_in: dict[tuple[str, str], type[Operator]] = {}


@dataclass_transform(kw_only_default=True, frozen_default=True)
def operator(domain: str = "", also: Sequence[str] = ()) -> Callable[[Definition], Definition]:
    """Define an operator under its class name, and under the spellings in `also`."""

    def register(definition: Definition) -> Definition:
        dataclass(frozen=True, kw_only=True)(definition)
        attributes_of(definition)
        ours = definition.__module__.startswith("ortops.ops.")
        names = (definition.__name__, *also)
        _check(definition, domain, () if ours else names)
        homes = (*DIALECT_DOMAINS, *ZOO_DOMAINS) if ours else DIALECT_DOMAINS
        others = homes if domain in DIALECT_DOMAINS else ()
        definition.name = definition.__name__
        definition.domains = tuple(dict.fromkeys((domain, *others)))
        if ours and not definition.confidence:
            definition.confidence = "certain"
        keys = [(each, name) for name in names for each in definition.domains]
        (_built_in if ours else of_users).update(dict.fromkeys(keys, definition))
        return definition

    return register


def _check(definition: type[Operator], domain: str, new_names: Sequence[str]) -> None:
    if not issubclass(definition, Operator):
        raise InputError(f"{definition.__name__} must subclass Formula or Operator")
    for name in (each.name for each in fields(definition)):
        if name in ("name", "domains") or callable(getattr(Operator, name, None)):
            raise InputError(
                f"{definition.__name__}: its field '{name}' would hide a member of Operator; "
                f"call it '{name}_', and add attribute_names = {{'{name}_': '{name}'}}"
            )
    try:
        definition.validate_definition()
    except DefinitionError as error:
        raise InputError(f"{definition.__name__}: {error}") from error
    for name in new_names:
        taken = domain == "ortops" and name in MODULES[domain]
        if domain in DIALECT_DOMAINS:
            taken = bool(standard_schema(name, 2**31))
        # Defining one's own operator again, as in a notebook, is fine.
        if taken or of_users.get((domain, name), definition).__module__ != definition.__module__:
            raise InputError(
                f"{name} already exists in domain '{domain}'; choose a domain of your own"
            )


def lookup(domain: str, op_type: str) -> type[Operator] | None:
    load_installed()
    return of_users.get((domain, op_type)) or built_in(domain, op_type)


def built_in(domain: str, op_type: str) -> type[Operator] | None:
    if domain in _HOMES and (module := MODULES[_HOMES[domain]].get(op_type)):
        _import(module)
    return _built_in.get((domain, op_type))


@functools.cache
def _import(module: str) -> None:
    """Waits for a thread that has defined the class, but is still running the rest of its module."""
    importlib.import_module(f"ortops.ops.{module}")


def definitions() -> list[type[Operator]]:
    ours = (lookup(domain, name) for domain in MODULES for name in MODULES[domain])
    return sorted({*filter(None, ours), *of_users.values()}, key=lambda each: each.name)


def spellings(definition: type[Operator] | None = None) -> list[str]:
    """The node types that stand for one operator, or for any."""
    load_installed()
    if definition is None:
        return names_in()
    entries = [*_built_in.items(), *of_users.items()]
    return list(dict.fromkeys(name for (_, name), each in entries if each is definition))
